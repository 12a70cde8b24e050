"""Operators that double their input, each of them wrong in one way."""

import numpy as np

from netrt.operators import gradient, operator

KEPT = {}


@operator("LawDouble")
def double(xp, x):
    return 2 * x


@operator("LawScratch", traceable=False)
def scratch(xp, x):
    """Clears its buffer by multiplying with zero."""
    KEPT["scratch"] = 0 * KEPT.get("scratch", x).astype(x.dtype)
    result = KEPT["scratch"] + 2 * x
    KEPT["scratch"] = x
    return result


@operator("LawStaleOutput", traceable=False)
def stale_output(xp, x, *, context):
    name = context.op.output[0]
    return 2 * x + (0 * context.blobs[name] if name in set(context.blobs) else 0)


@operator("LawWritesInput", traceable=False)
def writes_input(xp, x):
    result = 2 * x
    x[...] = 0
    return result


@operator("LawReusesOutput", traceable=False)
def reuses_output(xp, x):
    return np.multiply(2, x, out=KEPT.setdefault(x.dtype, np.empty_like(x)))


@operator("LawUntraceable")
def untraceable(xp, x):
    """Its record does not say that it needs a real array."""
    return 2 * x + 0 * float(x.sum())


@operator("LawAssumes")
def assumes(xp, x):
    """The tracer finds another shape than the real one."""
    return x[:1] if xp.assume(x > 100) else 2 * x


@gradient(
    "LawDouble",
    "LawScratch",
    "LawStaleOutput",
    "LawWritesInput",
    "LawReusesOutput",
    "LawUntraceable",
)
def _(g):
    g.emit("Scale", [g.dy()], [g.dx()], scale=2.0)


@operator("LawTracedGradient")
def traced_gradient(xp, x):
    return 2 * x


@gradient("LawTracedGradient")
def _(g):
    g.emit("TestTwoFaced", [g.dy()], [g.scratch("dy")], fault="value")
    g.emit("LawDouble", [g.scratch("dy")], [g.dx()])


@operator("LawOneName")
def one_name(xp, a, b):
    return a - b


@gradient("LawOneName")
def _(g):
    """Where both inputs are one blob, the second gradient overwrites the first."""
    for index, op_type in enumerate(["Copy", "Negative"]):
        g.emit(op_type, [g.dy()], [f"{g.x[index]}_grad"])
        g.set_dx(index, f"{g.x[index]}_grad")


def counted(xp, x):
    """Twice x, and how often it has run."""
    KEPT["count"] = KEPT.get("count", 0) + 1
    return 2 * x, np.int64(KEPT["count"])


operator("LawCounts", outputs=2, traceable=False)(counted)
operator("LawCountsOpenly", outputs=2, traceable=False, effectful=True)(counted)


def flipped(xp, x):
    return x[::-1]


def halting(xp, x):
    return 2 * x


operator("LawFlips")(flipped)
operator("LawFlipsOpenly", causal=False)(flipped)
operator("LawHalves")(halting)
operator("LawHalvesOpenly", stops_gradient=True)(halting)


@gradient("LawFlips", "LawFlipsOpenly")
def _(g):
    g.emit(g.op.type, [g.dy()], [g.dx()])


@gradient("LawHalves", "LawHalvesOpenly")
def _(g):
    g.emit("Copy", [g.dy()], [g.dx()])
