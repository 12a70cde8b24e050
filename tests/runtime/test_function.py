import tracemalloc

import numpy as np
import pytest

import netrt
from netrt import Error, core
from netrt.functions import tanh
from netrt.graph import rewrite
from netrt.runtime.function import NetFunction


@pytest.mark.parametrize("jit", ["never", "auto"])
def test_a_blob_is_dropped_after_its_last_reader(jit):
    net, blob = core.Net("chain"), "x"
    for _ in range(20):
        blob = net.Negative(blob)
    function, x = NetFunction(net.Proto(), [str(blob)], jit), np.ones(1 << 17)
    tracemalloc.start()
    try:
        [y] = function({"x": x})
        assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(y, x)


def test_a_gradient_in_another_function_does_not_repeat_the_forward_loop():
    net = core.Net("rnn")
    h, _ = netrt.scan(net, lambda x, h: tanh(x + h @ "u"), "x", 4)
    forward = rewrite.clone(net.Proto())
    du = str(net.AddGradientOperators({h: core.BlobReference("dh")})["u"])
    backward = rewrite.clone(forward, net.Proto().op[len(forward.op) :])
    random = np.random.default_rng(0)
    shapes = {"x": (5, 3, 4), "u": (4, 4), "dh": (5, 3, 4)}
    blobs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    kept = [name for name in rewrite.free_blobs(backward.op) if name not in blobs]

    saved = dict(zip(kept, NetFunction(forward, kept, "always")(blobs), strict=True))
    with netrt.profile() as profile:
        [gradient] = NetFunction(backward, [du], "always")(blobs | saved)
    kernels = [event.name for event in profile.events if event.kind == "kernel"]
    assert any("reversed" in name for name in kernels)
    assert not any("tanh" in name for name in kernels)
    [expected] = NetFunction(net.Proto(), [du], "never")(blobs)
    np.testing.assert_allclose(gradient, expected, 1e-4, 1e-5)


def test_each_call_draws_new_numbers_on_the_short_way_too():
    net = core.Net("noise")
    net.Add([net.UniformFill("x"), "offset"], "y")
    constants, blobs = {"offset": np.ones(3, np.float32)}, {"x": np.ones(3, np.float32)}
    compiled, interpreted = (
        NetFunction(net.Proto(), ["y"], x, None, constants) for x in ("all", "never")
    )
    draws = [compiled(blobs)[0], compiled.quickly(blobs)[0], compiled.quickly(blobs)[0]]
    assert len({draw.tobytes() for draw in draws}) == 3
    np.testing.assert_array_equal(draws, [interpreted(blobs)[0] for _ in draws])


def test_an_output_that_nothing_makes():
    net = core.Net("one")
    net.Relu("x", "result")
    with pytest.raises(Error, match="makes no blob 'results'"):
        NetFunction(net.Proto(), ["results"])({"x": np.ones(1)})
