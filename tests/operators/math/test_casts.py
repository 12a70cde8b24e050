import numpy as np
import pytest

from netrt import Workspace, core


@pytest.mark.parametrize("jit", ["never", "all"])
def test_gradients_pass_through_half_precision_in_each_blobs_type(jit):
    net = core.Net("mixed")
    half = net.FloatToHalf("x", "half")
    y = net.HalfToFloat(net.Mul([half, "w"], "product"), "y")
    gradients = net.AddGradientOperators({y: "dy"})

    workspace = Workspace(jit=jit)
    workspace.feed("x", np.float32([0.5, -3]))
    workspace.feed("w", np.float16([4, 0.25]))
    workspace.feed("dy", np.float32([2, -1]))
    workspace.run(net)
    for name, expected in {"x": np.float32([8, -0.25]), "w": np.float16([1, 3])}.items():
        np.testing.assert_array_equal(workspace.fetch(gradients[name]), expected, strict=True)
