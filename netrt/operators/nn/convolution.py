"""Convolution and its transpose, in one to three dimensions."""

from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.windows import Sweeps, positions_in
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import expect_kind
from netrt.operators.nn.images import Window, per_channel, sum_per_channel
from netrt.operators.registry import gradient, operator

_NAMES = ("Conv", "Conv1D", "Conv2D", "Conv3D")
_FOR_CUDNN = ("algo", "cudnn_state", "enable_tensor_core", "float16_compute")
_FOR_GRADIENT = ("no_bias", "no_gradient_to_input")


def _operands(x: Array, w: Array, groups: int, window: Window) -> tuple[Array, Array, Sweeps]:
    """Images and filters with channels first, and how the filters move."""
    expect_kind("floats", x, w)
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        raise Error(f"expected X and W to both have 3, 4 or 5 axes, got {x.ndim} and {w.ndim}")
    x, w = window.to_channels_first(x), window.to_channels_first(w)
    filters, depth, *kernel = w.shape
    channels = filters if isinstance(window, TransposedWindow) else depth * groups
    if groups < 1 or filters % groups != 0 or x.shape[1] != channels:
        raise Error(
            f"expected X's {x.shape[1]} channels in {groups} groups to fit "
            f"{filters} filters of depth {depth}"
        )
    sweeps = window.sweeps(x.shape[2:], tuple(kernel))
    if (given := [sweep.kernel for sweep in sweeps]) != kernel:
        raise Error(f"expected filters of size {given}, got {kernel}")
    return x, w, sweeps


def _biased(y: Array, b: Array | None) -> Array:
    if b is not None:
        y += per_channel("a bias", b, y)  # y is new, so NumPy may reuse its memory
    return y


def convolution(
    xp: Arrays, x: Array, w: Array, b: Array | None = None, *, group: int = 1, window: Window
) -> Array:
    """The correlation of images X with filters W, plus a bias for each filter.

    X is [N, C, *extents] and W [M, C / group, *kernel]; with `order="NHWC"`, channels come last.
    """
    x, w, sweeps = _operands(x, w, group, window)
    return window.from_channels_first(_biased(xp.convolve(x, w, sweeps, group), b))


def convolution_gradient(
    xp: Arrays,
    x: Array,
    w: Array,
    dy: Array,
    *,
    group: int = 1,
    no_bias: bool = False,
    no_gradient_to_input: bool = False,
    window: Window,
) -> tuple[Array, ...]:
    """The gradients of Conv's W, of its bias unless `no_bias`, and of X."""
    x, w, sweeps = _operands(x, w, group, window)
    extents = x.shape[2:]
    dy = window.expect("a gradient", dy, (x.shape[0], w.shape[0], *positions_in(extents, sweeps)))
    gradients = [window.from_channels_first(xp.convolve_filter_gradient(x, dy, sweeps, group))]
    if not no_bias:
        gradients.append(sum_per_channel(xp, dy))
    if not no_gradient_to_input:
        dx = xp.convolve_image_gradient(dy, w, extents, sweeps, group)
        gradients.append(window.from_channels_first(dx))
    return tuple(gradients)


for _name in _NAMES:
    operator(_name, ignores=(*_FOR_CUDNN, *_FOR_GRADIENT))(convolution)
    operator(f"{_name}Gradient", outputs=(1, 3), ignores=_FOR_CUDNN)(convolution_gradient)


@dataclass(frozen=True)
class TransposedWindow(Window):
    """A stride maps several extents to one count of positions: `adj` picks among them."""

    adj: int | None = None
    adjs: Shape = ()
    adj_h: int | None = None
    adj_w: int | None = None

    def result_extents(self, positions: Shape, sweeps: Sweeps) -> Shape:
        adjs = self.measure("adj", "hw", (0,) * len(sweeps), least=0)
        if any(adj >= sweep.stride for adj, sweep in zip(adjs, sweeps, strict=True)):
            raise Error(f"expected adjs below the strides, got {list(adjs)}")
        extents = tuple(
            (count - 1) * sweep.stride + sweep.span + adj - sweep.before - sweep.after
            for count, sweep, adj in zip(positions, sweeps, adjs, strict=True)
        )
        if any(extent < 1 for extent in (*positions, *extents)):
            raise Error(f"expected pixels in X and in the result, which would be {list(extents)}")
        return extents

    def __post_init__(self) -> None:
        if self.legacy_pad > 1:
            raise Error(f"expected legacy_pad 0 or 1, got {self.legacy_pad}")


@operator("ConvTranspose", ignores=(*_FOR_CUDNN, *_FOR_GRADIENT))
def transposed_convolution(
    xp: Arrays,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    window: TransposedWindow,
) -> Array:
    """Conv's image gradient as a layer: X [N, M, *positions], W [M, C / group, *kernel]."""
    x, w, sweeps = _operands(x, w, group, window)
    y = xp.convolve_image_gradient(x, w, window.result_extents(x.shape[2:], sweeps), sweeps, group)
    return window.from_channels_first(_biased(y, b))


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
    window: TransposedWindow,
) -> tuple[Array, ...]:
    """The gradients of ConvTranspose's W, of its bias unless `no_bias`, and of X."""
    x, w, sweeps = _operands(x, w, group, window)
    extents = window.result_extents(x.shape[2:], sweeps)
    dy = window.expect("a gradient", dy, (x.shape[0], w.shape[1] * group, *extents))
    gradients = [window.from_channels_first(xp.convolve_filter_gradient(dy, x, sweeps, group))]
    if not no_bias:
        gradients.append(sum_per_channel(xp, dy))
    if not no_gradient_to_input:
        gradients.append(window.from_channels_first(xp.convolve(dy, w, sweeps, group)))
    return tuple(gradients)


@gradient(*_NAMES, "ConvTranspose")
def _(g: Backward) -> None:
    wanted = [*range(1, len(g.x)), *([] if g.argument("no_gradient_to_input") else [0])]
    no_bias = {"no_bias": len(g.x) == 2} if len(g.x) == 2 or g.argument("no_bias") else {}
    inputs = [g.x[0], g.x[1], g.dy()]
    g.emit_like(f"{g.op.type}Gradient", inputs, [g.dx(index) for index in wanted], **no_bias)
