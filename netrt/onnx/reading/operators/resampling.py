"""Resize, and sampling an image at computed places."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.operators.indexing import take_along
from netrt.onnx.reading.table import Ints, Known, Operation, along, axis_of, choice, rule

_MOST_TAPS = 256

Kernel = Callable[[Array], Array]  # a weight, from a distance


def _linear(xp: Arrays, distance: Array) -> Array:
    return xp.maximum(1 - xp.abs(distance), 0)


def _cubic(xp: Arrays, a: float, distance: Array) -> Array:
    """Keys, 1981."""
    x = xp.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return xp.where(x <= 1, near, xp.where(x < 2, far, 0))


class _Resizing(NamedTuple):
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def sources(self, xp: Arrays, old: int, new: int, scale: float | None, roi: Any) -> Array:
        """Where each place of the result is in the input. Without a scale, it is `new / old`."""
        x = xp.arange(new, np.float64)
        before, after = (xp.full((), dim, np.float64) for dim in (old, new))
        exact = after if scale is None else before * scale

        def unscaled(x: Array) -> Array:
            return x * before / after if scale is None else x / scale

        def between(start: float, end: float) -> Array:
            spread = start * (before - 1) + x * (end - start) * (before - 1) / (after - 1)
            return xp.where(after > 1, spread, (start + end) / 2 * (before - 1))

        modes: dict[str, Callable[[], Array]] = {
            "half_pixel": lambda: unscaled(x + 0.5) - 0.5,
            "half_pixel_symmetric": lambda: (
                before / 2 * (1 - after / exact) + unscaled(x + 0.5) - 0.5
            ),
            "pytorch_half_pixel": lambda: xp.where(after > 1, unscaled(x + 0.5) - 0.5, 0),
            "tf_half_pixel_for_nn": lambda: unscaled(x + 0.5),
            "asymmetric": lambda: unscaled(x),
            "align_corners": lambda: xp.where(after > 1, between(0, 1), 0),
            "tf_crop_and_resize": lambda: between(*roi),
        }
        return choice(modes, self.coordinate_transformation_mode, "the transformation")()

    def resized(self, xp: Arrays, x: Array, axis: int, sources: Array, scale: float) -> Array:
        last = x.shape[axis] - 1

        def entries(places: Array) -> Array:
            return take_along(xp, x, axis, xp.minimum(xp.maximum(places.astype(np.int64), 0), last))

        kernels: dict[str, tuple[int, Kernel | None]] = {
            "nearest": (0, None),
            "linear": (1, functools.partial(_linear, xp)),
            "cubic": (2, functools.partial(_cubic, xp, self.cubic_coeff_a)),
        }
        reach, kernel = choice(kernels, self.mode, "the mode")
        if kernel is None:
            sources = sources.astype(np.float32)  # a scale has no more digits
            roundings: dict[str, Callable[[], Array]] = {
                "round_prefer_floor": lambda: -xp.floor(0.5 - sources),
                "round_prefer_ceil": lambda: xp.floor(sources + 0.5),
                "floor": lambda: xp.floor(sources),
                "ceil": lambda: -xp.floor(-sources),
            }
            return entries(choice(roundings, self.nearest_mode, "nearest_mode")())
        stretch = min(scale, 1) if self.antialias else 1
        if (reach := math.ceil(reach / stretch)) > _MOST_TAPS:
            raise Error(f"its filter reaches over {_MOST_TAPS} entries")
        places = [xp.floor(sources) + offset for offset in range(1 - reach, reach + 1)]
        weights = [kernel((place - sources) * stretch) for place in places]
        if self.exclude_outside:
            pairs = zip(places, weights, strict=True)
            weights = [xp.where((at >= 0) & (at <= last), weight, 0) for at, weight in pairs]
        total = functools.reduce(operator.add, weights)
        terms = [
            entries(place) * along((weight / total).astype(x.dtype), axis, x.ndim)
            for place, weight in zip(places, weights, strict=True)
        ]
        return functools.reduce(operator.add, terms)

    def repeats(self, scale: float | None) -> bool:
        """Whether each entry is only repeated, which needs no indices and can stream."""
        rounding = self.coordinate_transformation_mode, self.nearest_mode[:5]
        is_plain = rounding in (("asymmetric", "floor"), ("half_pixel", "round"))
        return self.mode == "nearest" and is_plain and scale is not None and scale % 1 == 0


@rule("Resize", "Upsample", widens=True, attributes=_Resizing._fields)
def resize(
    op: Operation,
    x: Array,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Ints | None = None,
    *,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **others: Any,
) -> Array:
    xp, how, dtype = op.xp, _Resizing(**others), x.dtype
    if op.node.version < 11:
        scales, roi = np.asarray(scales if roi is None else roi), None
        how = how._replace(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    chosen = [axis_of(x, axis) for axis in axes or range(x.ndim)]
    olds = [x.shape[axis] for axis in chosen]
    factors, sizes = _targets(olds, scales, sizes, keep_aspect_ratio_policy)
    is_cropped = how.coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = np.reshape(roi, (2, -1)).T.tolist() if is_cropped else [None] * len(chosen)  # type: ignore[arg-type]
    x = x if how.mode == "nearest" or dtype.kind == "f" else x.astype(np.float32)
    outside = xp.full((), False, bool)
    for axis, old, new, scale, bound in zip(chosen, olds, sizes, factors, bounds, strict=True):
        if scale in (None, 1) and new == old and not is_cropped:
            continue
        if how.repeats(scale):
            outer, inner = x.shape[: axis + 1], x.shape[axis + 1 :]
            x = xp.broadcast_to(x.reshape((*outer, 1, *inner)), (*outer, int(scale or 1), *inner))
            x = x.reshape((*outer[:-1], new, *inner))
            continue
        if op.node.version < 11 and scale is not None and scale < 1:
            how = how._replace(nearest_mode="ceil")
        sources = how.sources(xp, old, new, scale, bound)
        x = how.resized(xp, x, axis, sources, scale or (new / old if how.antialias else 1))
        outside = outside | along((sources < 0) | (sources > old - 1), axis, x.ndim)
    if is_cropped:
        x = xp.where(outside, xp.full((), how.extrapolation_value, x.dtype), x)
    return x if x.dtype == dtype else p.round_(xp, x).astype(dtype)


def _targets(
    olds: Ints, scales: Known | None, sizes: Ints | None, policy: str
) -> tuple[list[float | None], Ints]:
    """The scale of each axis, unless it follows from the sizes, and its new size."""
    if not sizes:
        if scales is None or scales.size != len(olds) or not (scales > 0).all():
            raise Error("expected a positive scale for each axis, or sizes")
        factors: list[Any] = scales.ravel().tolist()
        pairs = zip(olds, factors, strict=True)
        return factors, [
            n * int(s) if s % 1 == 0 else int(np.float32(int(n) * s)) for n, s in pairs
        ]
    policies: dict[str, Any] = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (pick := choice(policies, policy, "the policy")) is None:
        return [None] * len(olds), sizes
    scale = pick(new / old for new, old in zip(sizes, olds, strict=True))
    return [scale] * len(olds), [int(scale * old + 0.5) for old in olds]


@rule("GridSample", widens=True)
def grid_sample(
    op: Operation,
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    xp, (batch, channels, *dims) = op.xp, x.shape
    choice(dict.fromkeys(["zeros", "border", "reflection"]), padding_mode, "padding_mode")
    reach = choice({"nearest": 0, "linear": 1, "cubic": 2}, mode.removeprefix("bi"), "the mode")

    def inside(place: Array, dim: int) -> Array:
        if padding_mode == "reflection":
            low, span = (0.0, dim - 1) if align_corners else (-0.5, dim)
            folded = (place - low) % max(2 * span, 1)
            place = xp.minimum(folded, 2 * span - folded) + low
        return xp.minimum(xp.maximum(place, 0), dim - 1)

    def taps(axis: int) -> list[tuple[Array, Array]]:
        """Along one axis, places and their weights."""
        unit, dim = grid[..., len(dims) - 1 - axis] + 1, dims[axis]
        source = unit / 2 * (dim - 1) if align_corners else (unit * dim - 1) / 2
        source = inside(source, dim) if padding_mode != "zeros" and reach < 2 else source
        if reach == 0:
            pairs = [(p.round_(xp, source), xp.full((), 1, grid.dtype))]
        else:
            kernel = (
                functools.partial(_linear, xp)
                if reach == 1
                else functools.partial(_cubic, xp, -0.75)
            )
            places = [xp.floor(source) + offset for offset in range(1 - reach, reach + 1)]
            pairs = [(place, kernel(place - source)) for place in places]
        if padding_mode == "zeros":
            pairs = [(at, xp.where((at >= 0) & (at < dim), weight, 0)) for at, weight in pairs]
        return [(inside(at, dim).astype(np.int64), weight) for at, weight in pairs]

    pixels = p.move_axis(x, 1, x.ndim - 1).reshape((batch * math.prod(dims), channels))
    terms = []
    for corner in itertools.product(*map(taps, range(len(dims)))):
        rows = along(xp.arange(batch, np.int64), 0, grid.ndim - 1)
        for (place, _), dim in zip(corner, dims, strict=True):
            rows = rows * dim + place
        weight = functools.reduce(operator.mul, (weight for _, weight in corner))[..., None]
        terms.append(xp.where(weight == 0, 0, take_along(xp, pixels, 0, rows) * weight))
    return p.move_axis(functools.reduce(operator.add, terms), x.ndim - 1, 1).astype(x.dtype)
