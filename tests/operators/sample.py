"""One use of an operator, and what it should give."""

import zlib
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np

from netrt.formats.arguments import make_argument
from netrt.graph.gradients import backward_pass
from netrt.operators.backward import Backward
from netrt.operators.registry import find_operator
from netrt.proto import OperatorDef
from netrt.runtime import Workspace
from netrt.testing import laws

# Which draw of a file's samples is being made. It decides what `normal` and `extent` give.
DRAW = ContextVar("DRAW", default=0)


@dataclass(frozen=True)
class Sample(laws.Case):
    """The blobs are x0, x1, ... and y0, y1, ... The reference shares no code with netrt."""

    wrt: tuple = ()
    through: tuple = (0,)

    def __str__(self):
        shapes = ["x".join(map(str, np.shape(x))) or "scalar" for x in self.inputs]
        return "-".join([self.op.type, *shapes, *(argument.name for argument in self.op.arg)])

    def but(self, **fields):
        return replace(self, **fields)

    def backward(self):
        """The result of the gradient rule, given `<output>_grad` for the outputs `through`."""
        given = [f"{y}_grad" if i in self.through else None for i, y in enumerate(self.op.output)]
        backward = Backward(self.op, given)
        find_operator(self.op.type).gradient(backward)
        return backward

    def operators(self):
        """Its own, and those of its gradient."""
        return [self.op, *(self.backward().emitted if self.wrt else ())]


@dataclass(frozen=True)
class NetSample(laws.Case):
    """For the operators that cannot stand alone: a small net, with its inputs by name."""

    title: str = ""

    def __str__(self):
        return self.title

    def operators(self):
        """Its own, and those of its gradient."""
        net = self.op.Proto()
        backward, _ = backward_pass(net.op, net.external_output if self.wrt else [])
        return [*net.op, *backward]


def define(op_type, inputs, outputs=1, **arguments):
    """An OperatorDef; `inputs` and `outputs` are counts or names."""
    return OperatorDef(
        type=op_type,
        input=[f"x{i}" for i in range(inputs)] if isinstance(inputs, int) else inputs,
        output=[f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs,
        arg=[make_argument(name, value) for name, value in arguments.items()],
    )


def sample(op_type, inputs, reference, *, outputs=1, wrt=None, **arguments):
    """By default every float input gets a gradient."""
    inputs = [np.asarray(x) for x in inputs]
    if wrt is None:
        wrt = [index for index, x in enumerate(inputs) if x.dtype.kind == "f"]
    return Sample(define(op_type, len(inputs), outputs, **arguments), inputs, reference, tuple(wrt))


def fed(op, inputs):
    workspace = Workspace()
    for name, value in zip(op.input, inputs, strict=True):
        workspace.feed(name, value)
    return workspace


def run(op_type, *inputs, outputs=1, **arguments):
    """The output, or the list of outputs, of one operator."""
    op = define(op_type, len(inputs), outputs, **arguments)
    workspace = fed(op, inputs)
    workspace.run(op)
    results = [workspace.fetch(name) for name in op.output]
    return results[0] if len(results) == 1 else results


def normal(*shape, seed=0):
    """Floats that depend only on the shape, the seed and the draw."""
    return _random(shape, seed).standard_normal(shape)


def extent(usual):
    """`usual` in the first draw. In others, it may be 1, or just over the width of a vector."""
    return int(_random(usual).choice([1, 2, 3, 5, 7, 9, 17])) if DRAW.get() else usual


def _random(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode(), DRAW.get()))


def normals(count, *shape):
    return [normal(*shape, seed=seed) for seed in range(count)]


def positive(*shape, seed=0):
    return np.asarray(0.5 + np.abs(normal(*shape, seed=(seed, "positive"))))


def int32(*values):
    return np.array(values, np.int32)


def int64(*values):
    return np.array(values, np.int64)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def softmax(rows):
    powers = np.exp(rows)
    return powers / powers.sum(-1, keepdims=True)
