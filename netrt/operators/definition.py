"""Reading an OperatorDef: its arguments, checked against its record, and the blobs it needs."""

from collections.abc import Iterable, Iterator
from typing import Any

from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import STEP_NETS, find_argument, nested_nets, net_from_text
from netrt.operators.parameters import SCATTERED
from netrt.operators.registry import MANY, OPERATORS, Operator, find_operator
from netrt.proto import Argument, NetDef, OperatorDef

RECURRENT = ("RecurrentNetwork", "RecurrentNetworkGradient")
# The net of these has names of its own, tied to the operator's blobs by position.
OWN_NAMESPACE = ("Do", "DoGradient")


def unknown_arguments(op: OperatorDef) -> Iterator[str]:
    """A message for each argument that the operator neither reads nor ignores."""
    record = find_operator(op.type)
    for name in (a.name for a in op.arg if not _accepts(record, a.name)):
        yield f"{op.type} has no argument {name!r}{did_you_mean(name, record.parameters)}"


def is_known_argument(op: OperatorDef, name: str) -> bool:
    return _accepts(find_operator(op.type), name)


def _accepts(record: Operator, name: str) -> bool:
    listed = name in record.parameters or name in record.ignores or name in SCATTERED
    return listed or name.startswith(record.prefixes)


def read_arguments(op: OperatorDef) -> dict[str, Any]:
    """The operator's arguments as its function's keywords: typed, and without the defaults."""
    given = {argument.name: argument for argument in op.arg}
    keywords: dict[str, Any] = {}
    groups: dict[tuple[str, type], dict[str, Any]] = {}
    for name, parameter in find_operator(op.type).parameters.items():
        values = groups.setdefault(parameter.group, {}) if parameter.group else keywords
        if name in given:
            try:
                values[parameter.keyword] = parameter.read(given[name])
            except Error as error:
                raise Error(f"argument {name!r}: {error}") from None
        elif parameter.required:
            raise Error(f"the argument {name!r} is missing")
    return keywords | {keyword: kind(**values) for (keyword, kind), values in groups.items()}


def check_blob_counts(op: OperatorDef, record: Operator) -> None:
    for kind, blobs, counts in (
        ("inputs", op.input, record.inputs),
        ("outputs", op.output, record.outputs),
    ):
        if len(blobs) not in counts:
            most = "or more" if counts.stop == MANY else f"to {counts.stop - 1}"
            expected = counts.start if len(counts) == 1 else f"{counts.start} {most}"
            raise Error(f"expected {expected} {kind}, got {len(blobs)}")


def text_nets(op: OperatorDef) -> list[Argument]:
    """The arguments that hold a net as older files do, in text format."""
    parameters = OPERATORS[op.type].parameters if op.type in OPERATORS else {}
    return [a for a in op.arg if a.s and a.name in parameters and parameters[a.name].is_net]


def held_nets(op: OperatorDef) -> Iterator[NetDef]:
    """The nets in an operator's arguments, those in text format too. For reading only."""
    yield from nested_nets(op)
    yield from (net_from_text(argument.s) for argument in text_nets(op))


def all_operators(ops: Iterable[OperatorDef]) -> Iterator[OperatorDef]:
    """The operators and those of their nested nets, at any depth. For reading only."""
    for op in ops:
        yield op
        for net in held_nets(op):
            yield from all_operators(net.op)


def runs_nets_in_place(op: OperatorDef) -> bool:
    """Whether the operator runs nested nets directly on the blobs around it."""
    return op.type not in (*RECURRENT, *OWN_NAMESPACE) and any(nested_nets(op))


def operators_beside(op: OperatorDef) -> Iterator[OperatorDef]:
    """An operator, and those in its branches or its body, which work on the same blobs."""
    yield op
    for net in nested_nets(op) if runs_nets_in_place(op) else ():
        for inner in net.op:
            yield from operators_beside(inner)


def blobs_written(op: OperatorDef) -> set[str]:
    """An operator's outputs, and whatever its branches or its body may write around it."""
    return {name for each in operators_beside(op) for name in each.output}


def blobs_read(op: OperatorDef) -> list[str]:
    """An operator's inputs, then the outer blobs that its nested nets read without being inputs."""
    outer: list[str] = []
    if op.type in RECURRENT:
        # Only the gradient operator runs the backward step net, which sees the forward one's blobs.
        steps = STEP_NETS if op.type.endswith("Gradient") else STEP_NETS[:1]
        ops = [inner for name in steps for inner in _step_net(op, name).op]
        own = named_by(op, "link_internal", "backward_link_internal", "recurrent_states")
        own += named_by(op, "timestep") or ["timestep"]
        outer = [name for name in named_by(op, "link_external") if name not in op.output]
        outer = [name for name in outer + free_blobs(ops) if name not in own]
    elif op.type not in OWN_NAMESPACE:
        outer = [name for net in held_nets(op) for name in free_blobs(net.op)]
    return list(dict.fromkeys([*op.input, *outer]))


def free_blobs(ops: Iterable[OperatorDef]) -> list[str]:
    """The blobs that these operators read before any of them writes them, in that order."""
    free: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        free.update((name, None) for name in blobs_read(op) if name not in written)
        written.update(op.output)
    return list(free)


def named_by(op: OperatorDef, *arguments: str) -> list[str]:
    """The blob names in these arguments of a recurrent operator."""
    return [
        name.decode(errors="replace")
        for argument in op.arg
        if op.type in RECURRENT and argument.name in arguments
        for name in ([argument.s] if argument.HasField("s") else argument.strings)
    ]


def _step_net(op: OperatorDef, name: str) -> NetDef:
    argument = find_argument(op, name) or Argument()
    return net_from_text(argument.s) if argument.s else argument.n
