"""Operators that draw numbers. They are netrt's own, so they differ from any other runtime's."""

import math
import struct

import numpy as np

from netrt.devices import Array
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.table import Known, Operation, dtype_of, positions, rule

RANDOM = frozenset(
    [
        *("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"),
        *("Multinomial", "Bernoulli"),
    ]
)


def _uniform(op: Operation, shape: list[int], seed: float | None, draw: int = 0) -> Array:
    key = op.key.within(draw)
    if seed is not None:
        bits = struct.unpack("<Q", struct.pack("<d", seed))
        key = key._replace(seed=op.xp.constant(bits, np.uint64))
    return key.uniform(op.xp, shape, np.float32)


def _type(
    like: Array | None, shape: list[int] | None, dtype: int | None
) -> tuple[list[int], p.DType]:
    own = p.FLOAT32 if like is None else like.dtype
    dims = (shape or ()) if like is None else like.shape
    return [*dims], own if dtype is None else dtype_of(dtype)


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    op: Operation,
    like: Array | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    dims, kind = _type(like, shape, dtype)
    return (low + (high - low) * _uniform(op, dims, seed)).astype(kind)


@rule("RandomNormal", "RandomNormalLike")
def normal(
    op: Operation,
    like: Array | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    """By the Box-Muller transform."""
    xp, (dims, kind) = op.xp, _type(like, shape, dtype)
    radius = xp.sqrt(-2 * xp.log(1 - _uniform(op, dims, seed)))
    return (mean + scale * radius * p.cos(xp, math.tau * _uniform(op, dims, seed, 1))).astype(kind)


@rule("Bernoulli")
def bernoulli(
    op: Operation, x: Array, *, dtype: int | None = None, seed: float | None = None
) -> Array:
    dims, kind = _type(x, None, dtype)
    return (_uniform(op, dims, seed) < x).astype(kind)


@rule("Multinomial", widens=True)
def multinomial(
    op: Operation, logits: Array, *, sample_size: int = 1, dtype: int = 6, seed: float | None = None
) -> Array:
    """By the Gumbel-max trick."""
    xp, (batch, classes) = op.xp, logits.shape
    noise = _uniform(op, [batch, sample_size, classes], seed)
    scores = logits[:, None] - xp.log(-xp.log(noise))
    wins = scores == xp.max(scores, 2, keepdims=True)
    return xp.min(xp.where(wins, positions(xp, scores, 2), classes - 1), 2).astype(dtype_of(dtype))


@rule("Dropout")
def dropout(
    op: Operation, x: Array, ratio: object = None, training: Known | None = None, *, seed: int = 0
) -> list[Array]:
    if training is not None and training.item():
        raise Error("netrt runs ONNX files for inference, and this one is in training mode")
    return [x, op.xp.full(x.shape, 1, bool if op.node.version >= 10 else x.dtype)]
