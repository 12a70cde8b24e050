"""Checking an OperatorDef against its operator's record."""

from collections.abc import Iterable, Iterator
from typing import Any

from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import argument_value
from netrt.operators.parameters import SCATTERED
from netrt.operators.registry import MANY, OPERATORS, Operator, find_operator
from netrt.proto import NetDef, OperatorDef

__all__: list[str] = []


def unknown_arguments(op: OperatorDef) -> Iterator[str]:
    """A message for each argument that the operator neither reads nor ignores."""
    record = find_operator(op.type)
    for name in (a.name for a in op.arg if not a.name.startswith(record.prefixes)):
        if name not in record.parameters and name not in record.ignores and name not in SCATTERED:
            yield f"{op.type} has no argument {name!r}{did_you_mean(name, record.parameters)}"


def read_arguments(op: OperatorDef) -> dict[str, Any]:
    """The operator's arguments as its function's keywords: typed, and without the defaults."""
    given = {argument.name: argument for argument in op.arg}
    keywords: dict[str, Any] = {}
    groups: dict[tuple[str, type], dict[str, Any]] = {}
    for name, parameter in find_operator(op.type).parameters.items():
        values = groups.setdefault(parameter.group, {}) if parameter.group else keywords
        if name in given:
            try:
                values[parameter.keyword] = parameter.convert(argument_value(given[name]))
            except Error as error:
                raise Error(f"argument {name!r}: {error}") from None
        elif parameter.required:
            raise Error(f"the argument {name!r} is missing")
    return keywords | {keyword: kind(**values) for (keyword, kind), values in groups.items()}


def held_nets(op: OperatorDef) -> Iterator[NetDef]:
    """The nets among an operator's arguments, whether they are stored as messages or as text."""
    parameters = OPERATORS[op.type].parameters if op.type in OPERATORS else {}
    for argument in op.arg:
        if argument.name in parameters and parameters[argument.name].is_net:
            yield parameters[argument.name].convert(argument_value(argument))


def free_blobs(ops: Iterable[OperatorDef]) -> list[str]:
    """What operators may read before they write it. Any name free in a nested net counts."""
    free: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        nested = [name for net in held_nets(op) for name in free_blobs(net.op)]
        free.update({name: None for name in [*op.input, *nested] if name not in written})
        written.update(op.output)
    return list(free)


def check_blob_counts(op: OperatorDef, record: Operator) -> None:
    for kind, blobs, counts in (
        ("inputs", op.input, record.inputs),
        ("outputs", op.output, record.outputs),
    ):
        if len(blobs) not in counts:
            most = "or more" if counts.stop == MANY else f"to {counts.stop - 1}"
            expected = counts.start if len(counts) == 1 else f"{counts.start} {most}"
            raise Error(f"expected {expected} {kind}, got {len(blobs)}")
