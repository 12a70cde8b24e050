"""Corners in which old programs and files rely on what Caffe2 did."""

import zlib

import numpy as np
import pytest

from netrt import ModelHelper, Predictor, Workspace, core, optimizer, rnn_cell
from netrt.testing.gradient_checker import GradientChecker
from tests.operators.sample import define, fed, int32, normal, run


def quantized_nets():
    """A convolution, a sum, a pooling, a product and a softmax, with scales that round."""
    random, init, net = np.random.RandomState(0), core.Net("init"), core.Net("predict")

    def weights(name, scale, *shape):
        data, bias = random.bytes(int(np.prod(shape))), random.randint(-999, 999, shape[0])
        given = {"Y_scale": 2**-9, "Y_zero_point": 120}
        init.Int8GivenTensorFill([], name, shape=shape, values=data, **given)
        given = {"Y_scale": scale * 2**-9, "Y_zero_point": 0}
        init.Int8GivenIntTensorFill([], f"{name}_b", shape=shape[:1], values=bias.tolist(), **given)
        return name, f"{name}_b"

    def result(scale):
        return {"Y_scale": scale, "Y_zero_point": 100, "order": "NHWC"}

    x = net.Int8Quantize("x", "q", **result(0.03))
    y = net.Int8Conv([x, *weights("w", 0.03, 4, 3, 3, 4)], "c", kernel=3, pad=1, **result(0.021))
    y = net.Int8AveragePool(
        net.Int8Sum([x, y], "s", **result(0.037)), "p", kernel=3, **result(0.013)
    )
    y = net.Int8FC([y, *weights("v", 0.013, 10, 36)], "f", **result(0.017))
    net.Int8Dequantize(net.Int8Softmax(y, "m", Y_scale=2**-8, Y_zero_point=0), "y")
    return init.Proto(), net.Proto(), random.randn(50, 5, 5, 4).astype(np.float32)


@pytest.mark.parametrize("jit", ["never", "all"])
def test_a_quantized_model_gives_the_bytes_that_caffe2_did(tmp_path, jit):
    *nets, x = quantized_nets()
    for name, net in zip(["init_net.pb", "predict_net.pb"], nets, strict=True):
        (tmp_path / name).write_bytes(net.SerializeToString())
    y = Predictor.load(tmp_path, jit=jit).run({"x": x})["y"]
    assert zlib.crc32(y.tobytes()) == 0x6B703416


def test_the_stylizers_noise_repeats_and_stays():
    name, inputs = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess", (np.zeros((1, 9, 99, 4), "u1"),)
    first, second = (run(name, *inputs, np.zeros(3, "f"), noise_std=5.0).ravel() for _ in range(2))
    assert (first == second).all() and (first[491:] == first[:-491]).all()
    assert 4.5 < first.std() < 5.5


def test_resizing_divides_in_float32():
    x = np.arange(8, dtype="f").reshape(1, 1, 8, 1)
    assert run("ResizeNearest", x, np.float32([1 / 3, 1])).ravel().tolist() == [0, 3]


def test_legacy_padding_does_not_pad_a_transposed_convolution():
    x, w = normal(1, 1, 2, 2), normal(1, 1, 3, 3)
    plain = run("ConvTranspose", x, w, stride=2)
    np.testing.assert_array_equal(run("ConvTranspose", x, w, stride=2, legacy_pad=2), plain)


@pytest.mark.parametrize(
    ("name", "shape"), [("SparseAdagrad", (2, 1)), ("RowWiseSparseAdagrad", 2)]
)
def test_a_first_moment_may_be_integer_zeros(name, shape):
    op = define(name, 5, ["x0", "x1"], epsilon=0.0)
    inputs = (
        np.zeros((2, 1), "f"),
        np.zeros(shape, int),
        int32(1),
        np.float32([[0.5]]),
        np.float32([1]),
    )
    (workspace := fed(op, inputs)).run(op)
    assert [workspace.fetch(x).ravel().tolist() for x in op.output] == [[0, 1], [0, 0.25]]


def test_row_wise_adagrad_keeps_one_sum_for_each_row():
    model, workspace = ModelHelper("rows"), Workspace()
    table = model.create_param("table", [3, 2], ("ConstantFill", {}))
    rows = model.net.Gather([table, model.net.Const(int32(2), "index")], "rows")
    model.AddGradientOperators([model.net.SumElements(rows, "loss")])
    optimizer.build_adagrad(model, 0.5, rowWise=True)
    workspace.run(model.param_init_net), workspace.run(model.net)
    assert workspace.fetch("table_avg_squared_sum").tolist() == [0, 0, 1]


def test_a_state_that_is_an_output_is_its_whole_buffer():
    model, workspace = ModelHelper("states"), Workspace()
    y, _ = rnn_cell.BasicRNN(model, "x", None, None, 2, 3, "cell")
    (loop,) = (op for op in model.net.Proto().op if op.type == "RecurrentNetwork")
    state = next(x for x in loop.arg if x.name == "recurrent_states").strings[0].decode()
    loop.output.insert(len(loop.output) - 1, state)
    workspace.feed("x", normal(4, 1, 2).astype("f"))
    workspace.run(model.param_init_net), workspace.run(model.net)
    np.testing.assert_array_equal(workspace.fetch(state)[1:], workspace.fetch(y))


def test_a_python_operator_in_place_has_a_gradient():
    def forward(inputs, outputs):
        outputs[0].feed(np.exp(inputs[0].data))

    def backward(inputs, outputs):
        outputs[0].feed(inputs[0].data * inputs[2].data)

    net, workspace = core.Net("in_place"), Workspace()
    y = net.Python(forward, backward)(net.Copy("x", "y"), "y")
    gradients = net.AddGradientOperators([y])
    workspace.feed("x", x := normal(3))
    workspace.run(net)
    np.testing.assert_allclose(workspace.fetch(gradients["x"]), np.exp(x))


def test_the_gradient_of_an_integer_input_is_checked_in_whole_steps():
    op = core.CreateOperator(
        "Cast", "x", "y", to=core.DataType.FLOAT, from_type=core.DataType.INT32
    )
    passes, _, estimate = GradientChecker(0.05, 0.01).CheckSimple(op, [int32(3, -2)], 0, [0])
    assert passes and estimate.tolist() == [3, -2]
