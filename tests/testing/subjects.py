"""Small operators for the checks to judge, each right unless its `fault` says otherwise."""

import numpy as np

from netrt.operators import SparseGradient, gradient, no_gradient, operator


@operator("TestProduct")
def product(xp, x, w, *, fault: float = 0.0, gradient_fault: float = 0.0):
    return x * w + fault


@operator("TestProductGradient", outputs=2, ignores=("fault",))
def product_gradient(xp, x, w, dy, *, gradient_fault: float = 0.0):
    return dy * w, dy * x * (1 + gradient_fault)


@gradient("TestProduct")
def _(g):
    g.emit_like("TestProductGradient", [*g.x, g.dy()], [g.dx(0), g.dx(1)])


@operator("TestTimes")
def times(xp, x, *, by: float, gradient_by: float | None = None):
    return x * by


@gradient("TestTimes")
def _(g):
    g.emit("TestTimes", [g.dy()], [g.dx()], by=g.argument("gradient_by", g.argument("by")))


@operator("TestFork", outputs=2)
def fork(xp, x, *, second_gradient: float = 3.0):
    return x * 2, x * 3


@operator("TestForkGradient")
def fork_gradient(xp, first, second, *, second_gradient: float = 3.0):
    return first * 2 + second * second_gradient


@gradient("TestFork")
def _(g):
    g.emit_like("TestForkGradient", [g.dy(0), g.dy(1)], [g.dx()])


@operator("TestRows")
def rows(xp, table, indices, *, shift: int = 0):
    return xp.take(table, indices)


@operator("TestShift")
def shifted(xp, indices, *, shift: int):
    return indices + shift


@gradient("TestRows")
def _(g):
    g.emit("TestShift", [g.x[1]], ["shifted"], shift=g.argument("shift", 0))
    g.set_dx(0, SparseGradient("shifted", g.dy()))


@operator("TestNoise", outputs=2, random=True)
def noise(xp, x, *, context):
    factors = context.uniform(x.shape, x.dtype)
    return x * factors, factors


@gradient("TestNoise")
def _(g):
    g.emit("TestProduct", [g.dy(), g.y[1]], [g.dx()])


@operator("TestHalt", traceable=False)
def halt(xp, x):
    return x


no_gradient("TestHalt")


@operator("TestTwoFaced")
def two_faced(xp, x, *, fault: str):
    """x when it is interpreted, and something else when it is traced."""
    if isinstance(x, np.ndarray):
        return x
    faults = {
        "value": lambda: x + 1,
        "nan": lambda: xp.sqrt(-1 - x * x),
        "type": lambda: x.astype(np.float64),
        "shape": lambda: x[None],
    }
    return faults[fault]()


CALLS = []


@operator("TestFickle", traceable=False)
def fickle(xp, x, *, later: float):
    """x at its first call since CALLS was cleared, and x + later from then on."""
    CALLS.append(None)
    return x if len(CALLS) == 1 else x + later
