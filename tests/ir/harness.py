"""Tracing array code to a program, and checking a program's gradient."""

import numpy as np

from netrt.devices.device import HOST
from netrt.ir.autodiff import differentiate
from netrt.ir.interpreter import interpret
from netrt.ir.primitives import ArrayType
from netrt.ir.tracing.trace import trace_program


def program_of(function, *arrays):
    """`function(xp, *arrays)` for just these shapes. The inputs are called x0, x1, ..."""
    types = {f"x{i}": ArrayType(x.shape, x.dtype) for i, x in enumerate(arrays)}
    program = trace_program(function, types)
    program.verify()
    return program


def on_numpy(program, arrays):
    return [np.asarray(y) for y in interpret(program, HOST.arrays, arrays)]


def gradients(program, arrays, cotangents, run=on_numpy):
    """That of each float input, by name. `cotangents` has one for some outputs, by name."""
    values = dict(zip(program.inputs, arrays, strict=True))
    wrt = [name for name, x in values.items() if x.dtype.kind == "f"]
    forward, backward, saved, names = differentiate(program, wrt, list(cotangents))
    forward.verify()
    backward.verify()
    outputs = dict(zip(forward.outputs, run(forward, arrays), strict=True))
    known = values | {name: outputs[name] for name in saved}
    known |= {names[name]: g for name, g in cotangents.items()}
    found = run(backward, [known[name] for name in backward.inputs])
    zeros = {name: np.zeros_like(values[name]) for name in wrt}
    return zeros | dict(zip(backward.outputs, found, strict=True))


def assert_gradient_matches_differences(program, arrays, run=on_numpy, seed=0):
    """Along a random direction for each input, which should be float64."""
    random = np.random.default_rng(seed)
    outputs = dict(zip(program.outputs, on_numpy(program, arrays), strict=True))
    cotangents = {
        name: random.standard_normal(y.shape).astype(y.dtype)
        for name, y in outputs.items()
        if y.dtype.kind == "f"
    }

    def loss(index, x):
        results = on_numpy(program, [*arrays[:index], np.asarray(x), *arrays[index + 1 :]])
        named = dict(zip(program.outputs, results, strict=True))
        return sum((named[name] * g).sum() for name, g in cotangents.items())

    for name, gradient in gradients(program, arrays, cotangents, run).items():
        index = list(program.inputs).index(name)
        x, direction = arrays[index], random.standard_normal(arrays[index].shape)
        slope = (loss(index, x + 1e-6 * direction) - loss(index, x - 1e-6 * direction)) / 2e-6
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype), name
        np.testing.assert_allclose((gradient * direction).sum(), slope, 1e-5, 1e-6, err_msg=name)


def normal(*shape, dtype=np.float64, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)
