"""A program for whole sequences, run on a chunk. It has a rule for each way to read over time."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from netrt.deploy.streaming.flows import Chunks, Flow, Latest, along, time_axes
from netrt.deploy.streaming.pulsed_regions import PulsedRegions
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stepwise import (
    axis_of,
    inner_size,
    length_of,
    mixes,
    time_axis,
)
from netrt.devices import Array
from netrt.ir import dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import Node
from netrt.ir.nesting import Nesting
from netrt.ir.simplify import uniform_value


class Pulsing:
    """A value at the top level is a `Flow`, a `Latest`, or an array that no chunk changes."""

    def __init__(self, chunks: Chunks, nesting: Nesting) -> None:
        self._chunks, self._xp, self._nesting = chunks, chunks.xp, nesting
        self.values: dict[Node, Any] = {}

    def run(self, inputs: Sequence[Array]) -> None:
        for node in self._nesting.bodies[None]:
            if isinstance(node.op, p.Input):
                x, axes = inputs[node.op.index], time_axes(node.shape)
                self.values[node] = Flow(x, axes[0], node.shape[axes[0]]) if axes else x
            elif isinstance(node.op, p.Control):
                PulsedRegions(self._chunks, self._nesting, self.values).run(node)
            elif not isinstance(node.op, p.Result):
                self.values[node] = self._value(node, [self.values[x] for x in node.inputs])

    def _value(self, node: Node, operands: list[Any]) -> Any:
        chunks, op = self._chunks, node.op
        flows = [x for x in operands if isinstance(x, Flow)]
        if any(isinstance(x, Latest) for x in operands):
            if flows or time_axes(node.shape) or time_axes(tuple(op.dims)):
                raise CannotStream("it brings what it has found in all steps back into each")
            return Latest(
                op(self._xp, *(x.value if isinstance(x, Latest) else x for x in operands))
            )
        if isinstance(op, p.Iota) and isinstance(op.count, Polynomial):
            return Flow(
                chunks.indices(op.count, 0, chunks.size(op.count)).astype(op.dtype), 0, op.count
            )
        if not flows:
            return self._stepwise(node, operands)
        x, axis = flows[0], flows[0].axis
        is_first = x is operands[0] and len(flows) == 1
        match op:
            case p.Reduce(reduction, axes) if axis in axes:
                delay = max(x.delay or 0, 0)
                part = op(
                    self._xp,
                    chunks.masked(x, -delay, chunks.size(x.length), reduction.identity(node.dtype)),
                )
                first = self._xp.full(part.shape, reduction.identity(node.dtype), node.dtype)
                return Latest(chunks.carry(first, lambda old: reduction.step(self._xp, old, part)))
            case _ if x.outer != 1:
                pass
            case p.Slice(starts, steps) if (starts[axis], steps[axis], node.shape[axis]) != (
                0,
                1,
                x.length,
            ):
                return self._sliced(node, op, x)
            case p.Concat(joined) if joined == axis:
                return self._framed_by(node, operands)
            case p.Pad(before, after, between, value) if any(
                n[axis] != 0 for n in (before, after, between)
            ):
                return self._padded(node, op, x, value)
            case p.Unfold() if op.axis == axis:
                y = self._windows(x, node.shape[axis], 0, op.span, op.stride)
                return y._replace(chunk=op(self._xp, y.chunk))
            case p.Cumulative(reduction, own) if own == axis:
                return self._cumulative(op, x, reduction.identity(node.dtype))
            case p.ConvolveTransposed() if axis > 1 and is_first:
                return self._transposed(node, op, x, operands[1])
            case p.Convolve() | p.MaxPool() | p.SumPool() if axis > 1 and is_first:
                window = op.windows[axis - 2]
                x = self._framed(
                    x, window.before, window.after, -math.inf if isinstance(op, p.MaxPool) else 0
                )
                y = self._windows(x, node.shape[axis], 0, window.span, window.stride)
                windows = p.replaced(op.windows, axis - 2, window._replace(before=0, after=0))
                return y._replace(
                    chunk=dataclasses.replace(op, windows=windows)(self._xp, y.chunk, *operands[1:])
                )
        return self._stepwise(node, operands)

    def _stepwise(self, node: Node, operands: list[Any]) -> Any:
        chunks = self._chunks
        flows = {x: y for x, y in zip(node.inputs, operands, strict=True) if isinstance(y, Flow)}
        if (found := time_axis(node, {x: axis_of(y) for x, y in flows.items()})) is None:
            return node.op(self._xp, *operands)
        outer = found.outer or 1
        length = length_of(node, found)
        delay = max((x.delay for x in flows.values() if x.delay is not None), default=0)
        lead, scale = max(-delay, 0), Fraction(1)
        if isinstance(node.op, p.Reshape):  # which may stack frames, or take them apart
            scale = Fraction(
                inner_size(node.inputs[0], operands[0].axis), inner_size(node, found.axis)
            )
            delay = math.ceil(Fraction(delay, scale.denominator)) * scale.denominator
            lead = max(-delay, 0)
        arrays = [
            chunks.aligned(
                x
                if x.delay is not None or found.outer is None or scale != 1
                else x._replace(length=length, outer=outer),
                delay,
                lead,
            )
            if isinstance(x, Flow)
            else x
            for x in operands
        ]
        delay, lead = int(delay * scale), int(lead * scale)
        size = outer * (chunks.size(length) + lead)
        y = node.op.map_dims(lambda dim: size if isinstance(dim, Polynomial) else dim)(
            self._xp, *arrays
        )
        return Flow(y, found.axis, length, None if found.outer is None else delay, lead, outer)

    def _windows(self, x: Flow, length: Dim, start: int, span: int, stride: int) -> Flow:
        """What the next windows read, with the timing of a sequence that has an entry for each."""
        chunks = self._chunks
        delay = max((start + span + (x.delay or 0) - 1) // stride, chunks.lag(length), 0)
        count = (chunks.size(length) - 1) * stride + span
        return Flow(chunks.entries(x, start - delay * stride, count), x.axis, length, delay)

    def _sliced(self, node: Node, op: p.Slice, x: Flow) -> Flow | Latest:
        xp, chunks, axis = self._xp, self._chunks, x.axis
        start, stride, length = op.starts[axis], op.steps[axis], node.shape[axis]
        others = p.replaced(op.starts, axis, 0)
        if time_axes(others) or time_axes(p.replaced(node.shape, axis, 0)):
            raise mixes(node)
        if (start, length) == (x.length - 1, 1):
            delay, size = max(x.delay or 0, 0), chunks.size(x.length)
            first = chunks.indices(x.length, -(x.delay or 0), 1)
            place = xp.minimum(chunks.end_of(x.length) - 1 - first, size - 1)
            rows = p.move_axis(chunks.aligned(x, min(delay, x.delay or 0)), axis, 0)
            last = p.move_axis(xp.take(rows, xp.maximum(place, 0)), 0, axis)
            last = p.Slice(others, op.steps, node.shape)(xp, last)
            return Latest(
                chunks.carry(last, lambda old: xp.where(place.reshape(()) >= 0, last, old))
            )
        if not isinstance(start, int) or stride < 0 or isinstance(length, int):
            raise CannotStream(
                "it reads steps by their distance from the first or the last, as reflected "
                "padding does, or runs backward in time"
            )
        y = self._windows(x, length, start, 1, stride)
        shape = p.replaced(node.shape, axis, chunks.size(length))
        return y._replace(chunk=p.Slice(others, op.steps, shape)(xp, y.chunk))

    def _framed(self, x: Flow, before: int, after: int, fill: Any) -> Flow:
        if before == after == 0:
            return x
        delay = (x.delay or 0) - before
        lead = max(-delay, 0)
        chunk = self._chunks.masked(
            x, -delay - lead - before, self._chunks.size(x.length) + lead, fill
        )
        return Flow(chunk, x.axis, before + x.length + after, delay, lead)

    def _padded(self, node: Node, op: p.Pad, x: Flow, value: float) -> Flow:
        before, after = op.before[x.axis], op.after[x.axis]
        if op.between[x.axis] or time_axes((*op.before, *op.after)):
            raise mixes(node)
        first, last = p.ints([before, after])
        y = self._framed(x, first, last, value)
        others = p.Pad(
            p.replaced(op.before, x.axis, 0), p.replaced(op.after, x.axis, 0), op.between, value
        )
        return y._replace(chunk=others(self._xp, y.chunk))

    def _framed_by(self, node: Node, operands: list[Any]) -> Flow:
        """A concatenation along time, of one sequence and parts of fixed length."""
        xp, chunks = self._xp, self._chunks
        (at, x), *others = [(i, y) for i, y in enumerate(operands) if isinstance(y, Flow)]
        if others:
            raise CannotStream("it puts one whole sequence after another")
        lengths = p.ints([y.shape[x.axis] for y in node.inputs])
        y = self._framed(x, sum(lengths[:at]), sum(lengths[at + 1 :]), xp.full((), 0, node.dtype))
        chunk = y.chunk
        places = chunks.indices(y.length, -(y.delay or 0) - y.lead, chunk.shape[x.axis])
        for number, (source, part) in enumerate(zip(node.inputs, operands, strict=True)):
            if number != at and repr(uniform_value(source)) not in ("0", "0.0", "False"):
                own = places - chunks.end_of(dims.total(lengths[:number]))
                inside = (own >= 0) & (own < lengths[number])
                rows = xp.take(p.move_axis(part, x.axis, 0), xp.where(inside, own, 0))
                chunk = xp.where(
                    inside.reshape(along(chunk, x.axis)), p.move_axis(rows, 0, x.axis), chunk
                )
        return y._replace(chunk=chunk)

    def _cumulative(self, op: p.Cumulative, x: Flow, identity: float) -> Flow:
        xp, delay, size = self._xp, max(x.delay or 0, 0), self._chunks.size(x.length)
        own = op(xp, self._chunks.masked(x, -delay, size, identity))
        totals: list[Array] = []

        def following(old: Array) -> Array:
            totals.append(op.reduction.step(xp, old, own))
            return p.narrow(xp, totals[0], x.axis, size - 1, 1)

        self._chunks.carry(
            xp.full(p.replaced(own.shape, x.axis, 1), identity, own.dtype), following
        )
        return Flow(totals[0], x.axis, x.length, delay)

    def _transposed(self, node: Node, op: p.ConvolveTransposed, x: Flow, w: Array) -> Flow:
        """An entry of the result is whole once the last step that spreads over it has come."""
        axis, size = x.axis, self._chunks.size(x.length)
        window, length = op.windows[axis - 2], node.shape[axis]
        past, delay = (window.span - 1) // window.stride, max(x.delay or 0, 0)
        dy = self._chunks.masked(x, -delay - past, size + past, 0)
        cropped = window._replace(
            before=past * window.stride, after=max(window.span - window.stride, 0)
        )
        windows = p.replaced(op.windows, axis - 2, cropped)
        sizes = p.replaced(op.size, axis - 2, size * window.stride)
        y = Flow(
            p.ConvolveTransposed(windows, op.groups, sizes)(self._xp, dy, w),
            axis,
            length,
            delay * window.stride + window.before,
        )
        delay = max(y.delay or 0, self._chunks.lag(length))
        return y._replace(chunk=self._chunks.aligned(y, delay), delay=delay)
