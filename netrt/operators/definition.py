"""Checking an OperatorDef against its operator's record."""

from collections.abc import Iterator
from typing import Any

from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import argument_value
from netrt.operators.parameters import SCATTERED
from netrt.operators.registry import MANY, Operator, find_operator
from netrt.proto import OperatorDef

__all__: list[str] = []


def unknown_arguments(op: OperatorDef) -> Iterator[str]:
    """A message for each argument that the operator neither reads nor ignores."""
    record = find_operator(op.type)
    for name in (argument.name for argument in op.arg):
        if name not in record.parameters and name not in record.ignores and name not in SCATTERED:
            yield f"{op.type} has no argument {name!r}{did_you_mean(name, record.parameters)}"


def read_arguments(op: OperatorDef) -> dict[str, Any]:
    """The operator's arguments as its function's keywords: typed, and without the defaults."""
    parameters = find_operator(op.type).parameters
    keywords = {}
    for argument in op.arg:
        if parameter := parameters.get(argument.name):
            try:
                keywords[parameter.keyword] = parameter.convert(argument_value(argument))
            except Error as error:
                raise Error(f"argument {argument.name!r}: {error}") from None
    for parameter in parameters.values():
        if parameter.required and parameter.keyword not in keywords:
            raise Error(f"the argument {parameter.name!r} is missing")
    return keywords


def check_blob_counts(op: OperatorDef, record: Operator) -> None:
    for kind, blobs, counts in (
        ("inputs", op.input, record.inputs),
        ("outputs", op.output, record.outputs),
    ):
        if len(blobs) not in counts:
            most = "or more" if counts.stop == MANY else f"to {counts.stop - 1}"
            expected = counts.start if len(counts) == 1 else f"{counts.start} {most}"
            raise Error(f"expected {expected} {kind}, got {len(blobs)}")
