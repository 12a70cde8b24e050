"""The two ends of a net for style transfer, which takes and gives a phone's BGRA pixels."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.operators.dtypes import converted, widened
from netrt.operators.nn.images import channels_first, channels_last, per_channel
from netrt.operators.registry import no_gradient, operator

_NAMES = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess", "BRGNCHWCToPackedInt8BGRAStylizerDeprocess"


@operator(_NAMES[0])
def preprocess(
    xp: Arrays, pixels: Array, mean: Array, *, noise_std: float = 10.0, noise_size: int = 491
) -> Array:
    """uint8 images [N, H, W, 4] as floats [N, 3, H, W], less each channel's mean, plus noise.

    The noise repeats after `noise_size` elements. It is the same in each run, so video is steady.
    """
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 4 or noise_size < 1:
        raise Error("expected uint8 images of [N, H, W, 4], and a positive noise_size")
    check_allocation([noise_size], np.float64)
    x = widened(channels_first(pixels[..., :3]).astype(mean.dtype))
    noise = xp.constant(noise_std * np.random.RandomState(0).randn(noise_size), x.dtype)
    noise = xp.take(noise, xp.arange(x.size, np.int64) % noise_size).reshape(x.shape)
    return converted(x - converted(per_channel("a mean", mean.reshape((-1,)), x), x) + noise, mean)


@operator(_NAMES[1])
def deprocess(xp: Arrays, x: Array, mean: Array) -> Array:
    """Floats [N, 3, H, W] plus each channel's mean, as opaque uint8 images [N, H, W, 4]."""
    if x.ndim != 4 or x.shape[1] != 3:
        raise Error(f"expected images of [N, 3, H, W], got {list(x.shape)}")
    x = channels_last(widened(x) + widened(per_channel("a mean", mean.reshape((-1,)), x)))
    colours = xp.where(x > 0, xp.minimum(x, 255), 0).astype(np.uint8)
    return xp.concatenate([colours, xp.full((*x.shape[:3], 1), 255, np.uint8)], 3)


no_gradient(*_NAMES)
