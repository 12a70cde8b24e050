from functools import partial

import numpy as np

from tests.operators.sample import extent, int32, normal, sample
from tests.operators.samples.nn.images import in_layout


def padded(x, mode):
    options = {"constant_values": 0.5} if mode == "constant" else {}
    return np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 2)], mode, **options)[:, :, :-1]


def resized(x, *_):
    return x.repeat(3, 2)[:, :, :, : x.shape[3] // 2 * 2 : 2]


def encoded(positions):
    angles = positions[:, :1, None] / 50 ** (np.arange(5) / 5) + np.arange(5) % 2 * np.pi / 2
    return 2 * np.sin(angles).repeat(positions.shape[1], 1)


def unpacked(pixels, mean):
    return pixels[..., :3].transpose(0, 3, 1, 2) - mean[:, None, None]


def packed(x, mean):
    colours = (x + mean[:, None, None]).clip(0, 255).transpose(0, 2, 3, 1)
    return np.insert(colours, 3, 255, axis=3).astype(np.uint8)


def samples():
    x = normal(2, 6, 3, extent(3) + 2)
    for order in "NCHW", "NHWC":
        image = partial(in_layout, order)
        for mode in "constant", "reflect", "edge":
            margins = {"pad_t": 2, "pad_l": 1, "pad_b": -1, "pad_r": 2, "value": 0.5}
            yield image("PadImage", [x], partial(padded, mode=mode), mode=mode, **margins)
        yield image("ResizeNearest", [x], resized, height_scale=3.0, width_scale=0.5)
        yield image("ChannelShuffle", [x], lambda x: x[:, [0, 3, 1, 4, 2, 5]], group=2)
        for options in {"is_learnable": 1}, {"wrt": [0]}:
            inputs = [x, normal(6), normal(6, seed=1)]
            yield image(
                "AffineChannel",
                inputs,
                lambda x, a, b: (x.T * a[:, None] + b[:, None]).T,
                **options,
            )
    rows = normal(3, extent(4) + 1, 2)
    yield sample("Normalize", [rows], lambda x: x / np.linalg.norm(x, 2, 1, True), axis=1)
    yield sample("NormalizeL1", [rows], lambda x: x / np.linalg.norm(x, 1, 2, True), wrt=())
    options = {"embedding_size": 5, "alpha": 50.0, "amplitude": 2.0}
    yield sample("SinusoidPositionEncoding", [int32([0, 0], [3, 1])], encoded, **options).but(
        result_type=np.float32
    )
    for each in normal(0, 2), normal(1):
        yield sample("IsEmpty", [each], lambda x: np.array(not x.size), wrt=())
    pixels, mean = np.arange(0, 240, 10, np.uint8).reshape(1, 2, 3, 4), np.array([1.0, 20, 30])
    names = (
        "PackedInt8BGRANHWCToNCHWCStylizerPreprocess",
        "BRGNCHWCToPackedInt8BGRAStylizerDeprocess",
    )
    yield sample(names[0], [pixels, mean], unpacked, noise_std=0.0, wrt=())
    yield sample(names[1], [1.25 * unpacked(pixels, mean), mean], packed, wrt=())
