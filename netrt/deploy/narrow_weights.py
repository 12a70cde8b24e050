"""A model whose matrices are stored in int8, bfloat16 or float16, and widened by operators."""

import dataclasses
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.passes.constants import FEWEST_NARROW
from netrt.deploy.model import Model
from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import find_argument, make_argument
from netrt.graph import rewrite
from netrt.ir import primitives as p
from netrt.ir.graph import without_reshapes
from netrt.operators.control.programs import PROGRAM, Stored
from netrt.proto import OperatorDef, TensorProto

NarrowType = Literal["int8", "bfloat16", "float16"]


def check_narrow_type(kind: object) -> None:
    if kind not in (kinds := get_args(NarrowType)):
        hint = did_you_mean(str(kind), kinds)
        raise Error(f"expected weights as one of {', '.join(kinds)}, got {kind!r}{hint}")


def is_matrix(x: object) -> bool:
    """Vectors and small arrays would save little, and often matter most."""
    if not isinstance(x, np.ndarray) or x.dtype != np.float32:
        return False
    return x.size >= FEWEST_NARROW and sum(n > 1 for n in x.shape) > 1


def stored_as(
    kind: str, x: NDArray[Any], inner: tuple[int, ...]
) -> tuple[NDArray[Any], NDArray[Any] | None] | None:
    """The data, and for int8 the scales, which are the same along the axes `inner`.

    bfloat16 is given as its bits. None if the type cannot hold such numbers, as of a mask.
    """
    largest = np.abs(x).max(inner, keepdims=True)
    if not (largest <= (np.finfo(np.float16).max if kind == "float16" else 3e38)).all():
        return None
    if kind == "float16":
        return x.astype(np.float16), None
    if kind == "bfloat16":
        bits = np.ascontiguousarray(x).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), None
    scales = np.maximum(largest / 127, np.finfo(np.float32).tiny)
    return np.rint(x / scales).astype(np.int8), scales


def narrowed_net(model: Model, kind: str) -> Model:
    weights, widening = dict(model.weights), []
    taken = {*rewrite.all_names(model.net.op), *weights}
    by_columns = _right_operands(model)
    # One that the net itself updates, or returns, stays as it is.
    kept = {*model.outputs, *(x for op in model.net.op for x in rewrite.blobs_written(op))}
    for name, x in model.weights.items():
        if not is_matrix(x) or name in kept:
            continue
        inner = (x.ndim - 2,) if name in by_columns else tuple(range(1, x.ndim))
        if (stored := stored_as(kind, x, inner)) is None:
            continue
        data, scale = (rewrite.unused_name(f"{name}/{role}", taken) for role in (kind, "scale"))
        weights[data], scales = stored
        del weights[name]
        widen = "BFloat16ToFloat" if kind == "bfloat16" else "Cast"
        to_float = [make_argument("to", TensorProto.FLOAT)] * (widen == "Cast")
        widening.append(OperatorDef(type=widen, input=[data], output=[name], arg=to_float))
        if scales is not None:
            weights[scale] = scales
            widening.append(OperatorDef(type="Mul", input=[name, scale], output=[name]))
    net = rewrite.clone(model.net, [*widening, *model.net.op])
    net.external_input[:] = dict.fromkeys([*model.inputs, *weights])
    return dataclasses.replace(model, net=net, weights=weights) if widening else model


def _right_operands(model: Model) -> set[str]:
    """The blobs that have an output channel in each column. Others have one in each row."""
    found = set()
    for op in rewrite.all_operators(model.net.op):
        transposes = (argument := find_argument(op, "trans_b")) and argument.i
        if op.type in ("MatMul", "BatchMatMul", "FCTransposed") and not transposes:
            found.update(op.input[1:2])
        elif op.type == PROGRAM:
            nodes = Stored(op.arg[0].s).parsed.nodes
            operands = (without_reshapes(x.inputs[1]) for x in nodes if isinstance(x.op, p.Matmul))
            found.update(op.input[x.op.index] for x in operands if isinstance(x.op, p.Input))
    return found
