"""Convolution and its transpose, in one to three dimensions."""

from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.windows import Window, Windows, positions_in
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import expect_kind
from netrt.operators.nn.images import Geometry, per_channel, sum_per_channel
from netrt.operators.registry import gradient, operator

_NAMES = ("Conv", "Conv1D", "Conv2D", "Conv3D")
_FOR_CUDNN = ("algo", "cudnn_state", "enable_tensor_core", "float16_compute")
_FOR_GRADIENT = ("no_bias", "no_gradient_to_input")


def convolution_operands(
    x: Array, w: Array, groups: int, geometry: Geometry
) -> tuple[Array, Array, Windows]:
    """Images and filters with channels first, and how the filters move."""
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        raise Error(f"expected X and W to both have 3, 4 or 5 axes, got {x.ndim} and {w.ndim}")
    x, w = geometry.to_channels_first(x), geometry.to_channels_first(w)
    filters, depth, *kernel = w.shape
    channels = filters if isinstance(geometry, TransposedGeometry) else depth * groups
    if groups < 1 or filters % groups != 0 or x.shape[1] != channels:
        raise Error(
            f"expected X's {x.shape[1]} channels in {groups} groups to fit "
            f"{filters} filters of depth {depth}"
        )
    windows = geometry.windows(x.shape[2:], tuple(kernel))
    if (given := [window.kernel for window in windows]) != kernel:
        raise Error(f"expected filters of size {given}, got {kernel}")
    return x, w, windows


def _operands(x: Array, w: Array, groups: int, geometry: Geometry) -> tuple[Array, Array, Windows]:
    expect_kind("floats", x, w)
    return convolution_operands(x, w, groups, geometry)


def _biased(y: Array, b: Array | None) -> Array:
    if b is not None:
        y += per_channel("a bias", b, y)  # y is new, so NumPy may reuse its memory
    return y


def convolution(
    xp: Arrays, x: Array, w: Array, b: Array | None = None, *, group: int = 1, geometry: Geometry
) -> Array:
    """The correlation of images X with filters W, plus a bias for each filter.

    X is [N, C, *dims] and W [M, C / group, *kernel]; with `order="NHWC"`, channels come last.
    """
    x, w, windows = _operands(x, w, group, geometry)
    return geometry.from_channels_first(_biased(xp.convolve(x, w, windows, group), b))


def convolution_gradient(
    xp: Arrays,
    x: Array,
    w: Array,
    dy: Array,
    *,
    group: int = 1,
    no_bias: bool = False,
    no_gradient_to_input: bool = False,
    geometry: Geometry,
) -> tuple[Array, ...]:
    """The gradients of Conv's W, of its bias unless `no_bias`, and of X."""
    x, w, windows = _operands(x, w, group, geometry)
    dims = x.shape[2:]
    dy = geometry.expect("a gradient", dy, (x.shape[0], w.shape[0], *positions_in(dims, windows)))
    gradients = [geometry.from_channels_first(xp.convolve_filter_gradient(x, dy, windows, group))]
    if not no_bias:
        gradients.append(sum_per_channel(xp, dy))
    if not no_gradient_to_input:
        dx = xp.convolve_image_gradient(dy, w, dims, windows, group)
        gradients.append(geometry.from_channels_first(dx))
    return tuple(gradients)


for _name in _NAMES:
    operator(_name, ignores=(*_FOR_CUDNN, *_FOR_GRADIENT))(convolution)
    operator(f"{_name}Gradient", outputs=(1, 3), ignores=_FOR_CUDNN)(convolution_gradient)


@dataclass(frozen=True)
class TransposedGeometry(Geometry):
    """A stride maps several dims to one count of positions: `adj` picks among them.

    A `legacy_pad` of 1 or 2 means no padding.
    """

    adj: int | None = None
    adjs: Shape = ()
    adj_h: int | None = None
    adj_w: int | None = None

    def result_dims(self, positions: Shape, windows: Windows) -> Shape:
        adjs = self.measure("adj", "hw", (0,) * len(windows), least=0)
        if any(adj >= window.stride for adj, window in zip(adjs, windows, strict=True)):
            raise Error(f"expected adjs below the strides, got {list(adjs)}")
        dims = tuple(
            (count - 1) * window.stride + window.span + adj - window.before - window.after
            for count, window, adj in zip(positions, windows, adjs, strict=True)
        )
        if any(dim < 1 for dim in (*positions, *dims)):
            raise Error(f"expected pixels in X and in the result, which would be {list(dims)}")
        return dims

    def __post_init__(self) -> None:
        if self.legacy_pad > 2:
            raise Error(f"expected legacy_pad 0, 1 or 2, got {self.legacy_pad}")

    def _with_legacy_padding(self, window: Window, dim: int) -> Window:
        return window


@operator("ConvTranspose", ignores=(*_FOR_CUDNN, *_FOR_GRADIENT))
def transposed_convolution(
    xp: Arrays,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    geometry: TransposedGeometry,
) -> Array:
    """Conv's image gradient as a layer: X [N, M, *positions], W [M, C / group, *kernel]."""
    x, w, windows = _operands(x, w, group, geometry)
    y = xp.convolve_image_gradient(x, w, geometry.result_dims(x.shape[2:], windows), windows, group)
    return geometry.from_channels_first(_biased(y, b))


@operator("ConvTransposeGradient", outputs=(1, 3), ignores=_FOR_CUDNN)
def transposed_convolution_gradient(
    xp: Arrays,
    x: Array,
    w: Array,
    dy: Array,
    *,
    group: int = 1,
    no_bias: bool = False,
    no_gradient_to_input: bool = False,
    geometry: TransposedGeometry,
) -> tuple[Array, ...]:
    """The gradients of ConvTranspose's W, of its bias unless `no_bias`, and of X."""
    x, w, windows = _operands(x, w, group, geometry)
    dims = geometry.result_dims(x.shape[2:], windows)
    dy = geometry.expect("a gradient", dy, (x.shape[0], w.shape[1] * group, *dims))
    gradients = [geometry.from_channels_first(xp.convolve_filter_gradient(dy, x, windows, group))]
    if not no_bias:
        gradients.append(sum_per_channel(xp, dy))
    if not no_gradient_to_input:
        gradients.append(geometry.from_channels_first(xp.convolve(dy, w, windows, group)))
    return tuple(gradients)


@gradient(*_NAMES, "ConvTranspose")
def _(g: Backward) -> None:
    wanted = [*range(1, len(g.x)), *([] if g.argument("no_gradient_to_input") else [0])]
    no_bias = {"no_bias": len(g.x) == 2} if len(g.x) == 2 or g.argument("no_bias") else {}
    inputs = [g.x[0], g.x[1], g.dy()]
    g.emit_like(f"{g.op.type}Gradient", inputs, [g.dx(index) for index in wanted], **no_bias)
