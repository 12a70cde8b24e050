"""The table of rules. A rule takes an `Operation`, and then the node's inputs and attributes.

Those go by the operator's own names, so an attribute that a later opset made an input needs nothing
more. An input's annotation says in what form the rule gets it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray
from onnx import helper

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.graph import OnnxGraph, OnnxNode
from netrt.operators.random import RandomKey

# An input that is an `Array` is one of `xp`. The other forms:
Ints: TypeAlias = Annotated[list[int], "ints"]  # flat; dims among them may be symbolic
Known: TypeAlias = Annotated[NDArray[Any], "known"]  # the code is specialized on its value
OnHost: TypeAlias = Annotated[NDArray[Any], "on_host"]  # so the node cannot be traced
Value: TypeAlias = Annotated[Any, "value"]  # a NumPy array if it is known; a sequence is a tuple


class Operation(Protocol):
    """What a rule may ask of the evaluation."""

    xp: Arrays
    node: OnnxNode

    @property
    def is_traced(self) -> bool: ...
    @property
    def key(self) -> RandomKey: ...

    def array(self, value: Value) -> Array: ...
    def ints(self, value: Value) -> Ints: ...
    def known(self, value: Value) -> Known: ...
    def on_host(self, value: Value) -> OnHost: ...

    def run(self, body: OnnxGraph, inputs: Sequence[Value], step: Any = None) -> list[Value]:
        """A body's outputs. Random numbers differ from `step` to step."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    forms: list[str]  # of the positional parameters
    variadic: str | None
    attributes: frozenset[str]
    widens: bool
    rearranges: bool


RULES: dict[str, Rule] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def rule(
    *names: str, widens: bool = False, rearranges: bool = False, attributes: Sequence[str] = ()
) -> Callable[[_Function], _Function]:
    """Enter a function in the table, for operators with these names.

    Args:
        widens: it gets float32 for float16, and its results are rounded back.
        rearranges: it only moves the elements of its first input, or of all if they are variadic.
        attributes: those that it takes as `**others`.
    """

    def register(function: _Function) -> _Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        forms = [_form(x.annotation) for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
        rest = next((_form(x.annotation) for x in parameters if x.kind is x.VAR_POSITIONAL), None)
        known = frozenset([*(x.name for x in parameters), *attributes])
        RULES.update(dict.fromkeys(names, Rule(function, forms, rest, known, widens, rearranges)))
        return function

    return register


def _form(annotation: Any) -> str:
    options = (annotation, *get_args(annotation))  # it may be a union with None
    return next((x.__metadata__[0] for x in options if hasattr(x, "__metadata__")), "array")


def dtype_of(data_type: int) -> p.DType:
    return plain(np.dtype(helper.tensor_dtype_to_np_dtype(data_type)))


def plain(dtype: p.DType) -> p.DType:
    if dtype.kind not in p.ANY or dtype.type.__module__ != "numpy":
        raise Error(f"netrt lacks the type {'string' if dtype.hasobject else dtype}")
    return dtype


def axis_of(x: Any, axis: int) -> int:
    return normalize_axis_index(int(axis), x.ndim)


def along(x: Array, axis: int, ndim: int) -> Array:
    """A vector or a scalar, shaped to broadcast along one axis of so many."""
    return x.reshape(p.replaced([1] * ndim, axis, x.size))


def positions(xp: Arrays, x: Array, axis: int) -> Array:
    """The numbers of the places along one of x's axes."""
    return along(xp.arange(x.shape[axis], np.int64), axis, x.ndim)


_Choice = TypeVar("_Choice")


def choice(options: Mapping[Any, _Choice], given: object, what: str) -> _Choice:
    if given not in options:
        raise Error(f"expected {what} as one of {', '.join(map(str, options))}, got {given!r}")
    return options[given]
