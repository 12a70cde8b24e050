"""A net rewritten to run on the chunks of a sequence: its loops' states go in and come out."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netrt.deploy.streaming.analysis import Analysis, TracedCall, analyze
from netrt.deploy.streaming.causality import Latest, Mixed, Role, Stepwise, Timeline
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.scans import scans_over_time
from netrt.deploy.streaming.states import LOOPS, Threaded, depth_of, sequences_of
from netrt.graph import rewrite
from netrt.ir import build, dims
from netrt.ir.dims import Dim
from netrt.ir.graph import Graph, Node, walk
from netrt.ir.primitives import Matmul
from netrt.ir.tracing.trace import Trace
from netrt.ir.tracing.traced import Untraceable
from netrt.operators.recurrent.loop import Recurrence
from netrt.proto import NetDef, OperatorDef
from netrt.runtime.calls import prepare
from netrt.runtime.traced_calls import UntraceableCall

_RANDOM = Mixed("it draws random numbers, which would be others in every chunk")
_KEEP_VALUES = ("ExpandDims", "Flatten", "Reshape", "Squeeze", "StopGradient")


@dataclass(frozen=True)
class StatefulNet:
    nets: Threaded
    sequences: dict[str, tuple[int, int]]  # an input's time axis, and a step's entries on it
    results: dict[str, int]  # the time axis of each output that has one
    lengths: set[str]
    trace: Trace
    bytes_per_step: Dim  # of the blobs outside the loops


def check_operators(net: NetDef) -> None:
    """What can be told without knowing the inputs' shapes."""
    calls = prepare(net)
    for call in calls:
        if call.op.type == "ReversePackedSegs":
            raise CannotStream(f"it runs backward in time ({call})")
        if not call.record.causal:
            raise CannotStream(f"{call} lets later steps reach earlier ones")
        if not all(each.record.traceable for each in call.walk()):
            raise CannotStream(f"{call} cannot be traced, so it may read any step")
    programs = [call.program for call in calls if call.program]
    if not any(call.op.type in LOOPS for call in calls) and not any(
        scans_over_time(program.nodes) for program in programs
    ):
        raise CannotStream("it has no recurrent loop, and so no state")


def make_stateful(
    net: NetDef, weights: Mapping[str, Any], examples: Mapping[str, Any], outputs: Sequence[str]
) -> StatefulNet:
    """Only the shapes and types of the examples count."""
    check_operators(net)
    try:
        traced = analyze(net, weights, examples, outputs)
    except (Untraceable, UntraceableCall) as error:
        raise CannotStream(f"what cannot be traced may read any step: {error}") from None
    streamed = _streamed_loops(traced.calls)
    programs = [each for each in traced.calls if each.scans and not each.has_fixed_steps]
    runs = [run for each in programs for run in each.scans]
    if not streamed and not runs:
        raise CannotStream(
            "an operator ties it to one number of steps, "
            "as a Reshape to fixed dims or a convolution over time does"
        )
    counts = [each.read[name].shape[0] for each in streamed for name in sequences_of(each.call)]
    counts += [build.scan_of(run).steps for run in runs]
    symbols = [name for count in counts for name in dims.symbols_of(count)]
    timeline = Timeline(symbols, map(build.scan_of, runs))
    timeline.roles.update(dict.fromkeys(traced.key, _RANDOM))
    fed = {node: name for name, node in traced.inputs.items() if name in examples}
    sequences = {}
    for name, node in traced.inputs.items():
        if (role := timeline.role(node, repr(name))) is None:
            continue
        if name not in examples:
            raise CannotStream(f"{name!r} has a row for each step, but is stored: make it an input")
        if not isinstance(role, Stepwise) or not isinstance(role.width, int):
            raise CannotStream(f"the input {name!r} has no axis that is time alone")
        sequences[name] = role.axis, role.width
    for each in traced.calls:
        if each in streamed:
            _check_reads(timeline, each)
        for name, node in each.written.items():
            if role := _known_role(timeline, each, name, each in streamed):
                timeline.roles[node] = role
            timeline.role(node, str(each.call))
    results = {name: _time_axis(timeline, name, node) for name, node in traced.outputs.items()}
    lengths = timeline.lengths((*_reached(traced, streamed), *runs), fed)
    _check_conditions(timeline, traced.trace, examples)
    blobs = {node for each in traced.calls for node in each.written.values()}
    blobs.update(x for x in walk(runs) if isinstance(x.op, Matmul) and x.scope)
    size = dims.total(
        node.size * node.dtype.itemsize
        for node in blobs
        if node.scope or isinstance(timeline.roles[node], Stepwise)
    )
    return StatefulNet(
        Threaded(net, {each.call: each.read for each in (*streamed, *programs)}),
        sequences,
        {name: axis for name, axis in results.items() if axis is not None},
        lengths,
        traced.trace,
        dims.substitute(size, dict.fromkeys(symbols, 1)),
    )


def _check_conditions(timeline: Timeline, trace: Trace, fed: Container[Any]) -> None:
    """The trace must be that of every chunk, and of the whole."""
    if any(map(timeline.tells_chunks_apart, trace.program.guards)):
        raise CannotStream(
            "an operator treats short sequences otherwise than long ones, "
            "as a Slice with a fixed end does"
        )
    for label in (trace.labels[index] for index in trace.values):
        if label in fed:
            raise CannotStream(f"a shape depends on the values of the input {label!r}")


def _reached(traced: Analysis, streamed: Sequence[TracedCall]) -> Graph:
    """The outputs and the states."""
    return (*traced.outputs.values(), *(x for each in streamed for x in each.written.values()))


def _streamed_loops(calls: Sequence[TracedCall]) -> list[TracedCall]:
    """Those with any number of steps, but for encoders, which a later loop reads whole."""
    streamed: list[TracedCall] = []
    read_whole: set[Node] = set()
    for each in reversed(calls):
        is_encoder = not read_whole.isdisjoint(each.written.values())
        if each.call.op.type in LOOPS and each.has_any_steps and not is_encoder:
            streamed.insert(0, each)
            read_whole.update(walk(each.read[name] for name in _whole_reads(each)))
    return streamed


def _whole_reads(loop: TracedCall) -> list[str]:
    inside = loop.call.keywords["loop"].outer_blobs if "loop" in loop.call.keywords else ()
    return [name for name in loop.read if name in inside or name not in sequences_of(loop.call)]


def _check_reads(timeline: Timeline, loop: TracedCall) -> None:
    call = loop.call
    for name in _whole_reads(loop):
        role = timeline.roles[loop.read[name]]
        if role == _RANDOM:
            raise CannotStream(_RANDOM.reason)
        if role is not None:
            raise CannotStream(f"every step of {call} depends on {name!r}, which is not per step")
    # Only what the steps compute with counts: the mask of `truncate_gradient` does not.
    for node in walk(loop.written.values(), known=timeline.roles):
        for role in map(timeline.roles.get, node.inputs):
            if isinstance(role, Mixed):
                raise CannotStream(role.reason)
    for name in sequences_of(call):
        if not timeline.is_steps(loop.read[name].shape[0]):
            raise CannotStream(f"the steps of {name!r} are not those of the inputs")
    for link in call.keywords["loop"].links if "loop" in call.keywords else ():
        if link.buffer in sequences_of(call) and (link.offset, link.window) != (0, 1):
            raise CannotStream(f"{call} looks ahead in {link.buffer!r}")


def _known_role(timeline: Timeline, each: TracedCall, output: str, streamed: bool) -> Role:
    """The role of what a loop makes, which its trace does not show."""
    call, shape = each.call, each.written[output].shape
    if streamed and "loop" in call.keywords:
        loop = call.keywords["loop"]
        state, offset = loop.aliases[output]
        index = loop.initial_ids.get(state)
        depth = (
            1
            if index is None
            else depth_of(loop, each.read[call.inputs[index]], each.read[call.inputs[0]])
        )
        if not timeline.is_steps(shape[0]) and not -depth <= offset < 0:
            return Mixed(f"{output!r} has neither all steps nor the last state")
        if timeline.is_steps(shape[0]) and _rewrites_the_past(loop, state, depth):
            return Mixed(f"each step of {call} overwrites the previous one's row of {output!r}")
    if streamed:
        return Stepwise(0) if timeline.is_steps(shape[0]) else Latest()
    return None


def _rewrites_the_past(loop: Recurrence, state: str, depth: int) -> bool:
    past = {link.internal for link in loop.links if link.buffer == state and link.offset < depth}
    return any(
        past.intersection(op.output[1:] if _keeps_its_input(op) else op.output)
        for op in rewrite.all_operators(loop.step_net.op)
    )


def _keeps_its_input(op: OperatorDef) -> bool:
    return op.type in _KEEP_VALUES and op.input[0] == op.output[0]


def _time_axis(timeline: Timeline, name: str, node: Node) -> int | None:
    role = timeline.roles[node]
    if isinstance(role, Mixed):
        raise CannotStream(role.reason)
    axes = timeline.time_axes(node.shape)
    width = role.width if isinstance(role, Stepwise) else 1
    if axes and (axes[1:] or not timeline.is_steps(dims.divide(node.shape[axes[0]], width) or 0)):
        raise CannotStream(f"the steps of the output {name!r} do not follow one another")
    return axes[0] if axes else None
