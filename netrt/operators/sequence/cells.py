"""The element-wise part of an LSTM or GRU step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Operand
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_lengths, as_scalar, expect_kind
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import expect_shape

_Select = Callable[[Array, Operand], Array]


@dataclass(frozen=True)
class Padding:
    """From its length on, a row keeps its states, or has zeros with `drop_states`."""

    sequence_lengths: bool = True
    drop_states: bool = False

    def selector(self, xp: Arrays, state: Array, clock: Sequence[Array]) -> _Select:
        """`select(running, ended)` for the inputs `[lengths, timestep]`, or `[timestep]`."""
        if len(clock) != 1 + self.sequence_lengths:
            raise Error(
                f"expected {'an' if self.sequence_lengths else 'no'} input of lengths, "
                f"since sequence_lengths is {self.sequence_lengths:d}"
            )
        if not self.sequence_lengths:
            return lambda running, ended: running
        lengths, timestep = clock
        expect_kind("integers", timestep, what="the timestep")
        valid = as_scalar("the timestep", timestep) < as_lengths(xp, lengths, state.shape[-2])
        return lambda running, ended: xp.where(valid[:, None], running, ended)

    def kept(self, state: Array) -> Operand:
        return 0 if self.drop_states else state


def gate_blocks(gates: Array, count: int, state: Array, *alike: Array) -> list[Array]:
    """The `count` blocks of the gates' last axis, after checking the shapes of a step."""
    expect_kind("floats", gates, state, *alike)
    if state.ndim < 2:
        raise Error(f"expected a state of shape [1, N, D], got {list(state.shape)}")
    for other in alike:
        expect_shape("states and their gradients", other, state.shape)
    width = state.shape[-1]
    expect_shape("gates", gates, (*state.shape[:-1], count * width))
    return [gates[..., k * width : (k + 1) * width] for k in range(count)]


def lstm_gates(xp: Arrays, blocks: list[Array], forget_bias: float = 0.0) -> tuple[Array, ...]:
    i, f, o, candidate = blocks
    return xp.sigmoid(i), xp.sigmoid(f + forget_bias), xp.sigmoid(o), xp.tanh(candidate)


def lstm_step_gradient(
    xp: Arrays, gates: Sequence[Array], c_prev: Array, c: Array, dh: Array, dc: Array
) -> tuple[Array, list[Array]]:
    """The gradients of the previous cell and of each gate's input, from the activated gates."""
    i, f, o, candidate = gates
    squashed = xp.tanh(c)
    dc_total = dc + dh * o * (1 - squashed * squashed)
    return dc_total * f, [
        dc_total * candidate * i * (1 - i),
        dc_total * c_prev * f * (1 - f),
        dh * squashed * o * (1 - o),
        dc_total * i * (1 - candidate * candidate),
    ]


@operator("LSTMUnit", inputs=(4, 5), outputs=2, moves=(-1,))
def lstm_unit(
    xp: Arrays,
    h_prev: Array,
    c_prev: Array,
    gates: Array,
    *clock: Array,
    forget_bias: float = 0.0,
    padding: Padding,
) -> tuple[Array, Array]:
    """The next hidden and cell state, from the gates (input, forget, output, candidate).

    The last inputs are the rows' lengths, if `sequence_lengths`, and the timestep.
    """
    i, f, o, candidate = lstm_gates(xp, gate_blocks(gates, 4, c_prev, h_prev), forget_bias)
    select = padding.selector(xp, c_prev, clock)
    c = f * c_prev + i * candidate
    return select(o * xp.tanh(c), padding.kept(h_prev)), select(c, padding.kept(c_prev))


@gradient("LSTMUnit")
def _(g: Backward) -> None:
    inputs = [*g.x, *g.y, g.dy(0), g.dy(1)]
    g.emit_like("LSTMUnitGradient", inputs, [g.dx(0), g.dx(1), g.dx(2)])


@operator("LSTMUnitGradient", inputs=(8, 9), outputs=3, moves=(-5,))
def lstm_unit_gradient(
    xp: Arrays,
    h_prev: Array,
    c_prev: Array,
    gates: Array,
    *rest: Array,
    forget_bias: float = 0.0,
    padding: Padding,
) -> tuple[Array, Array, Array]:
    """The gradients of LSTMUnit's states and gates, from its inputs, its outputs, dH and dC."""
    *clock, _h, c, dh, dc = rest
    blocks = gate_blocks(gates, 4, c_prev, h_prev, c, dh, dc)
    activated = lstm_gates(xp, blocks, forget_bias)
    select = padding.selector(xp, c_prev, clock)
    dc_prev, dblocks = lstm_step_gradient(xp, activated, c_prev, c, dh, dc)
    return (
        select(xp.full(dh.shape, 0, dh.dtype), padding.kept(dh)),
        select(dc_prev, padding.kept(dc)),
        xp.concatenate([select(block, 0) for block in dblocks], gates.ndim - 1),
    )


@operator("GRUUnit", inputs=(3, 4), ignores=("forget_bias",), moves=(-1,))
def gru_unit(xp: Arrays, h_prev: Array, gates: Array, *clock: Array, padding: Padding) -> Array:
    """The next state, from the gates (reset, update, candidate). The reset is already applied.

    The last inputs are the rows' lengths, if `sequence_lengths`, and the timestep.
    """
    _reset, update, candidate = gate_blocks(gates, 3, h_prev)
    update, candidate = xp.sigmoid(update), xp.tanh(candidate)
    select = padding.selector(xp, h_prev, clock)
    return select(h_prev * update + candidate * (1 - update), padding.kept(h_prev))


@gradient("GRUUnit")
def _(g: Backward) -> None:
    inputs = [*g.x, g.y[0], g.dy()]
    g.emit_like("GRUUnitGradient", inputs, [g.dx(0), g.dx(1)])


@operator("GRUUnitGradient", inputs=(5, 6), outputs=2, ignores=("forget_bias",), moves=(-3,))
def gru_unit_gradient(
    xp: Arrays, h_prev: Array, gates: Array, *rest: Array, padding: Padding
) -> tuple[Array, Array]:
    """The gradients of GRUUnit's state and gates, from its inputs, its output and dH."""
    *clock, _h, dh = rest
    _reset, update, candidate = gate_blocks(gates, 3, h_prev, dh)
    update, candidate = xp.sigmoid(update), xp.tanh(candidate)
    select = padding.selector(xp, h_prev, clock)
    dblocks = [
        xp.full(dh.shape, 0, dh.dtype),
        select(dh * (h_prev - candidate) * update * (1 - update), 0),
        select(dh * (1 - update) * (1 - candidate * candidate), 0),
    ]
    return select(dh * update, padding.kept(dh)), xp.concatenate(dblocks, gates.ndim - 1)
