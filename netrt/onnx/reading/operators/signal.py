"""Fourier transforms, and the mel filter bank."""

import math

import numpy as np

from netrt.devices import Array
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites.fourier import dft
from netrt.onnx.reading.table import Ints, Known, Operation, Value, axis_of, dtype_of, rule


def _transformed(op: Operation, x: Array, axis: int, inverse: bool, count: int) -> Array:
    """The last axis has the real part, and perhaps the imaginary one."""
    rows = p.move_axis(x, axis, x.ndim - 2)
    if rows.shape[-1] not in (1, 2):
        raise Error("expected a last axis of size 1 or 2")
    parts = dft(op.xp, rows[..., 0], rows[..., 1] if rows.shape[-1] == 2 else None, inverse, count)
    return p.move_axis(op.xp.concatenate([y[..., None] for y in parts], -1), x.ndim - 2, axis)


@rule("DFT", widens=True)
def discrete_fourier(
    op: Operation,
    x: Array,
    length: Ints | None = None,
    axis: Ints | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    xp, default = op.xp, 1 if op.node.version < 20 else -2
    along = axis_of(x, default if axis is None else int(np.ravel(axis)[0]))
    given, none = x.shape[along], (0,) * x.ndim
    is_half = bool(inverse and onesided)  # of the spectrum of a real signal
    size = int(length[0] if length else 2 * (given - 1) if is_half else given)
    kept = min(size // 2 + 1 if is_half else size, given)
    x = p.pad(xp, p.narrow(xp, x, along, 0, kept), none, p.replaced(none, along, size - kept))
    if not is_half:
        return _transformed(op, x, along, bool(inverse), size // 2 + 1 if onesided else size)
    # Each bin but the first and the middle one stands for its mirror image too.
    weights = np.where((np.arange(size) == 0) | (2 * np.arange(size) == size), 1, 2)
    doubled = x * xp.constant(weights.reshape(p.replaced([1] * x.ndim, along, size)), x.dtype)
    return _transformed(op, doubled, along, True, size)[..., :1]


@rule("STFT", widens=True)
def short_time_fourier(
    op: Operation,
    x: Array,
    step: Ints,
    window: Array | None = None,
    length: Ints | None = None,
    *,
    onesided: int = 1,
) -> Array:
    x = x[..., None] if x.ndim == 2 else x
    size = int(length[0] if length else x.shape[1] if window is None else window.size)
    frames = p.Unfold(1, size, int(step[0]), 1)(op.xp, x)
    frames = frames if window is None else frames * window[:, None]
    return _transformed(op, frames, 2, False, size // 2 + 1 if onesided else size)


@rule("MelWeightMatrix")
def mel_weights(op: Operation, *numbers: Known, output_datatype: int = 1) -> Value:
    bands, length, rate, lowest, highest = (x.item() for x in numbers)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (lowest, highest))
    mels = low + (high - low) / (bands + 2) * op.on_host(op.xp.arange(bands + 2, np.float64))
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, center, right = edges[:-2], edges[1:-1], edges[2:]
    bins = op.on_host(op.xp.arange(length // 2 + 1, np.float64))[:, None]
    slopes = np.where(
        bins < center, (bins - left) / (center - left), (right - bins) / (right - center)
    )
    return np.where(bins == center, 1, np.maximum(slopes, 0)).astype(dtype_of(output_datatype))
