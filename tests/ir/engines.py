"""Everything that can run a program, as `run(program, arrays)`, and the checks that each passes."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pytest

from netrt.devices.device import HOST, Device, moved
from netrt.ir.decompose import decompose
from netrt.ir.interpreter import interpret
from netrt.runtime.specialization import compile_program
from tests.compiler.harness import assert_same, interpreted
from tests.ir.harness import gradients, on_numpy, program_of

_ROUNDING = {2: 2e-3, 4: 1e-5, 8: 1e-13}


def decomposed(program, arrays):
    return on_numpy(program.transformed(decompose), arrays)


def compiled(program, arrays, device=HOST):
    executable = compile_program(program, device)
    binding = executable.bind(program.bind(arrays))
    results = executable.instance().run(binding, [moved(x, device) for x in arrays])
    return [np.asarray(moved(y, HOST)) for y in results]


def on_gpu(program, arrays):
    return compiled(program, arrays, Device(0))


def on_cupy(program, arrays):
    with (gpu := Device(0)).current():
        results = interpret(program, gpu.arrays, [moved(x, gpu) for x in arrays])
    return [np.asarray(moved(y, HOST)) for y in results]


def in_onnx_runtime(program, arrays):
    pytest.importorskip("onnxruntime")
    import onnx

    from netrt.onnx.writing import write_program
    from tests.deploy.onnx.harness import Written

    outputs = {f"output {name}": node for name, node in program.outputs.items()}
    program = dataclasses.replace(program, outputs=outputs)
    with tempfile.TemporaryDirectory() as folder:
        write_program(program, path := Path(folder) / "program.onnx")
        onnx.checker.check_model(path, full_check=True)
        return [*Written(path).run(dict(zip(program.inputs, arrays, strict=True))).values()]


def check_each(run, ops, function, arrays):
    """Each element is right to its own rounding, however small it is beside the others."""
    program = program_of(function, *arrays)
    outputs = zip(ops, run(program, arrays), interpreted(function, *arrays), strict=True)
    for (op, got, wanted), node in zip(outputs, program.outputs.values(), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype) == node.type, op
        if wanted.dtype.kind != "f" or not op.is_elementwise:
            assert_same(got, wanted, repr(op))
        else:  # we flush subnormal numbers, and ONNX Runtime's sigmoid has an absolute error
            limits = np.finfo(got.dtype)
            tiny = float(limits.eps if run is in_onnx_runtime else limits.tiny)
            np.testing.assert_allclose(got, wanted, _ROUNDING[got.itemsize], tiny, err_msg=repr(op))


def check_program(run, program, arrays):
    """Its outputs, and the gradients of all of them."""
    expected = on_numpy(program, arrays)
    for got, wanted in zip(run(program, arrays), expected, strict=True):
        assert_same(got, wanted)
    named = zip(program.outputs, expected, strict=True)
    cotangents = {name: np.asarray(np.cos(y)) for name, y in named if y.dtype.kind == "f"}
    actual = gradients(program, arrays, cotangents, run)
    for name, wanted in gradients(program, arrays, cotangents).items():
        assert_same(actual[name], wanted, name)
