"""The samples of the operators, and the windows that stay ONNX's own operators."""

import collections
import dataclasses

import numpy as np
import pytest

from netrt import Error
from netrt.proto import NetDef
from netrt.runtime.calls import prepare
from tests.compiler.harness import examples, normal
from tests.deploy.onnx.harness import Exported, interpreted, model_of
from tests.operators.sample import define
from tests.operators.table import SAMPLES


def exportable_samples():
    """Of each operator the first. The rest are tried with NETRT_TEST_EFFORT."""
    seen = collections.Counter()
    for sample in SAMPLES:
        subject = dataclasses.replace(sample, wrt=())._subject()
        calls = [part for call in prepare(subject.net) for part in call.walk()]
        draws = any(call.record.random and not call.keywords.get("is_test") for call in calls)
        first = next(iter(subject.inputs.values()), None)
        no_steps = calls[0].record.loops and len(first) == 0
        left_out = calls[0].op.type in ("FillPadding", "CleanPadding")
        if all(call.record.traceable for call in calls) and not (draws or no_steps or left_out):
            seen[subject.title] += 1
            if seen[subject.title] <= examples(1):
                yield pytest.param(subject, id=str(sample))


@pytest.mark.parametrize("subject", list(exportable_samples()))
def test_a_sample_gives_netrt_s_results(subject):
    blobs = {
        name: x.astype(np.float32) if x.dtype == np.float64 else x
        for name, x in subject.inputs.items()
    }
    results = interpreted(model_of(subject.net, blobs, [], subject.outputs), {})
    outputs = [name for name, x in results.items() if isinstance(x, np.ndarray)]
    inputs = [name for name in blobs if name not in outputs]
    try:
        file = Exported(model_of(subject.net, blobs, inputs, outputs), blobs)
    except Error as error:
        if "a shape depends on computed values" in str(error):
            assert "Segment" in subject.title or subject.title == "SparseToDense"
            return
        assert "a shape depends on the values of the input" in str(error)
        floats = [name for name in inputs if blobs[name].dtype.kind == "f"]
        file = Exported(model_of(subject.net, blobs, floats, outputs), blobs)
    file.check()
    for sizes in ([1] * len(file.symbols), range(6, 99)):
        feeds = file.resized(**dict(zip(file.symbols, sizes, strict=False)))
        try:
            interpreted(file.model, feeds)
        except Error:  # the indices, say, no longer fit
            continue
        file.check(feeds)


def exported(op_type, x, *weights, outputs=1, **arguments):
    op = define(op_type, 1 + len(weights), outputs, **arguments)
    blobs = dict(zip(op.input, [x, *weights], strict=True))
    return Exported(model_of(NetDef(op=[op]), blobs, ["x0"], op.output), blobs)


@pytest.mark.parametrize(
    ("op_type", "weights", "arguments"),
    [
        ("Conv", [normal(6, 2, 3, 2), normal(6)], {"group": 2, "dilation": 2, "stride": 2}),
        ("Conv", [normal(5, 4, 3, 3)], {"legacy_pad": 2}),
        ("ConvTranspose", [normal(4, 3, 3, 3), normal(3)], {"stride": 2, "adj": 1, "pad": 1}),
        ("MaxPool", [], {"kernel": 3, "stride": 2, "legacy_pad": 3}),
        ("AveragePool", [], {"kernel": 2, "stride": 2}),
        ("AveragePool", [], {"kernel": 3, "pad": 1, "count_include_pad": 1}),
    ],
)
def test_a_window_is_one_operator_of_onnx(op_type, weights, arguments):
    file = exported(op_type, normal(1, 4, 8, 7), *weights, **arguments)
    assert file.operators == [op_type]
    file.check(file.resized(batch=3))


@pytest.mark.parametrize(
    ("op_type", "weights", "arguments"),
    [
        ("Conv", [normal(5, 4, 3, 3, dtype=np.float64)], {"pad": 1}),
        ("MaxPool", [], {"kernel": 2, "pad": 2}),
        ("AveragePool", [], {"kernel": 2, "dilation": 2}),
    ],
)
def test_a_window_that_onnx_runtime_has_no_kernel_for_is_composed(op_type, weights, arguments):
    x = normal(1, 4, 8, 7, dtype=weights[0].dtype if weights else np.float32)
    file = exported(op_type, x, *weights, **arguments)
    assert op_type not in file.operators
    file.check(file.resized(batch=3))


def test_top_k_ranks_ties_and_nan_as_netrt_does():
    x = np.array([[1, np.nan, 3, 3, np.inf, -np.inf], [0, 0, 0, 0, 0, 0]], np.float32)
    file = exported("TopK", x, outputs=3, k=4)
    assert "TopK" in file.operators and "Scan" not in file.operators
    file.check()


def test_bags_of_any_sizes():
    op = define("SparseLengthsSum", ["table", "ids", "lengths"])
    blobs = {"table": normal(9, 3), "ids": np.array([4, 1, 8]), "lengths": np.int32([1, 2])}
    file = Exported(model_of(NetDef(op=[op]), blobs, ["ids", "lengths"], op.output), blobs)
    for lengths in ([1], [0, 30, 0, 7, 1]):
        file.check({"ids": np.arange(sum(lengths)) % 9, "lengths": np.int32(lengths)})
