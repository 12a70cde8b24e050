"""The program that repeats a traced step over a sequence."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape, Step
from netrt.ir import control
from netrt.ir import primitives as p
from netrt.ir.program import Program
from netrt.ir.tracing.trace import NewInput, trace
from netrt.operators.dtypes import as_lengths
from netrt.operators.sequence.masks import FirstSteps, is_set
from netrt.torch.aten.table import Fill
from netrt.torch.lowering import StepLowering
from netrt.torch.sizes import Sizes, evaluated
from netrt.torch.tensors import numpy_type, working_type
from netrt.torch.trace import StepTrace

CONTROLS = ("lengths", "mask", "resets")
_STEPS = 3  # while tracing; the program takes any number


class Passage(NamedTuple):
    """How the sequence is passed through."""

    batch_first: bool
    go_backwards: bool
    controls: tuple[tuple[str, torch.dtype], ...]  # those of CONTROLS that are given
    stored_states: tuple[str, ...] = ()  # which come as `initial_<name>`: one row for all


class Noise(NamedTuple):
    """A sequence of random numbers that PyTorch draws before the loop."""

    fill: Fill
    dtype: torch.dtype


class LoopProgram(NamedTuple):
    """The program takes the sequences, the states, the controls, the operands and the noises."""

    program: Program
    noises: dict[str, Noise]


def build_loop(
    step: StepTrace, layout: Passage, sizes: Sizes, for_training: bool = False
) -> LoopProgram:
    """For any sizes at which the step takes the same path as at these."""
    builder = _Builder(step, layout, sizes, for_training)
    return LoopProgram(
        trace(builder.build, builder.varying, smallest=1, differentiable=True).program,
        builder.noises,
    )


class _Builder:
    def __init__(
        self, step: StepTrace, layout: Passage, examples: Sizes, for_training: bool
    ) -> None:
        self._step, self._layout, self._examples = step, layout, examples
        self._for_training = for_training
        self.noises: dict[str, Noise] = {}
        self._types: dict[str, tuple[Sequence[Any], torch.dtype]] = {}  # None stands for the steps
        for name, node in step.arguments.items():
            batch, *rest = shape = step.declared[name]
            if name in step.sequences:
                shape = (*((batch, None) if layout.batch_first else (None, batch)), *rest)
                leading = shape[:2]
            elif name in layout.stored_states:
                name, shape = f"initial_{name}", (1, *rest)
            self._types[name] = shape, node.meta["val"].dtype
        for name, dtype in layout.controls:
            self._types[name] = (batch,) if name == "lengths" else leading, dtype
        for name, node in step.operands.items():
            self._types[name] = step.operand_shapes[name], node.meta["val"].dtype
        self.varying = [
            (name, axis)
            for name, (shape, _) in self._types.items()
            for axis, size in enumerate(shape)
            if not isinstance(size, int)
        ]

    def build(self, xp: Any, new_input: NewInput) -> dict[str, Any]:
        step, layout = self._step, self._layout
        given, sizes = self._inputs(new_input)
        for name in (*step.sequences, "mask", "resets"):
            if name in given:
                given[name] = self._swapped(given[name])
        sequences = [given[name] for name in step.sequences]
        steps, rows = sequences[0].shape[:2]
        initial = [
            given[name] if name in given else _repeated(xp, given[f"initial_{name}"], rows)
            for name in step.states
        ]
        operands = {node: given[name] for name, node in step.operands.items()}

        def cell(arguments: Sequence[Array], draw: Any) -> list[Array]:
            arrays = dict(zip(step.arguments.values(), arguments, strict=True))
            return StepLowering(xp, sizes, draw).results(step, arrays | operands)

        noises = self._noises(xp, new_input, cell, [*(x[0] for x in sequences), *initial], steps)
        masks = _Masks(xp, given, steps, rows, layout.go_backwards)
        sequences, regular = masks.padded(sequences, initial, self._for_training)

        def one_step(t: Array, before: list[Array], current: list[Array]) -> Step:
            inputs, flags = current[: len(sequences)], current[len(sequences) + len(noises) :]
            drawn, flag = (
                iter(current[len(sequences) :]),
                dict(zip(masks.flags, flags, strict=True)),
            )
            before = _chosen(xp, flag.get("reset"), initial, before, otherwise=before)
            states = _chosen(xp, flag.get("valid"), before, regular or before)
            results = cell([*inputs, *states], lambda *_: next(drawn))
            outputs, after = results[: -len(before)], results[-len(before) :]
            after = _chosen(xp, flag.get("valid"), after, before)
            zeros = [xp.full((), 0, y.dtype) for y in outputs]
            return Step(after, _chosen(xp, flag.get("valid"), outputs, zeros) or after[:1])

        scanned = [*sequences, *noises, *masks.flags.values()]
        last, stacked, _ = control.scan(xp, one_step, steps, initial, scanned, layout.go_backwards)
        if len(step.results) == len(initial):
            stacked = [masks.after_the_end(stacked[0], last[0])]
        return dict(zip(step.output_names, [*map(self._swapped, stacked), *last], strict=True))

    def _inputs(self, new_input: NewInput) -> tuple[dict[str, Any], Sizes]:
        """Comparing their shapes with the step's, and asking its guards, makes those ours."""
        given: dict[str, Any] = {}
        sizes: dict[Any, Any] = {}
        for name, (shape, dtype) in self._types.items():
            example = [_STEPS if x is None else evaluated(x, self._examples) for x in shape]
            given[name] = new_input(name, _zeros(example, dtype))
            for size, actual in zip(shape, given[name].shape, strict=True):
                sizes.setdefault(size, actual)
        for name, (shape, _) in self._types.items():
            expected = tuple(sizes[x] if x is None else evaluated(x, sizes) for x in shape)
            assert given[name].shape == expected
        for guard in self._step.guards:
            evaluated(guard, sizes)
        return given, sizes

    def _noises(
        self, xp: Any, new_input: NewInput, cell: Any, arguments: list[Array], steps: int
    ) -> list[Array]:
        self.noises = {}
        shapes: list[Shape] = []

        def draw(fill: Fill, dtype: torch.dtype, shape: Shape) -> Array:
            self.noises[f"noise_{len(shapes)}"] = Noise(fill, dtype)
            shapes.append((steps, *shape))
            return xp.full(shape, 0, numpy_type(dtype))  # type: ignore[no-any-return]

        if self._step.is_random:
            xp.rehearse(lambda: cell(arguments, draw))
        noises: list[Any] = []
        for (name, noise), shape in zip(self.noises.items(), shapes, strict=True):
            noises.append(new_input(name, _zeros([*map(xp.example, shape)], noise.dtype)))
            assert noises[-1].shape == shape
        return [x[::-1] for x in noises] if self._layout.go_backwards else noises

    def _swapped(self, x: Array) -> Array:
        return p.move_axis(x, 0, 1) if self._layout.batch_first else x


class _Masks:
    """The `flags` are `[T, N]`: where a step is "valid", and where it starts with a "reset"."""

    def __init__(
        self, xp: Arrays, given: Mapping[str, Array], steps: int, rows: int, backwards: bool
    ) -> None:
        self._xp, self._backwards = xp, backwards
        self._t = xp.arange(steps, np.int32)[:, None]
        limits = [is_set(given["mask"])] if "mask" in given else []
        if "lengths" in given:
            limits.append(self._t < as_lengths(xp, given["lengths"], rows))
        self._valid = valid = (
            (limits[0] & limits[1] if limits[1:] else limits[0]) if limits else None
        )
        self.flags = {} if valid is None else {"valid": valid}
        if "resets" in given:
            resets = is_set(given["resets"])
            self.flags["reset"] = resets if valid is None else resets & valid

    def padded(
        self, sequences: list[Array], initial: list[Array], for_training: bool
    ) -> tuple[list[Array], list[Array] | None]:
        """The sequences as the steps see them, and the states that masked steps work on.

        A masked step's result gets a gradient of zero, but that would not survive a NaN or an
        infinity in the step. So in training it repeats a step that counts: its row's first.
        """
        xp, valid = self._xp, self._valid
        if valid is None:
            return sequences, None
        if not for_training:
            return [_where(xp, valid, x, xp.full((), 0, x.dtype)) for x in sequences], None
        first = FirstSteps.of(xp, valid, self._backwards)
        return [_where(xp, valid, x, first.inputs(x)) for x in sequences], [
            *map(first.states, initial)
        ]

    def after_the_end(self, states: Array, last: Array) -> Array:
        """Beyond a row's last valid step its final state repeats, whichever way it has run."""
        if self._valid is None or not self._backwards:
            return states
        ends = self._xp.max(self._xp.where(self._valid, self._t + 1, 0), 0)
        return _where(self._xp, self._t < ends, states, last)


def _where(xp: Arrays, flags: Array, x: Array, y: Array) -> Array:
    return xp.where(flags.reshape((*flags.shape, *[1] * (x.ndim - flags.ndim))), x, y)


def _chosen(
    xp: Arrays,
    flags: Array | None,
    these: list[Array],
    others: list[Array],
    otherwise: list[Array] | None = None,
) -> list[Array]:
    """Row by row. Without flags it is `these`, or else `otherwise`."""
    if flags is None:
        return otherwise or these
    return [_where(xp, flags, x, y) for x, y in zip(these, others, strict=True)]


def _repeated(xp: Arrays, row: Array, count: int) -> Array:
    return xp.broadcast_to(row, (count, *row.shape[1:]))


def _zeros(shape: Sequence[int], dtype: torch.dtype) -> Any:
    return np.broadcast_to(np.zeros((), numpy_type(working_type(dtype))), shape)
