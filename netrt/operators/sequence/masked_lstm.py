"""MaskedLSTM: RETURNN's LSTM over a whole sequence, as array code on the general loop."""

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import expect_kind, of_one_type
from netrt.operators.registry import gradient, operator
from netrt.operators.sequence.cells import gate_blocks, lstm_gates, lstm_step_gradient
from netrt.operators.sequence.masks import is_set
from netrt.operators.shapes import expect_shape


def _checked(
    xp: Arrays, z: Array, w_re: Array, c0: Array, index: Array, y0: Array | None
) -> tuple[Array, Array]:
    """The mask as booleans `[T, N, 1]`, and the output before the first step."""
    if z.ndim != 3 or z.shape[2] % 4:
        raise Error(f"expected Z of shape [T, N, 4D], got {list(z.shape)}")
    steps, rows, width = *z.shape[:2], z.shape[2] // 4
    y0 = xp.full((rows, width), 0, z.dtype) if y0 is None else y0
    expect_kind("floats", *of_one_type(z, w_re, c0, y0))
    expect_shape("W_re", w_re, (width, 4 * width))
    expect_shape("c0", c0, (rows, width))
    expect_shape("y0", y0, (rows, width))
    expect_shape("index", index, (steps, rows))
    return is_set(index)[:, :, None], y0


@operator("MaskedLSTM", outputs=3, loops=True, mixed_floats=True)
def masked_lstm(
    xp: Arrays, z: Array, w_re: Array, c0: Array, index: Array, y0: Array | None = None
) -> tuple[Array, Array, Array]:
    """An LSTM whose gates at step t are `Z[t] + y @ W_re`: input, forget, output, candidate.

    Where `index` is zero, the cell is kept and the output is zero, for the next step too. Returns
    the outputs Y, `[T, N, D]`; H, `[T, N, 4D]`, which holds the three activated gates (zero where
    masked) and the cell, and has no gradient; and the last cell, `[N, D]`.
    """
    running, y0 = _checked(xp, z, w_re, c0, index, y0)
    if z.shape[0] == 0:
        return y0[None][:0], z, c0

    def step(t: Array, carried: list[Array], current: list[Array]) -> Step:
        (y, c), (z_t, on) = carried, current
        i, f, o, candidate = lstm_gates(xp, gate_blocks(z_t + y @ w_re, 4, c))
        c = xp.where(on, f * c + i * candidate, c)
        y, i, f, o = (xp.where(on, x, 0) for x in (o * xp.tanh(c), i, f, o))
        return Step([y, c], [xp.concatenate([i, f, o, c], 1)])

    (ys, cs), (h,), _ = xp.scan(step, z.shape[0], [y0, c0], [z, running])
    return ys[1:], h, cs[-1, ...]


@gradient("MaskedLSTM")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None or g.output_gradients[2] is not None:
        gradients = [g.dx(index) for index in range(len(g.x)) if index != 3]
        g.emit("MaskedLSTMGradient", [g.y[0], g.y[1], g.dy(0), g.dy(2), *g.x], gradients)


@operator("MaskedLSTMGradient", outputs=(3, 4), loops=True, mixed_floats=True)
def masked_lstm_gradient(
    xp: Arrays,
    y: Array,
    h: Array,
    dy: Array,
    dd: Array,
    z: Array,
    w_re: Array,
    c0: Array,
    index: Array,
    y0: Array | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The gradients of MaskedLSTM's Z, W_re, c0 and y0, from Y, H, dY, dd and its inputs."""
    running, y0 = _checked(xp, z, w_re, c0, index, y0)
    steps, (rows, width) = z.shape[0], c0.shape
    expect_shape("Y", y, (steps, rows, width))
    *activated, cells = gate_blocks(h, 4, y, dy)
    expect_shape("the last cell's gradient", dd, c0.shape)
    zeros = xp.full(c0.shape, 0, c0.dtype)
    if steps == 0:
        return z, xp.full(w_re.shape, 0, w_re.dtype), dd, zeros

    def before(first: Array, sequence: Array) -> Array:
        return xp.concatenate([first[None], sequence[:-1]])

    # H has the cell in place of the candidate, so that is computed again, for all steps at once.
    y_prev = xp.where(running, before(y0, y), 0).reshape((steps * rows, width))
    candidates = xp.tanh(z[..., 3 * width :] + (y_prev @ w_re[:, 3 * width :]).reshape(y.shape))

    def step(t: Array, carried: list[Array], current: list[Array]) -> Step:
        (dy_later, dc), (on, dy_t, c_prev, c, *gates) = carried, current
        dc_prev, blocks = lstm_step_gradient(xp, gates, c_prev, c, dy_t + dy_later, dc)
        dz_t = xp.concatenate([xp.where(on, block, 0) for block in blocks], 1)
        return Step([dz_t @ w_re.T, xp.where(on, dc_prev, dc)], [dz_t])

    sequences = [running, dy, before(c0, cells), cells, *activated, candidates]
    (dys, dcs), (dz,), _ = xp.scan(step, steps, [zeros, dd], sequences, reverse=True)
    return dz, y_prev.T @ dz.reshape((steps * rows, 4 * width)), dcs[0, ...], dys[0, ...]
