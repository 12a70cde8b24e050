"""A net as boxes and arrows: what is drawn, but not yet where."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from netrt.cli.analysis import Survey
from netrt.cli.text import type_of
from netrt.errors import Error
from netrt.formats.arguments import argument_value, net_from_text
from netrt.graph import rewrite
from netrt.operators.definition import OWN_NAMESPACE, RECURRENT, read_arguments, text_nets
from netrt.operators.parameters import SCATTERED
from netrt.operators.recurrent.loop import Recurrence
from netrt.operators.registry import OPERATORS
from netrt.proto import Argument, NetDef, OperatorDef

Kind = Literal["input", "output", "state", "operator", "weighted", "lacking", "nesting"]


@dataclass
class Box:
    kind: Kind
    title: str
    reads: list[tuple[str, str]] = field(default_factory=list)  # weights, each with its type
    results: list[tuple[str, str]] = field(default_factory=list)
    note: str = ""
    details: list[str] = field(default_factory=list)  # shown under the pointer
    nested: list["Diagram"] = field(default_factory=list)


@dataclass
class Diagram:
    """Every arrow leads from a box to a later one. Each has the names of the blobs it carries."""

    title: str
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], list[str]] = field(default_factory=dict)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    def connect(self, source: int, target: int, blob: str) -> None:
        self.arrows.setdefault((source, target), []).append(blob)


def diagram_of(analysis: Survey) -> Diagram:
    model = analysis.model
    inputs = {
        name: Box("input", name, note=type_of(analysis.inputs.get(name))) for name in model.inputs
    }
    outputs = {
        name: Box("output", name, note=type_of(analysis.outputs.get(name)))
        for name in model.outputs
    }
    return _diagram(model.net.name, model.net, model.weights, inputs, outputs, analysis.types)


def nets_run_by(op: OperatorDef) -> Iterator[tuple[str, NetDef]]:
    """With their arguments' names. A forward loop only carries its backward step net along."""
    in_text = {argument.name for argument in text_nets(op)}
    for argument in op.arg:
        if (op.type, argument.name) != ("RecurrentNetwork", "backward_step_net"):
            single = net_from_text(argument.s) if argument.name in in_text else argument.n
            yield from ((argument.name, net) for net in (single, *argument.nets) if net.op)


def _diagram(
    title: str,
    net: NetDef,
    weights: Mapping[str, Any],
    inputs: Mapping[str, Box],
    outputs: Mapping[str, Box],
    types: Sequence[Mapping[str, Any]] = (),
) -> Diagram:
    """A blob may be written many times: an arrow comes from the operator that wrote it last."""
    diagram, weights = Diagram(title), dict(weights)
    writers: dict[str, int] = {}

    def writer_of(name: str) -> int:
        if name not in writers:
            writers[name] = diagram.add(inputs.get(name) or Box("input", name))
        return writers[name]

    used = {*outputs, *(name for op in net.op for name in rewrite.blobs_read(op))}
    for position, op in enumerate(net.op):
        sources = {name: writer_of(name) for name in rewrite.blobs_read(op) if name not in weights}
        index = diagram.add(_operator(op, weights, types[position] if types else {}, used))
        for name, source in sources.items():
            diagram.connect(source, index, name)
        for name in rewrite.blobs_written(op):
            writers[name] = index
            weights.pop(name, None)
    for name, box in outputs.items():
        diagram.connect(writer_of(name), diagram.add(box), name)
    return diagram


def _operator(
    op: OperatorDef, weights: Mapping[str, Any], types: Mapping[str, Any], used: Container[str]
) -> Box:
    nested = [_nested(op, role, net, weights) for role, net in nets_run_by(op)]
    inside = {name for _, net in nets_run_by(op) for name in rewrite.free_blobs(net.op)}
    reads = [name for name in dict.fromkeys(op.input) if name in weights and name not in inside]
    results = [name for name in op.output if name in used] or op.output[:1]
    is_known = op.type in OPERATORS
    return Box(
        "lacking" if not is_known else "nesting" if nested else "weighted" if reads else "operator",
        op.type,
        [(name, type_of(weights[name])) for name in reads],
        [(name, type_of(types.get(name))) for name in results],
        "" if is_known else "netrt lacks this operator",
        [
            f"{', '.join(op.output)} = {op.type}({', '.join(op.input)})",
            *(f"{a.name}: {_brief(a)}" for a in op.arg if a.name not in SCATTERED - {"order"}),
        ],
        nested,
    )


def _nested(op: OperatorDef, role: str, net: NetDef, weights: Mapping[str, Any]) -> Diagram:
    written = {name for inner in net.op for name in rewrite.blobs_written(inner)}
    inputs: dict[str, Box] = {}
    outputs = {name: Box("output", name) for name in op.output if name in written}
    if op.type in OWN_NAMESPACE:
        weights, outputs = {}, {}
    elif op.type in RECURRENT and role == "step_net":
        inputs, outputs = _links(op, written)
    weights = {name: value for name, value in weights.items() if name not in inputs}
    return _diagram(f"{role}: {net.name}" if net.name else role, net, weights, inputs, outputs)


def _links(op: OperatorDef, written: Container[str]) -> tuple[dict[str, Box], dict[str, Box]]:
    """What a step gets from its loop, and what it hands back."""
    try:
        loop: Recurrence = read_arguments(op)["loop"]
    except Error:  # the report says what is wrong with it
        return {}, {}
    inputs = {loop.timestep: Box("input", loop.timestep, note="t")}
    outputs = {name: Box("output", name, note="kept for every step") for name in loop.stacked}
    for link in loop.links:
        name = link.internal
        if link.buffer not in loop.initial_ids:
            row = f"t+{link.offset}" if link.offset else "t"
            inputs[name] = Box("input", name, note=f"{link.buffer}[{row}]")
            continue
        first = dict(enumerate(op.input)).get(loop.initial_ids[link.buffer])
        inputs[name] = Box("state", name, note=f"starts as {first}")
        if name in written:
            readers = (x.internal for x in loop.links if x.buffer == link.buffer and x != link)
            reader = next(readers, None)
            outputs[name] = Box("state", name, note=f"the next {reader}" if reader else "")
    return inputs, outputs


def _brief(argument: Argument) -> str:
    value = argument_value(argument)
    items = value if isinstance(value, list) else [value]
    shown = [_brief_item(item) for item in items[:8]] + ["..."] * (len(items) > 8)
    return f"[{', '.join(shown)}]" if isinstance(value, list) else shown[0]


def _brief_item(item: object) -> str:
    if isinstance(item, bytes):
        return item[:60].decode(errors="replace") + "..." * (len(item) > 60)
    if isinstance(item, int | float):
        return f"{item:.7g}" if isinstance(item, float) else str(item)
    return "a net" if isinstance(item, NetDef) else "a tensor"
