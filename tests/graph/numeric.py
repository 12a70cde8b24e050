"""Running nets, and comparing their gradients with finite differences in float64."""

import numpy as np

from netrt import core
from netrt.runtime import Workspace


def run(net, feeds):
    workspace = Workspace()
    for name, value in feeds.items():
        workspace.feed(name, value)
    workspace.run(net)
    return workspace


def fetch_gradient(workspace, gradient, like):
    """A gradient as a dense array: zero if there is none."""
    dense = np.zeros_like(like)
    if isinstance(gradient, core.GradientSlice):
        np.add.at(dense, workspace.fetch(gradient.indices), workspace.fetch(gradient.values))
    elif gradient is not None:
        dense = workspace.fetch(gradient)
        assert dense.shape == like.shape
    return dense


def check_gradients(net, losses, feeds, seed=0):
    """Differentiate a weighted sum of the losses, and check each float feed along a direction.

    Returns the workspace after the backward pass, and the gradient map.
    """
    rng = np.random.default_rng(seed)
    forward = net.Clone("forward")
    values = run(forward, feeds)
    weights = {loss: rng.normal(size=values.fetch(loss).shape) for loss in losses}
    seeds = {f"{loss}_weight": weight for loss, weight in weights.items()}
    gradients = net.AddGradientOperators({loss: f"{loss}_weight" for loss in losses})
    workspace = run(net, feeds | seeds)

    def objective(name, change):
        moved = run(forward, feeds | {name: feeds[name] + change})
        return sum((moved.fetch(loss) * weight).sum() for loss, weight in weights.items())

    for name, value in feeds.items():
        if value.dtype.kind == "f":
            direction = rng.normal(size=value.shape)
            step = 1e-6
            rise = objective(name, step * direction) - objective(name, -step * direction)
            slope = (fetch_gradient(workspace, gradients.get(name), value) * direction).sum()
            np.testing.assert_allclose(slope, rise / (2 * step), rtol=1e-5, atol=1e-6, err_msg=name)
    for name, weight in seeds.items():
        np.testing.assert_array_equal(workspace.fetch(name), weight)
    return workspace, gradients


def normal(*shape, seed):
    return np.random.default_rng(seed).normal(size=shape)
