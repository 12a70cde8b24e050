"""Small ONNX files, from ONNX's own text format."""

import zlib

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tests.compiler.harness import assert_same
from tests.deploy.onnx.harness import session_of


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_proto(text, opset=18, **weights):
    """`text` is a graph without its name. A tuple as a weight is the shape of a random one."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text}")
    for name, x in weights.items():
        x = 0.4 * noise(*x, seed=zlib.crc32(name.encode())) if isinstance(x, tuple) else x
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return model


def write(folder, text, opset=18, **weights):
    onnx.save(model_proto(text, opset, **weights), path := folder / "model.onnx")
    return path


def reference(path, feeds):
    """ONNX Runtime's outputs."""
    session = session_of(path)
    names = [x.name for x in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_outputs(actual, expected):
    assert list(actual) == list(expected)
    for name, y in expected.items():
        assert_same(actual[name], y, name)


DETECTOR = (
    """(float[batch, 6] x, float[2, batch, 4] state, int64 rate)
    => (float[batch, 1] speech, float[?, ?, ?] next) {
        is_wide = Equal(rate, wide)
        features = If(is_wide) <
            then_branch = wide () => (a) { a = MatMul(x, w_wide) },
            else_branch = narrow () => (b) { c = MatMul(x, w_narrow) b = Relu(c) }>
        step = Unsqueeze(features, zero)
        h, c0 = Split<num_outputs = 2>(state)
        unused, h1, c1 = LSTM<hidden_size = 4>(step, w, r, bias, , h, c0)
        next = Concat<axis = 0>(h1, c1)
        last = Squeeze(h1, zero)
        logit = MatMul(last, head)
        speech = Sigmoid(logit)
    }""",
    {
        "wide": np.int64(16000),
        "zero": [0],
        "w_wide": (6, 5),
        "w_narrow": (6, 5),
        "w": (1, 16, 5),
        "r": (1, 16, 4),
        "bias": (1, 32),
        "head": (4, 1),
    },
)


def detector(folder):
    """Like a voice detector: a branch on the sample rate, and an LSTM whose state goes around."""
    return write(folder, DETECTOR[0], **DETECTOR[1])


def detector_feeds(batch=1, rate=16000):
    return {"x": noise(batch, 6), "state": noise(2, batch, 4), "rate": np.array(rate)}
