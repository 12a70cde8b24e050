"""RNN, GRU and LSTM, as scans. The input's share of the gates is computed for all steps at once."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netrt.devices import Array
from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.ir import control
from netrt.ir import primitives as p
from netrt.onnx.reading.operators.linear import product
from netrt.onnx.reading.operators.shapes import is_all, pieces
from netrt.onnx.reading.table import RULES, Operation, Value, choice, rule

Activation = Callable[[Array], Array]
Project = Callable[[Array, int], Array]  # rows times the weight of one direction
# From the input's share of the gates and the states to the next states, the output first.
Cell = Callable[[Array, list[Array]], list[Array]]

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {
    name.lower(): name
    for name in (
        *("Relu", "Tanh", "Sigmoid", "LeakyRelu", "ThresholdedRelu"),
        *("HardSigmoid", "Elu", "Softsign", "Softplus"),
    )
}


def _affine(op: Operation, x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


def _scaled_tanh(op: Operation, x: Array, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * op.xp.tanh(beta * x)


class Layer(NamedTuple):
    """The attributes that all three have."""

    hidden_size: int = 0
    direction: str = "forward"
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    layout: int = 0

    @property
    def reversals(self) -> list[bool]:
        return choice(_DIRECTIONS, self.direction, "the direction")

    def functions(self, op: Operation, *defaults: str) -> Iterator[list[Activation]]:
        """Those of each direction. Each takes the next alpha and beta, if it has use for one."""
        known = {key: RULES[name].function for key, name in _ACTIVATIONS.items()}
        known |= {"affine": _affine, "scaledtanh": _scaled_tanh}
        numbers = {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)}
        names = iter(self.activations or defaults * len(self.reversals))
        for _ in self.reversals:
            functions: list[Activation] = []
            for name in (next(names, "") for _ in defaults):
                function = choice(known, name.lower(), "an activation")
                wanted = [key for key in numbers if key in inspect.signature(function).parameters]
                given = {key: x for key in wanted if (x := next(numbers[key], None)) is not None}
                functions.append(functools.partial(function, op, **given))
            yield functions

    def clipped(self, op: Operation, x: Array) -> Array:
        return x if self.clip is None else op.xp.minimum(op.xp.maximum(x, -self.clip), self.clip)

    def run(
        self,
        op: Operation,
        x: Array,
        lengths: Value,
        initial: Sequence[Array | None],
        width: int,
        project: Project,
        cells: Sequence[Cell],
    ) -> list[Array]:
        xp = op.xp
        if self.layout:
            x, *initial = (None if y is None else y.transpose((1, 0, 2)) for y in (x, *initial))  # type: ignore[assignment]
        steps, batch, _ = x.shape
        shape = (len(cells), batch, width)
        firsts = [xp.full(shape, 0, x.dtype) if y is None else y for y in initial]
        if any(y.shape != shape for y in firsts):
            raise Error(f"expected initial states of shape {list(shape)}")
        limits = None if lengths is None or is_all(lengths, steps) else op.array(lengths)[:, None]
        if limits is not None:
            xp.require((limits >= 0) & (limits <= steps), f"a length of {op.node} is out of range")
        runs = [
            _scan(op, cell, project(x, side), [y[side] for y in firsts], limits, reverse)
            for side, (cell, reverse) in enumerate(zip(cells, self.reversals, strict=True))
        ]
        outputs, *finals = (xp.concatenate([y[None] for y in ys]) for ys in zip(*runs, strict=True))
        if self.layout:
            return [outputs.transpose((2, 1, 0, 3)), *(y.transpose((1, 0, 2)) for y in finals)]
        return [outputs.transpose((1, 0, 2, 3)), *finals]


def _scan(
    op: Operation, cell: Cell, gates: Array, first: list[Array], limits: Array | None, reverse: bool
) -> list[Array]:
    """The outputs of all steps, and the last states. Beyond a row's length the outputs are zero."""
    xp, steps = op.xp, gates.shape[0]

    def step(t: Array, states: list[Array], rows: list[Array]) -> Step:
        new = cell(rows[0], states)
        if limits is None:
            return Step(new, new[:1])
        kept = [xp.where(t < limits, y, old) for y, old in zip(new, states, strict=True)]
        return Step(kept, [xp.where(t < limits, new[0], 0)])

    if steps == 0:
        return [xp.full((0, *first[0].shape), 0, gates.dtype), *first]
    if p.is_one(steps):
        last, (output,), _ = step(xp.full((), 0, np.int32), first, [gates[0]])
        outputs = output[None]
    else:
        last, (outputs,), _ = control.scan(xp, step, steps, first, [gates], reverse)
    return [outputs, *(y if limits is None else xp.where(limits > 0, y, 0) for y in last)]


def _projection(op: Operation, w: Array, bias: Array | None) -> Project:
    def project(x: Array, side: int) -> Array:
        y = product(op.xp, x, w[side].T)
        return y if bias is None else y + bias[side]

    return project


def both_biases(bias: Array | None) -> Array | None:
    return None if bias is None else bias[:, : bias.shape[1] // 2] + bias[:, bias.shape[1] // 2 :]


@rule("RNN", widens=True, attributes=Layer._fields)
def rnn(
    op: Operation,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Value = None,
    initial_h: Array | None = None,
    **others: Any,
) -> list[Array]:
    layer = Layer(**others)

    def cell(side: int, f: Activation, gates: Array, states: list[Array]) -> list[Array]:
        return [f(layer.clipped(op, gates + states[0] @ r[side].T))]

    cells = [functools.partial(cell, i, f) for i, (f,) in enumerate(layer.functions(op, "Tanh"))]
    project = _projection(op, w, both_biases(bias))
    return layer.run(op, x, lengths, [initial_h], r.shape[-1], project, cells)


@rule("GRU", widens=True, attributes=Layer._fields)
def gru(
    op: Operation,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Value = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **others: Any,
) -> list[Array]:
    layer, width = Layer(**others), r.shape[-1]
    bias = op.xp.full((r.shape[0], 6 * width), 0, x.dtype) if bias is None else bias

    def cell(
        side: int, f: Activation, g: Activation, gates: Array, states: list[Array]
    ) -> list[Array]:
        (h,), weight, own_bias = states, r[side].T, bias[side, 3 * width :]
        used = (3 if linear_before_reset else 2) * width
        own = h @ weight[:, :used] + own_bias[:used]
        update, reset = (
            f(layer.clipped(op, gates[:, i : i + width] + own[:, i : i + width]))
            for i in (0, width)
        )
        if linear_before_reset:
            recalled = reset * own[:, 2 * width :]
        else:
            recalled = (reset * h) @ weight[:, used:] + own_bias[used:]
        new = g(layer.clipped(op, gates[:, 2 * width :] + recalled))
        return [(1 - update) * new + update * h]

    functions = enumerate(layer.functions(op, "Sigmoid", "Tanh"))
    cells = [functools.partial(cell, side, f, g) for side, (f, g) in functions]
    project = _projection(op, w, bias[:, : 3 * width])
    return layer.run(op, x, lengths, [initial_h], width, project, cells)


@rule("LSTM", widens=True, attributes=Layer._fields)
def lstm(
    op: Operation,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Value = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
    **others: Any,
) -> list[Array]:
    layer = Layer(**others)
    cells = lstm_cells(op, layer, _projection(op, r, None), peepholes, input_forget)
    project = _projection(op, w, both_biases(bias))
    return layer.run(op, x, lengths, [initial_h, initial_c], r.shape[-1], project, cells)


def lstm_cells(
    op: Operation, layer: Layer, recur: Project, peepholes: Array | None, is_coupled: int
) -> list[Cell]:
    def cell(
        side: int, functions: list[Activation], gates: Array, states: list[Array]
    ) -> list[Array]:
        (h, c), (f, g, squash) = states, functions
        width = h.shape[-1]
        *sums, candidate = pieces(op.xp, gates + recur(h, side), 1, [width] * 4)

        def gate(number: int, c: Array) -> Array:
            """They are in the order input, output, forget."""
            total = sums[number]
            if peepholes is not None:
                total = total + peepholes[side, number * width : (number + 1) * width] * c
            return f(layer.clipped(op, total))

        admit = gate(0, c)
        c = (1 - admit if is_coupled else gate(2, c)) * c + admit * g(layer.clipped(op, candidate))
        return [gate(1, c) * squash(c), c]

    functions = enumerate(layer.functions(op, "Sigmoid", "Tanh", "Tanh"))
    return [functools.partial(cell, *each) for each in functions]
