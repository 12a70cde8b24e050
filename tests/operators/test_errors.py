"""Bad input is refused, with a message that says what was expected."""

import numpy as np
import pytest

from netrt import Error
from netrt.operators.backward import Backward
from netrt.operators.registry import find_operator
from netrt.runtime import Workspace
from tests.operators.sample import define, fed, int32, int64, run


def ones(*shape):
    return np.ones(shape, np.float32)


def case(message, op_type, *inputs, **arguments):
    return pytest.param(message, op_type, inputs, arguments, id=f"{op_type}-{message}")


STATE, GATES, STEP = ones(1, 2, 3), ones(1, 2, 12), int32(0)
IMAGE, FILTERS = ones(1, 2, 3, 3), ones(4, 2, 2, 2)
ROWS = [ones(4, 2), ones(4, 2)]

CASES = [
    case("not negative", "LSTMUnit", STATE, STATE, GATES, int32(1, -1), STEP, outputs=2),
    case("2 lengths, got 3", "LSTMUnit", STATE, STATE, GATES, int32(1, 1, 1), STEP, outputs=2),
    case("integers as lengths", "LSTMUnit", STATE, STATE, GATES, ones(2), STEP, outputs=2),
    case("an input of lengths", "LSTMUnit", STATE, STATE, GATES, STEP, outputs=2),
    case("states", "LSTMUnit", ones(1, 1, 3), STATE, GATES, int32(1, 1), STEP, outputs=2),
    case(r"gates of shape \[1, 2, 9\]", "GRUUnit", STATE, GATES, int32(1, 1), STEP),
    case("not negative", "GRUUnit", STATE, ones(1, 2, 9), int64(-1, 1), STEP),
    case("shapes that broadcast", "Add", ones(2, 3), ones(2)),
    case("to match A's", "Add", ones(2, 3, 2), ones(2, 1, 2), broadcast=1),
    case("to match A's", "Mul", ones(1, 3), ones(2, 3), broadcast=1),
    case("to match A's", "Mul", ones(3), ones(1, 3), broadcast=1),
    case("broadcast=1 along with", "Sub", ones(2, 2), ones(2), axis=0),
    case("a letter of 'NCHW'", "Add", ones(2, 2), ones(2), broadcast=1, axis_str="X"),
    case("one type", "Add", ones(2), int32(1, 2)),
    case("memory limit", "Add", ones(10**6, 1), ones(10**6)),
    case("not zero", "Div", int32(1), int32(0)),
    case("either the argument", "Pow", ones(2)),
    case("without broadcast=1", "Pow", ones(2, 2), ones(2)),
    case("all inputs of shape", "Sum", ones(2, 3), ones(3)),
    case("all inputs of shape", "Max", ones(2, 3), ones(3)),
    case("pairs", "WeightedSum", ones(2), ones(1), ones(2)),
    case("one element as a weight", "WeightedSum", ones(2), ones(2)),
    case("one type", "WeightedSum", ones(2), ones(1), np.ones(2), ones(1)),
    case("expected floats", "Sigmoid", int32(1)),
    case("not negative", "LeakyReluGradient", ones(1), ones(1), alpha=-1.0),
    case("booleans", "And", int32(1), int32(1)),
    case("a condition of shape", "Where", np.array([True]), ones(2), ones(2)),
    case("did you mean 'DOUBLE'", "Cast", ones(1), to="duble"),
    case("strings", "Cast", ones(1), to="string"),
    case("3 features", "FC", ones(2, 4), ones(5, 3), ones(5)),
    case("matrices that multiply", "MatMul", ones(2, 3), ones(2, 3)),
    case("equal batch axes", "BatchMatMul", ones(2, 2, 2), ones(1, 2, 2)),
    case("holds the elements", "Reshape", ones(2, 3), outputs=2, shape=[4, -1]),
    case("holds the elements", "Reshape", ones(0, 3), outputs=2, shape=[4, 5]),
    case("at most one", "Reshape", ones(2, 3), outputs=2, shape=[-1, -1]),
    case("either the argument", "Reshape", ones(2), int64(2), outputs=2, shape=[2]),
    case("extent 1", "Squeeze", ones(2, 1), dims=[0]),
    case("an axis", "ExpandDims", ones(2), dims=[3]),
    case("permutation", "Transpose", ones(2, 2), axes=[0, 0]),
    case("differ only on axis 1", "Concat", ones(2, 1), ones(3, 1), outputs=2),
    case("add up to 3", "Split", ones(2, 3), outputs=2),
    case("add up to 3", "Split", ones(2, 3), outputs=2, split=[4, -1]),
    case("a range within 3", "Slice", ones(3), starts=[2], ends=[1]),
    case("as many starts as ends", "Slice", ones(3, 3), starts=[0, 0], ends=[1]),
    case("indices below 3", "Gather", ones(3), int32(3)),
    case("indices below 3", "Gather", ones(3), int32(-4)),
    case("within the gathered axis", "Gather", ones(2, 3), int32(-1), axis=1),
    case("indices below 4", "SparseToDense", int32(4), ones(1, 2), ones(4, 2)),
    case("not exceed", "ReversePackedSegs", ones(3, 1, 1), int32(4)),
    case("not negative", "SequenceMask", ones(1, 3), int32(-1), mode="sequence"),
    case("2 inputs", "SequenceMask", ones(1, 3), mode="window"),
    case("not exceed", "ReduceBackSum", ones(1, 3), int32(4)),
    case("an axis", "ReduceSum", ones(2), axes=[1]),
    case("gamma and beta", "LayerNorm", ones(2, 3), outputs=3, elementwise_affine=1),
    case("3 elements as the scale", "ElementwiseLinear", ones(2, 3), ones(1), ones(3)),
    case("a ratio", "Dropout", ones(2), outputs=2, ratio=1.0),
    case("the mask", "DropoutGrad", ones(2)),
    case("labels from 0", "SoftmaxWithLoss", ones(1, 3), int32(3), outputs=2),
    case("labels from 0", "LabelCrossEntropy", ones(1, 3), int64(-1)),
    case("2 labels", "SoftmaxWithLoss", ones(2, 3), int32(0), outputs=2),
    case("sum to 1", "SoftmaxWithLoss", ones(1, 3), ones(1, 3), outputs=2, label_prob=1),
    case("Y of shape", "SquaredL2Distance", ones(2, 3), ones(1, 3)),
    case("2 channels in 2 groups", "Conv", IMAGE, FILTERS, kernel=2, group=2),
    case("filters of size", "Conv", IMAGE, FILTERS, kernel=3),
    case("padded extent of 4", "Conv", IMAGE, FILTERS, kernel=2, dilation=3),
    case("strides of 1 or more", "Conv", IMAGE, FILTERS, kernel=2, stride=0),
    case("all of pad_t", "Conv", IMAGE, FILTERS, kernel=2, pad_t=1),
    case("no explicit padding", "Conv", IMAGE, FILTERS, kernel=2, pad=1, legacy_pad=2),
    case("do not fill", "GivenTensorFill", shape=[3], values=[1.0, 2.0]),
    case("fit int32", "GivenTensorIntFill", shape=[1], values=[2**31]),
    case("numbers to fill", "ConstantFill", value="one"),
    case("a list as the argument", "GaussianFill", shape=32),
    case("negative extents", "UniformFill", shape=[-2, -2]),
    case("memory limit", "GaussianFill", shape=[2**31, 2**31]),
    case("min <= max", "UniformFill", shape=[1], min=1.0, max=0.0),
    case("got both", "ConstantFill", ones(1), shape=[1]),
    case("one of the policies", "LearningRate", int64(0), base_lr=1.0, policy="sine"),
    case("positive stepsize", "LearningRate", int64(0), base_lr=1.0, policy="step"),
    case("not negative", "Iter", int64(-1)),
    case("of one size", "Adagrad", ones(2), ones(2), ones(1), ones(1), outputs=2),
    case("one type", "Adagrad", ones(2), np.ones(2), ones(2), ones(1), outputs=2),
    case("indices below 4", "SparseAdagrad", *ROWS, int32(-1), ones(1, 2), ones(1), outputs=2),
    case("for each of 1 indices", "SparseAdagrad", *ROWS, int32(0), ones(2, 2), ones(1), outputs=2),
    case("kernels of 1 or more", "MaxPool", IMAGE),
    case("padded extent of 4", "AveragePool", IMAGE, kernel=4),
    case("memory limit", "MaxPool", IMAGE, kernel=2, pad=2**30),
    case(
        r"gradient of shape \[1, 2, 2, 2\]", "MaxPoolGradient", IMAGE, FILTERS[:1], IMAGE, kernel=2
    ),
    case("adjs below the strides", "ConvTranspose", IMAGE, ones(2, 1, 2, 2), kernel=2, adj=1),
    case("pixels", "ConvTranspose", IMAGE, ones(2, 1, 2, 2), kernel=2, pad=2),
    case(r"a bias of shape \[2\]", "SpatialBN", IMAGE, ones(2), *[ones(3)] * 3, is_test=1),
    case("two sums", "SpatialBN", IMAGE, *[ones(2)] * 4, num_batches=2),
    case("odd and positive size", "LRN", IMAGE, size=2),
    case("add up to the rows", "LengthsSum", ones(4, 2), int32(1, 2)),
    case("add up to the rows", "LengthsSum", ones(4, 2), int64(*[2**62] * 4, 4)),
    case("not negative", "AddPadding", ones(4, 2), int32(5, -1)),
    case("include the padding", "RemovePadding", ones(4, 2), int32(3, 1)),
    case("do not exceed", "UnpackSegments", int32(3), ones(1, 2)),
    case("indices below 2", "UnsortedSegmentSum", ones(2), int32(0, 2), num_segments=2),
    case("indices below 4", "SparseLengthsSum", ones(4, 2), int32(4), int32(1)),
    case("all equal", "LengthsToShape", int32(1, 2)),
    case("labels from 0", "OneHot", int64(3), int64(3)),
    case("labels from 0", "SpatialSoftmaxWithLoss", ones(1, 2, 1, 1), int32(-2), outputs=2),
    case("elements on axis 1", "ArgMax", ones(2, 0)),
    case("a root below 1", "Broadcast", ones(1), root=-1),
    case("finite numbers", "NanCheck", np.float32([1, np.inf])),
    case(
        r"sub_policy_0_\*.*did you mean 'gamma'",
        "LearningRate",
        int64(1),
        base_lr=1.0,
        policy="composite",
        sub_policy_num_iters=[1],
        sub_policy_0_policy="exp",
        sub_policy_0_gama=0.5,
    ),
]


@pytest.mark.parametrize(("message", "op_type", "inputs", "arguments"), CASES)
def test_bad_input_is_refused(message, op_type, inputs, arguments):
    with pytest.raises(Error, match=f"^{op_type}.*{message}"):
        run(op_type, *inputs, **arguments)


@pytest.mark.parametrize(
    ("message", "op"),
    [
        ("from_type", define("Cast", 1, to=1)),
        ("broadcast=1", define("BatchMatMul", 2, broadcast=1)),
        ("statistics", define("LayerNorm", 1, 3)),
        ("overwrites 'x0'", define("WeightedSum", 2, ["x0"], grad_on_w=1)),
        (r"Reshape -> \['y0'\]: expected 2 outputs, got 1", define("Reshape", 1, shape=[-1])),
        ("expected 3 inputs, got 2", define("FC", 2)),
        ("a number as 'max_length'", define("PackSegments", 2, max_length="all")),
        ("statistics", define("LRN", 1, 2, size=1)),
    ],
)
def test_a_gradient_that_cannot_be_given_is_refused(message, op):
    with pytest.raises(Error, match=message):
        find_operator(op.type).gradient(Backward(op, [f"{y}_grad" for y in op.output]))


def test_a_refused_sparse_update_writes_nothing():
    op = define("SparseAdagrad", 5, ["x0", "x1"])
    workspace = fed(op, [*ROWS, int32(0, 0, 4), ones(3, 2), ones(1)])
    with pytest.raises(Error, match="indices below 4, got 4"):
        workspace.run(op)
    for name in op.output:
        np.testing.assert_array_equal(workspace.fetch(name), ones(4, 2))


COLUMN, MANY_ZEROS = ones(2**20, 1), np.zeros(2**20, np.int32)


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize(
    ("message", "op_type", "inputs", "arguments"),
    [
        case("memory limit", "FC", COLUMN, COLUMN, COLUMN),
        case("memory limit", "MatMul", COLUMN, COLUMN, trans_b=1),
        case("memory limit", "BatchMatMul", COLUMN[:, None, None], COLUMN[:, None], broadcast=1),
        case("memory limit", "Gather", COLUMN.T, MANY_ZEROS),
        case("memory limit", "BatchGather", COLUMN, MANY_ZEROS),
        case("memory limit", "MaxPool", IMAGE, kernel=2**20, pad=2**20),
        case("memory limit", "AveragePool", IMAGE[:0], kernel=2**24, pad=2**24),
        case("strides overflow", "ConstantFill", shape=[0, 2**62, 2**62]),
        case("at most 64 axes", "ConstantFill", shape=[1] * 65),
    ],
)
def test_an_impossible_result_is_refused_unallocated(message, op_type, inputs, arguments, jit):
    op, workspace = define(op_type, len(inputs), **arguments), Workspace(jit=jit)
    for name, value in zip(op.input, inputs, strict=True):
        workspace.feed(name, value)
    with pytest.raises(Error, match=message):
        workspace.run(op)
