import contextlib
import random
from pathlib import Path

import numpy as np
import pytest

import netrt
from netrt.errors import Error
from netrt.ir import storage
from netrt.ir.dims import symbol
from netrt.ir.graph import fingerprint
from netrt.ir.primitives import FLOAT32, FLOAT64, ArrayType
from netrt.ir.tracing.trace import trace_program
from netrt.proto import program_pb2
from tests.ir import engines
from tests.ir.harness import normal, program_of
from tests.ir.regions import CASES
from tests.ir.samples import DTYPES, every_elementwise, every_structural

SAMPLES = [*CASES.values(), every_structural(FLOAT32)[1:]]
SAMPLES += [every_elementwise(dtype)[1:] for dtype in DTYPES]
FIXTURE = Path(__file__).parent.parent / "fixtures" / "safetensors_v2"


def strided():
    def function(xp, x):
        xp.require(x < 100, "expected small numbers")
        return [x[1::3] * xp.full((), x.shape[0], x.dtype)]

    return trace_program(function, {"x": ArrayType((symbol("n"),), FLOAT64)}, {"n": 8})


@pytest.mark.parametrize(("function", "arrays"), SAMPLES)
def test_every_primitive_comes_back(function, arrays):
    program = program_of(function, *arrays)
    read = storage.from_bytes(storage.to_bytes(program))
    assert (fingerprint(read.roots), read.inputs) == (fingerprint(program.roots), program.inputs)


@pytest.mark.parametrize("run", [engines.on_numpy, engines.compiled, engines.in_onnx_runtime])
def test_dims_guards_and_checks_come_back(run):
    program = storage.from_bytes(storage.to_bytes(original := strided()))
    assert str(program) == str(original)
    for x in (normal(n) for n in (2, 9, 10, 11)):
        np.testing.assert_allclose(run(program, [x])[0], x[1::3] * len(x))


def test_a_damaged_program_is_an_error_or_a_program():
    data, choices = (
        storage.to_bytes(program_of(CASES["cond_in_scan"][0], *CASES["cond_in_scan"][1])),
        random.Random(0),
    )
    read = 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[choices.randrange(len(data))] = choices.choice([0, 1, 2, 3, 127, 255])
        with contextlib.suppress(Error):
            storage.from_bytes(bytes(damaged))
            read += 1
    assert 0 < read < 200


def test_an_unknown_primitive_asks_for_a_newer_netrt():
    stored = program_pb2.Program.FromString(storage.to_bytes(strided()))
    stored.nodes[0].primitive = "teleport"
    with pytest.raises(Error, match="lacks the primitive 'teleport': it needs a newer"):
        storage.from_bytes(stored.SerializeToString())


def test_a_model_file_of_version_2_opens():
    results = netrt.Predictor.load(FIXTURE / "model.safetensors").run(
        dict(np.load(FIXTURE / "inputs.npz"))
    )
    for name, expected in np.load(FIXTURE / "expected.npz").items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-5, atol=1e-6)
