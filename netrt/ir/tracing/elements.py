"""The elements of small integer arrays, worked out only if the code asks for them as a shape."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrt.devices.device import HOST
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Elements, Traced, Untraceable

_REARRANGING = p.Reshape, p.Transpose, p.Broadcast, p.Slice, p.Concat
_ARITHMETIC = frozenset({p.add, p.sub, p.mul, p.floordiv, p.neg})


def elements_of(op: p.Primitive, operands: Sequence[Traced]) -> Elements | None:
    """Those of a primitive's result, if they can be known."""
    if op is p.where:
        return chosen_elements(*operands)
    sources = [x.elements for x in operands if x.elements]
    if len(sources) < len(operands) or (function := _on_objects(op)) is None:
        return None
    return lambda: np.asarray(function(*(source() for source in sources)), object)


def chosen_elements(condition: Traced, x: Traced, y: Traced) -> Elements | None:
    """Those of `where(condition, x, y)`. Asking for them decides the condition."""
    if_true, if_false = x.elements, y.elements
    if if_true is None or if_false is None:
        return None

    def elements() -> Any:
        predicate = condition.node
        while predicate.op.is_view and not isinstance(predicate.op, p.Row | p.Slice):
            predicate = predicate.inputs[0]
        if predicate.size != 1:
            raise Untraceable("a shape depends on computed values")
        return if_true() if condition.xp.decide(predicate) else if_false()

    return elements


def _on_objects(op: p.Primitive) -> Callable[..., Any] | None:
    """The primitive on arrays of ints and symbolic ints."""
    match op:
        case p.Scalar(value):
            return lambda: value
        case p.Constant():
            return lambda: op.values.astype(object)
        case p.Cast():
            return lambda x: x
        case p.Take():
            return lambda table, rows: table[rows.astype(int)]
    if isinstance(op, _REARRANGING) or (op.is_elementwise and op in _ARITHMETIC):
        return lambda *arrays: op.map_dims(operator.index).evaluate(HOST.arrays, *arrays)
    return None
