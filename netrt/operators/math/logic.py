"""Comparisons, boolean logic, and selection by a condition."""

from collections.abc import Callable

import numpy as np

from netrt.devices import Array, Arrays
from netrt.operators.backward import Backward
from netrt.operators.broadcasting import Broadcasting
from netrt.operators.dtypes import expect_kind, of_one_type
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import expect_shape

_Formula = Callable[[Array, Array], Array]

# Each operator's description, the kind of its operands if they must be of one, and its formula.
_BINARY: dict[str, tuple[str, str | None, _Formula]] = {
    "EQ": ("A == B.", None, lambda a, b: a == b),
    "NE": ("A != B.", None, lambda a, b: a != b),
    "LT": ("A < B.", None, lambda a, b: a < b),
    "LE": ("A <= B.", None, lambda a, b: a <= b),
    "GT": ("A > B.", None, lambda a, b: a > b),
    "GE": ("A >= B.", None, lambda a, b: a >= b),
    "And": ("A and B.", "booleans", lambda a, b: a & b),
    "Or": ("A or B.", "booleans", lambda a, b: a | b),
    "Xor": ("Either A or B.", "booleans", lambda a, b: a ^ b),
    "BitwiseAnd": ("The bits set in both A and B.", "bits", lambda a, b: a & b),
    "BitwiseOr": ("The bits set in A or B.", "bits", lambda a, b: a | b),
    "BitwiseXor": ("The bits set in either A or B.", "bits", lambda a, b: a ^ b),
}


def _register_binary(name: str, doc: str, kind: str | None, formula: _Formula) -> None:
    def binary(xp: Arrays, a: Array, b: Array, *, rule: Broadcasting) -> Array:
        if kind:
            expect_kind(kind, a, b)
        return formula(*rule.operands(xp, *of_one_type(a, b)))

    binary.__doc__ = doc
    operator(name)(binary)


for _name, _entry in _BINARY.items():
    _register_binary(_name, *_entry)


@operator("Not")
def logical_not(xp: Arrays, x: Array) -> Array:
    """Not X."""
    expect_kind("booleans", x)
    return ~x


@operator("IsNaN")
def is_nan(xp: Arrays, x: Array) -> Array:
    """Which elements are not a number, as uint8."""
    return (x != x).astype(np.uint8)


no_gradient(*_BINARY, "Not", "IsNaN")


@operator("Where")
def where(
    xp: Arrays, condition: Array, x: Array, y: Array, *, broadcast_on_rows: bool = False
) -> Array:
    """X where the condition holds, else Y. With `broadcast_on_rows` it picks whole rows."""
    expect_kind("booleans", condition, what="the condition")
    expect_shape("Y", y, x.shape)
    expect_shape("a condition", condition, x.shape[:1] if broadcast_on_rows else x.shape)
    condition = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
    return xp.where(condition, *of_one_type(x, y))


@gradient("Where")
def selection_rule(g: Backward) -> None:
    condition, dy, zeros = g.x[0], g.scratch("copy"), g.scratch("zeros")
    g.emit("Alias", [g.dy()], [dy])  # in place, the first gradient overwrites dY
    g.emit("ConstantFill", [dy], [zeros], value=0.0)
    g.emit_like(g.op.type, [condition, dy, zeros], [g.dx(1)])
    g.emit_like(g.op.type, [condition, zeros, dy], [g.dx(2)])
