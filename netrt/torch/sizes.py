"""PyTorch's symbolic sizes, evaluated with ints or with the tracer's symbolic ints."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from netrt.torch.internals import expression_of

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)

Sizes: TypeAlias = Mapping[Any, Any]  # by SymPy's symbol

# By the name of SymPy's class.
_EXACT: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": max,
    "Min": min,
    "And": lambda *facts: all(facts),
    "Or": lambda *facts: any(facts),
    "Not": operator.not_,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}


def value_of(size: Any, sizes: Sizes) -> Any:
    return evaluated(expression_of(size), sizes) if isinstance(size, SYMBOLS) else size


def evaluated(expression: Any, sizes: Sizes) -> Any:
    """What the tracer has no arithmetic for ties its program to the present sizes."""
    if isinstance(expression, int) or expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return sizes[expression]
    if exact := _EXACT.get(type(expression).__name__):
        return exact(*(evaluated(x, sizes) for x in expression.args))
    if getattr(expression, "is_Pow", False) and expression.exp.is_Integer and expression.exp > 0:
        return functools.reduce(operator.mul, [evaluated(expression.base, sizes)] * expression.exp)
    number = expression.subs({x: int(sizes[x]) for x in expression.free_symbols})
    if number.is_Boolean:
        return bool(number)
    return int(number) if number.is_Integer else float(number)
