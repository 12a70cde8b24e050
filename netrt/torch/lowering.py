"""A traced step as operators."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, fx

from netrt.errors import Error
from netrt.graph.blobs import BlobReference
from netrt.torch.builder import Builder, Lowered, shape_of
from netrt.torch.internals import guard_scalar, pytree
from netrt.torch.rules import RULES
from netrt.torch.tensors import working_type
from netrt.torch.trace import SYMBOLS, Trace, is_random, source_of, symbols_in


def lower(step: Trace, rows: Sequence[BlobReference], builder: Builder) -> list[BlobReference]:
    """The blobs of the step's results, from `rows`: those of x and of the states."""
    given = dict(zip([step.x, *step.states], rows, strict=True))
    given |= {node: BlobReference(name) for name, node in step.operands.items()}
    values: dict[fx.Node, Any] = dict(step.literals)
    for node, blob in given.items():
        example = node.meta["val"]
        values[node] = Lowered(blob, shape_of(example), working_type(example.dtype))

    for node in step.nodes:
        if symbols_in(node) - {step.batch}:
            raise _lacking(node, "its shape or result depends on a tensor's values")
        if node not in step.invariants:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = _value_of(node, builder, args, kwargs)

    blobs = []
    for node in step.results:
        builder.begin(node.meta["val"], source_of(node))
        blobs.append(builder.cast(values[node]).blob)
    return blobs


def _value_of(node: fx.Node, builder: Builder, args: Any, kwargs: Any) -> Any:
    """A blob, a constant tensor or a number; or a list of those."""
    target: Any = node.target
    result = node.meta.get("val")
    if isinstance(result, (*SYMBOLS, int, float)):
        return result
    if target is operator.getitem:
        if args[1] >= len(args[0]):
            raise _lacking(node.all_input_nodes[0], f"its result {args[1]} is used")
        return args[0][args[1]]
    is_known = getattr(target, "namespace", None) in ("aten", "prims")
    rule = RULES.get(target.overloadpacket.__name__) if is_known else None
    operands = pytree.tree_leaves((args, kwargs))
    is_constant = not is_random(node) and not any(isinstance(x, Lowered) for x in operands)
    if is_constant and not (rule and any(isinstance(x, SYMBOLS) for x in operands)):
        # Without a rule, the batch size has to be a constant too.
        args, kwargs = pytree.tree_map_only(SYMBOLS, guard_scalar, (args, kwargs))
        return target(*args, **kwargs)
    if rule is None:
        raise _lacking(node)

    examples = pytree.tree_leaves(result)
    try:
        builder.begin(examples[0], source_of(node))
        lowered = rule(builder, *args, **kwargs)
    except Error as error:
        raise _lacking(node, str(error)) from None
    typed = [
        replace(value, shape=shape_of(example), dtype=working_type(example.dtype))
        for value, example in zip(pytree.tree_leaves(lowered), examples, strict=False)
    ]
    return typed[0] if isinstance(result, Tensor) else typed


def _lacking(node: fx.Node, detail: str = "") -> Error:
    name = getattr(node.target, "overloadpacket", node.target)
    reason = f", when {detail}" if detail else ""
    return Error(f"netrt lacks the operation {name}, from {source_of(node)}{reason}")
