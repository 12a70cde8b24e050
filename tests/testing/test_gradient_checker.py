import numpy as np
import pytest

from netrt import Error, core, workspace
from netrt.core import CreateOperator
from netrt.runtime import Workspace
from netrt.testing.gradient_checker import GradientChecker, NetGradientChecker
from tests.testing import subjects  # noqa: F401

X = np.float32([[1, -2, 3], [0.5, 4, -1]])
W = np.float32([[2, 1, -1], [3, 0.25, 2]])
INDICES = np.int32([1, 1, 0])
VALUES = {"x": X, "w": W}

simple = GradientChecker(stepsize=0.05, threshold=0.005).CheckSimple


@pytest.fixture(autouse=True)
def empty_workspace():
    with workspace.WorkspaceGuard(Workspace()):
        yield


def chain(**faults):
    net = core.Net("chain")
    return net, net.TestTimes(net.TestProduct(["x", "w"], "xw", **faults), "y", by=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_loss_is_half_the_sum_of_squares(dtype):
    op = CreateOperator("TestProduct", ["x", "w"], "y")
    passes, gradient, estimate = simple(op, [X.astype(dtype), W.astype(dtype)], 0, [0])
    assert passes is True
    np.testing.assert_allclose(gradient, X * W * W)
    np.testing.assert_allclose(estimate, X * W * W, rtol=1e-5)


@pytest.mark.parametrize("output", ["y", "x"])
@pytest.mark.parametrize(("gradient_by", "right"), [(2, True), (2.05, False), (np.nan, False)])
def test_verdict_in_place_or_not(output, gradient_by, right):
    op = CreateOperator("TestTimes", "x", output, by=2, gradient_by=gradient_by)
    assert simple(op, [X], 0, [0])[0] is right


@pytest.mark.parametrize(("outputs", "right"), [([0], True), ([1], False), ([0, 1], False)])
def test_only_the_chosen_outputs_count(outputs, right):
    op = CreateOperator("TestFork", "x", ["a", "b"], second_gradient=4)
    assert simple(op, [X], 0, outputs)[0] is right


def test_one_blob_as_two_inputs():
    passes, gradient, _ = simple(CreateOperator("TestProduct", ["x", "x"], "y"), [X, X], 0, [0])
    assert passes
    np.testing.assert_allclose(gradient, 2 * X**3)


def test_sparse_gradients_sum_repeated_rows():
    def run(shift):
        op = CreateOperator("TestRows", ["table", "indices"], "y", shift=shift)
        return simple(op, [X, INDICES], 0, [0])

    passes, gradient, _ = run(0)
    assert passes
    np.testing.assert_array_equal(gradient, X * [[1], [2]])
    assert not run(-1)[0]
    with pytest.raises(AssertionError, match="indices of 2 rows, got 2"):
        run(1)


def test_a_random_operator_draws_the_same_numbers_in_every_run():
    assert simple(CreateOperator("TestNoise", "x", ["y", "factors"]), [X], 0, [0])[0]


@pytest.mark.parametrize(("by", "right"), [(2, True), (3, False)])
def test_grad_ops_replace_the_rule(by, right):
    op = CreateOperator("TestTimes", "x", "y", by=2, gradient_by=100)
    grad_ops = [CreateOperator("TestTimes", "y_grad", "x_grad", by=by)]
    assert simple(op, [X], 0, [0], grad_ops)[0] is right


def test_a_missing_gradient_fails():
    with pytest.raises(AssertionError, match="no gradient reaches 'x'"):
        simple(CreateOperator("TestHalt", "x", "y"), [X], 0, [0])


def test_a_step_lost_to_rounding_is_an_error():
    with pytest.raises(Error, match="does not move 'x'"):
        simple(CreateOperator("TestTimes", "x", "y", by=2), [X * 1e9], 0, [0])


def test_net_check_gives_its_errors():
    net, y = chain()
    mean, largest = NetGradientChecker.Check(net, [y], VALUES, "w", step_size=0.01)
    assert 0 <= mean <= largest < 1e-3


def test_net_check_fails_on_a_wrong_gradient():
    net, y = chain(gradient_fault=0.2)
    NetGradientChecker.Check(net, [y], VALUES, "x")
    with pytest.raises(AssertionError, match=r"gradient of 'w' .* at \[1, 1\].*\nxw = TestProduct"):
        NetGradientChecker.Check(net, [y], VALUES, "w")
    with pytest.raises(AssertionError, match="gradient of 'w'"):
        NetGradientChecker.CheckList(net, [y], VALUES, ["x", "w"], print_net=False)


def test_net_check_with_an_output_that_the_net_reads_again():
    net, y = chain()
    assert len(NetGradientChecker.CheckList(net, [y, "xw"], VALUES, ["x", "w"], 0.01, 1e-3)) == 2


def test_net_check_reads_the_current_workspace_and_changes_nothing():
    net, y = chain()
    before = net.Proto().SerializeToString()
    workspace.FeedBlob("w", W)
    NetGradientChecker.CheckList(net, [y], {"x": X}, ["x", "w"])
    assert (workspace.Blobs(), workspace.Nets()) == (["w"], [])
    assert net.Proto().SerializeToString() == before
    np.testing.assert_array_equal(workspace.FetchBlob("w"), W)


def compare(**faults):
    nets, outputs = zip(chain(), chain(), chain(**faults), strict=True)
    NetGradientChecker.CompareNets(nets, [[y] for y in outputs], [0], ["x", "w"], VALUES)


def test_equal_nets_compare_equal():
    compare()


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"fault": 1e-4}, r"net 2 against net 0, output 0 \('y'\)"),
        ({"fault": np.nan}, "got nan"),
        ({"gradient_fault": 1e-4}, "net 2 against net 0, the gradient of 'w'"),
    ],
)
def test_unequal_nets_fail(faults, words):
    with pytest.raises(AssertionError, match=words):
        compare(**faults)


def test_a_net_without_the_gradient_cannot_borrow_the_other_nets():
    net, y = chain()
    halted = core.Net("halted")
    halted.TestTimes(halted.TestProduct(["x", halted.TestHalt("w", "v")], "xw"), "y", by=3)
    with pytest.raises(AssertionError, match="no gradient reaches 'w'"):
        NetGradientChecker.CompareNets([net, halted], [[y], [y]], [0], ["w"], VALUES)


def test_one_net_is_nothing_to_compare():
    net, y = chain()
    with pytest.raises(Error, match="two or more nets"):
        NetGradientChecker.CompareNets([net], [[y]], [0], ["x"], VALUES)
