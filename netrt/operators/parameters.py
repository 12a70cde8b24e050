"""An operator's typed arguments: from the values in an OperatorDef to its function's keywords."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

from netrt.errors import Error
from netrt.formats.arguments import argument_value, net_from_text
from netrt.proto import Argument, NetDef, TensorProto

# Caffe2's helpers and tutorials put these on operators whose CPU code never reads them.
SCATTERED = frozenset(
    {
        "allow_broadcast_fastpath",
        "cudnn_exhaustive_search",
        "deterministic",
        "exhaustive_search",
        "force_algo",
        "force_algo_dgrad",
        "force_algo_fwd",
        "force_algo_wgrad",
        "freeze_bias",
        "order",
        "rnn_executor_debug",
        "run_once",
        "shared_buffer",
        "use_cudnn",
        "use_grad_hack",
        "ws_nbytes_limit",
    }
)

_Converter = Callable[[Any], Any]


@dataclass(frozen=True)
class OperatorParameter:
    name: str
    keyword: str
    required: bool
    convert: _Converter
    # For a field of a dataclass: the function's keyword for that class, and the class.
    group: tuple[str, type] | None

    @property
    def is_net(self) -> bool:
        return self.convert is _net

    def read(self, argument: Argument) -> Any:
        """Its value. One that is annotated `Argument` is left to the operator to unpack."""
        return self.convert(argument if self.convert is _whole else argument_value(argument))


def parameters_of(
    owner: Callable[..., Any],
    keywords: Iterable[inspect.Parameter],
    group: tuple[str, type] | None = None,
) -> Iterator[OperatorParameter]:
    hints = typing.get_type_hints(owner)
    for keyword in keywords:
        required = keyword.default is keyword.empty
        implied = Any if required or keyword.default is None else type(keyword.default)
        annotation = hints.get(keyword.name, implied)
        if isinstance(annotation, type) and is_dataclass(annotation):
            fields = inspect.signature(annotation).parameters.values()
            yield from parameters_of(annotation, fields, (keyword.name, annotation))
        else:
            name = keyword.name.removesuffix("_")
            yield OperatorParameter(name, keyword.name, required, _converter(annotation), group)


def _converter(annotation: Any) -> _Converter:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (Any, object):
        return lambda value: value
    if origin in (types.UnionType, typing.Union):
        converters = [_converter(m) for m in members if m is not types.NoneType]
        return _first_of(converters) if converters[1:] else converters[0]
    if origin is Literal:
        return _one_of(members)
    if (origin or annotation) in (tuple, list, Sequence):
        return _tuple_of(_converter(members[0] if members else Any))
    if annotation in _SINGLE:
        return _SINGLE[annotation]
    raise Error(f"an operator's argument cannot have the type {annotation}")


def _mismatch(expected: str, value: object) -> Error:
    return Error(f"expected {expected}, got {' '.join(repr(value).split())[:60]}")


def _integer(value: object) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise _mismatch("an integer", value)


def _instance(kind: Any, expected: str) -> _Converter:
    def convert(value: object) -> object:
        if not isinstance(value, kind):
            raise _mismatch(expected, value)
        return value

    return convert


_whole = _instance(Argument, "an argument")
_number = _instance(int | float, "a number")
_bytes = _instance(bytes, "a string")


def _text(value: object) -> str:
    return str(_bytes(value), errors="replace")


def _net(value: object) -> NetDef:
    if isinstance(value, bytes):
        return net_from_text(value)
    if value == []:  # Caffe2's predictor nets keep the argument and clear its value
        return NetDef()
    if isinstance(value, NetDef):
        return value
    raise _mismatch("a net", value)


_SINGLE: dict[type, _Converter] = {
    bool: lambda value: bool(_integer(value)),
    int: _integer,
    float: lambda value: float(_number(value)),
    bytes: _bytes,
    str: _text,
    Argument: _whole,
    NetDef: _net,
    TensorProto: _instance(TensorProto, "a tensor"),
}


def _tuple_of(convert: _Converter) -> _Converter:
    return lambda value: tuple(map(convert, value if isinstance(value, list) else [value]))


def _one_of(choices: tuple[object, ...]) -> _Converter:
    def convert(value: object) -> object:
        choice = _text(value) if isinstance(value, bytes) else value
        if choice not in choices:
            raise _mismatch(f"one of {', '.join(map(repr, choices))}", choice)
        return choice

    return convert


def _first_of(converters: list[_Converter]) -> _Converter:
    def convert(value: object) -> object:
        for converter in converters[:-1]:
            try:
                return converter(value)
            except Error:
                continue
        return converters[-1](value)

    return convert
