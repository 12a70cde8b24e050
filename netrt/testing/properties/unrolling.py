"""A RecurrentNetwork as plain operators. It shares only the reading of arguments with the loop."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.formats.arguments import make_argument
from netrt.graph.rewrite import blobs_read, blobs_written, clone, rename_in_operator
from netrt.operators.definition import read_arguments
from netrt.operators.recurrent.loop import Recurrence
from netrt.proto import NetDef, OperatorDef
from netrt.runtime.workspace import Workspace
from netrt.testing.properties.cases import Blobs


def unrolled(net: NetDef, finished: Workspace) -> tuple[NetDef, Blobs]:
    """The net without its loops, for the shapes of a finished run, and the constants it reads."""
    unroller = _Unroller(finished)
    for op in net.op:
        if op.type == "RecurrentNetwork" and finished.fetch(op.input[0]).size:
            unroller.add_loop(op)
        else:
            unroller.ops.append(op)
    return clone(net, unroller.ops), unroller.constants


class _Unroller:
    def __init__(self, finished: Workspace) -> None:
        self.ops: list[OperatorDef] = []
        self.constants: Blobs = {}
        self._finished = finished
        self._names = (f"unrolled_{number}" for number in itertools.count())
        # For each buffer of the present loop, a blob for each row, and one of zeros like a row.
        self._rows: dict[str, list[str]] = {}
        self._zeros: dict[str, str] = {}

    def add_loop(self, op: OperatorDef) -> None:
        loop: Recurrence = read_arguments(op)["loop"]
        shape = self._finished.fetch(op.input[0]).shape
        steps, batch = shape[0], shape[1] if len(shape) > 1 else 1
        self._rows, self._zeros = {}, {}
        for state, index in loop.initial_ids.items():
            self._add_buffer(state, *self._initial_rows(op.input[index], batch))
            self._rows[state] += [self._zeros[state]] * steps
        for buffer in loop.link_external:
            if buffer not in self._rows:
                self._add_buffer(buffer, buffer, self._finished.fetch(buffer))
        self._rows.update((name, []) for name in loop.stacked)
        for t in range(steps):
            self._add_step(loop, t)
        for output in op.output[:-1]:
            state, offset = loop.aliases[output]
            joined = self._joined(self._rows[state][offset:])
            self.ops.append(OperatorDef(type="Copy", input=[joined], output=[output]))

    def _initial_rows(self, blob: str, batch: int) -> tuple[str, NDArray[Any]]:
        value = self._finished.fetch(blob)
        if value.ndim == 1:
            [blob] = self._emit("ExpandDims", [blob], dims=[0])
            repeats = self._constant(np.zeros(batch, np.int32))
            [blob] = self._emit("Gather", [blob, repeats], dense_gradient=True)
            value = np.broadcast_to(value, (batch, len(value)))
        if value.ndim == 2:
            [blob], value = self._emit("ExpandDims", [blob], dims=[0]), value[None]
        return blob, value

    def _add_buffer(self, buffer: str, blob: str, value: NDArray[Any]) -> None:
        self._rows[buffer] = self._split(blob, len(value))
        self._zeros[buffer] = self._constant(np.zeros((1, *value.shape[1:]), value.dtype))

    def _add_step(self, loop: Recurrence, t: int) -> None:
        names = {loop.timestep: self._constant(np.array([t], np.int32))}
        for inner in loop.step_net.op:
            read, written = blobs_read(inner), sorted(blobs_written(inner))
            for link in loop.links:
                if link.internal in read and link.internal not in names:
                    rows = self._rows[link.buffer][t + link.offset :][: link.window]
                    names[link.internal] = self._joined(rows)
            for name in written:
                in_place = self._emit("Copy", [names.get(name, name)]) if name in read else None
                names[name] = in_place[0] if in_place else next(self._names)
            copy = OperatorDef()
            copy.CopyFrom(inner)
            rename_in_operator(copy, names)
            self.ops.append(copy)
            for name in written:
                self._write_through_links(loop, t, name, names)
        for name in loop.stacked:
            self._rows[name].append(names[name])

    def _write_through_links(
        self, loop: Recurrence, t: int, name: str, names: dict[str, str]
    ) -> None:
        for link in (link for link in loop.links if link.internal == name):
            like = self._joined([self._zeros[link.buffer]] * link.window)
            [block], start = self._emit("ResizeLike", [names[name], like]), t + link.offset
            self._rows[link.buffer][start : start + link.window] = self._split(block, link.window)
            for other in loop.links:
                if other.internal != name and set(other.rows) & set(link.rows):
                    names.pop(other.internal, None)

    def _split(self, blob: str, rows: int) -> list[str]:
        return [blob] * rows if rows <= 1 else self._emit("Split", [blob], rows, axis=0)

    def _joined(self, rows: Sequence[str]) -> str:
        return rows[0] if len(rows) == 1 else self._emit("Concat", rows, 2, axis=0)[0]

    def _constant(self, value: NDArray[Any]) -> str:
        name = next(self._names)
        self.constants[name] = value
        return name

    def _emit(
        self, op_type: str, inputs: Sequence[str], count: int = 1, **arguments: object
    ) -> list[str]:
        outputs = list(itertools.islice(self._names, count))
        made = [make_argument(name, value) for name, value in arguments.items()]
        self.ops.append(OperatorDef(type=op_type, input=inputs, output=outputs, arg=made))
        return outputs
