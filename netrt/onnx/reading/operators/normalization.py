"""Layer, instance, batch and local response normalization."""

from netrt.devices import Array
from netrt.devices.windows import Window
from netrt.ir import primitives as p
from netrt.ir.composites.normalization import standardize
from netrt.onnx.reading.table import Operation, along, axis_of, dtype_of, rule


@rule("LayerNormalization")
def layer_norm(
    op: Operation,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Array]:
    axes = tuple(range(axis_of(x, axis), x.ndim))
    y, mean, std = standardize(op.xp, p.widened(x), axes, epsilon)
    y = y * scale if bias is None else y * scale + bias
    return [y.astype(x.dtype), *(each.astype(dtype_of(stash_type)) for each in (mean, 1 / std))]


@rule("InstanceNormalization", widens=True)
def instance_norm(
    op: Operation, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5
) -> Array:
    y = standardize(op.xp, x, tuple(range(2, x.ndim)), epsilon).y
    return y * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@rule("BatchNormalization", widens=True)
def batch_norm(
    op: Operation,
    x: Array,
    *parameters: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    images = x[:, None] if x.ndim == 1 else x
    scale, bias, mean, variance = (
        along(each, 1, images.ndim) if spatial else each for each in parameters
    )
    if not training_mode:
        factor = scale / op.xp.sqrt(variance + epsilon)
        y = images * factor.astype(x.dtype) + (bias - mean * factor).astype(x.dtype)
        return [y.reshape(x.shape)]
    axes = (0, *range(2, images.ndim))
    y, center, std = standardize(op.xp, images, axes, epsilon)
    pairs = (mean, center), (variance, std * std - epsilon)
    running = [(old * momentum + new * (1 - momentum)).reshape((old.size,)) for old, new in pairs]
    return [(y * scale + bias).astype(x.dtype).reshape(x.shape), *running]


@rule("LRN", widens=True)
def local_response_norm(
    op: Operation,
    x: Array,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Array:
    across = Window(size, before=(size - 1) // 2, after=size // 2)
    squares = p.SumPool((across, *[Window(1)] * (x.ndim - 2)))(op.xp, (x * x)[:, None])[:, 0]
    return x * op.xp.exp(-beta * op.xp.log(bias + alpha / size * squares))
