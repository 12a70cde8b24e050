"""Operators made ready to run: looked up, checked, and with their arguments read."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from netrt.devices.device import HOST, Device, device_from_option
from netrt.errors import Error, did_you_mean
from netrt.formats.net_files import MAX_NESTING
from netrt.ir.program import Program
from netrt.operators.control.programs import PROGRAM
from netrt.operators.definition import (
    blobs_written,
    check_blob_counts,
    held_nets,
    named_by,
    read_arguments,
    unknown_arguments,
)
from netrt.operators.registry import OPERATORS, Operator
from netrt.proto import NetDef, OperatorDef

_MOST_HINTS = 50  # each takes a millisecond, and a corrupt net may have any number of names


@dataclass(eq=False)
class Call:
    op: OperatorDef
    record: Operator
    keywords: dict[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    position: int  # in its net; part of its random key
    device: Device
    seed: int | None
    # Each nested net's calls, by the net's `id`; the net is kept so that the id stays its own.
    nested: dict[int, tuple[NetDef, list["Call"]]]
    # `run_nested(id, blobs, key)`, if the nested nets may be compiled on their own.
    run_nested: Callable[[int, Any, Any], None] | None = None

    def __post_init__(self) -> None:
        self.random = any(call.record.random for call in self.walk())
        # The positions of the inputs that may be on other devices: left there, or copied over.
        self.any_device = self._positions(self.record.any_device)
        self.moves = self._positions(self.record.moves)
        if self.record.loops and any(call.device != HOST for call in self.walk()):
            self._share_devices_with_steps()

    def __str__(self) -> str:
        return f"{self.op.type} -> {self.outputs[0]!r}" if self.outputs else self.op.type

    @cached_property
    def on_host(self) -> "Call":
        return replace(self, device=HOST)

    def walk(self) -> Iterator["Call"]:
        """This call, and those in its nested nets."""
        yield self
        for _, calls in self.nested.values():
            for call in calls:
                yield from call.walk()

    @cached_property
    def written(self) -> tuple[str, ...]:
        """Its outputs, and what its branches or its body may write without declaring it."""
        return (*dict.fromkeys([*self.outputs, *sorted(blobs_written(self.op))]),)

    @property
    def program(self) -> Program | None:
        return self.keywords["stored"].parsed if self.op.type == PROGRAM else None

    @cached_property
    def has_loop(self) -> bool:
        """Or a program, which is as well worth compiling."""
        return any(x.record.loops or x.op.type in ("While", PROGRAM) for x in self.walk())

    def takes_from_elsewhere(self, name: str) -> bool:
        """Whether this blob may be on another device, with the outputs still on the call's."""
        return all(
            index in call.any_device | call.moves and index != call.record.placed_like
            for call in self.walk()
            for index, given in enumerate(call.inputs)
            if given == name
        )

    def _positions(self, indices: Sequence[int]) -> set[int]:
        if not indices:
            return set()
        count = len(self.inputs)
        return {index for index in range(count) if index in indices or index - count in indices}

    def _share_devices_with_steps(self) -> None:
        """Every step operator may read the timestep, and a loop takes what its steps take."""
        clock = (named_by(self.op, "timestep") or ["timestep"])[0]
        steps = [call for _, calls in self.nested.values() for call in calls]
        fits: dict[str, bool] = {clock: True}
        for call in steps:
            for index, name in enumerate(call.inputs):
                if name == clock and index not in call.any_device:
                    call.moves.add(index)
                anywhere = index in call.any_device or index in call.moves
                fits[name] = fits.get(name, True) and (anywhere or call.device != self.device)
        self.any_device |= {i for i, name in enumerate(self.inputs) if i and fits.get(name)}


def prepare(net: NetDef, device: Device = HOST) -> list[Call]:
    """Check a net and make its calls, which refer to `net`: it must not change afterwards."""
    ops = list(_all_operators(net, depth=0))
    if unknown := dict.fromkeys(op.type for op in ops if op.type not in OPERATORS):
        hints = {name: _nearest_operator(name) for name in list(unknown)[:_MOST_HINTS]}
        names = ", ".join(f"{name!r}{hints.get(name, '')}" for name in unknown)
        raise Error(f"the net {net.name!r} has operators that netrt does not know: {names}")
    for message in dict.fromkeys(message for op in ops for message in unknown_arguments(op)):
        warnings.warn(f"{message} (it is ignored)", stacklevel=2)
    return _calls(net, device)


def _nearest_operator(name: str) -> str:
    hint = did_you_mean(name, OPERATORS).removeprefix("; ")
    return hint and f" ({hint})"


def _all_operators(net: NetDef, depth: int) -> Iterator[OperatorDef]:
    if depth > MAX_NESTING:
        raise Error(f"the net {net.name!r} is nested more than {MAX_NESTING} deep")
    for op in net.op:
        yield op
        for nested in held_nets(op):
            yield from _all_operators(nested, depth + 1)


def _calls(net: NetDef, device: Device) -> list[Call]:
    calls = []
    for position, op in enumerate(net.op):
        try:
            calls.append(_call(op, position, net, device))
        except Error as error:
            raise Error(f"{op.type}({', '.join(map(repr, op.input))}): {error}") from None
    return calls


def _call(op: OperatorDef, position: int, net: NetDef, device: Device) -> Call:
    record = OPERATORS[op.type]
    check_blob_counts(op, record)
    keywords = read_arguments(op)
    options = [holder.device_option for holder in (op, net) if holder.HasField("device_option")]
    # An option that holds only a seed, say, leaves the choice to the net, or to the net around it.
    if chosen := [option for option in options if option.HasField("device_type")]:
        device = device_from_option(chosen[0])
    if record.on_host:
        device = HOST
    seed = next((option.random_seed for option in options if option.HasField("random_seed")), None)
    values = [
        getattr(keywords[p.group[0]], p.keyword) if p.group else keywords.get(p.keyword)
        for p in record.parameters.values()
        if p.is_net
    ]
    nested = {id(held): (held, _calls(held, device)) for held in values if held is not None}
    inputs, outputs = tuple(op.input), tuple(op.output)
    return Call(op, record, keywords, inputs, outputs, position, device, seed, nested)
