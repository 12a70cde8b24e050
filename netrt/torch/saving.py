"""Which of a step's blobs the backward loop computes again, so that the forward loop keeps few.

The two loops are compiled apart, so the forward one keeps whatever the backward one names, even
for its shape alone. Computing such a blob again is free: compiled code drops what nothing reads.
"""

from collections.abc import Iterable

from netrt.graph.autodiff import apply_rule
from netrt.graph.rewrite import free_blobs
from netrt.proto import NetDef, OperatorDef

# One of their outputs is a shape, which would be data if it were kept.
_WITH_SHAPES = {"Concat", "Reshape"}
# Their gradients read no float's value.
_LINEAR = _WITH_SHAPES | {"Add", "Sub", "ReduceMean", "ReduceSum", "Slice", "Split"}
_SELECTING = {"SelectRows", "Where"}
_COSTLY = {
    *("BatchMatMul", "Conv", "ConvTranspose", "FC", "MatMul", "Cos", "Erf", "Exp", "Gelu", "Log"),
    *("Log1p", "Mish", "Pow", "Sigmoid", "Sin", "Softmax", "Softplus", "Swish", "Tanh"),
}


def recomputed_blobs(step: NetDef) -> list[str]:
    """All but those whose values a gradient needs and that follow from no other at little cost."""
    needed: set[str] = set()
    for op in reversed(step.op):
        needed.update(_values_read_backward(op))
        if op.type in {*_WITH_SHAPES, "LayerNorm"} and op.output[0] in needed:
            needed.update(op.input)

    at_hand = set(free_blobs(step.op))
    recomputed: list[str] = []
    for op in step.op:
        is_cheap = op.type not in _COSTLY and at_hand.issuperset(op.input)
        if is_cheap or needed.isdisjoint(op.output):
            recomputed += op.output
        at_hand.update(op.output if is_cheap else needed.intersection(op.output))
    return recomputed


def _values_read_backward(op: OperatorDef) -> Iterable[str]:
    if op.type in _LINEAR | _SELECTING:
        return op.input[:1] if op.type in _SELECTING else ()
    return free_blobs(
        apply_rule(op, [f"{op.output[0]}_grad", *[None] * len(op.output[1:])]).emitted
    )
