import numpy as np
import pytest
from hypothesis import given, settings

from netrt import Error, core, workspace
from netrt.core import CreateOperator
from netrt.testing import hypothesis_test_util as hu
from tests.testing import subjects

CPU = hu.cpu_do
X = np.float32([[1, -2, 3], [0.5, 4, -1]])
W = np.float32([[2, 1, -1], [3, 0.25, 2]])
INDICES = np.int32([1, 1, 0])
FORK = CreateOperator("TestFork", ["x"], ["double", "triple"])

check = hu.HypothesisTestCase()


def product(**arguments):
    return CreateOperator("TestProduct", ["x", "w"], ["y"], **arguments)


def rows(**arguments):
    return CreateOperator("TestRows", ["table", "indices"], ["y"], **arguments)


def multiply(x, w):
    return [x * w]


def fails(words):
    return pytest.raises(AssertionError, match=words)


class TestAsUsersWriteIt(hu.HypothesisTestCase):
    @given(inputs=hu.tensors(2, max_dim=2), **hu.gcs)
    @settings(max_examples=5, derandomize=True, deadline=None)
    def test_a_right_operator_passes_every_check(self, inputs, gc, dc):
        self.assertReferenceChecks(
            gc, product(), inputs, multiply, ensure_outputs_are_inferred=True
        )
        self.assertDeviceChecks(dc, product(), inputs, [0])
        for index in (0, 1):
            self.assertGradientChecks(gc, product(), inputs, index, [0])

    def test_its_own_workspace_is_not_the_current_one(self):
        self.ws.feed("x", X)
        assert workspace.Blobs() == []


def test_checks_change_nothing_around_them():
    op, x = product(), X.copy()
    with hu.temp_workspace():
        workspace.FeedBlob("y", 7)
        check.assertReferenceChecks(CPU, op, [x, W], multiply)
        check.assertGradientChecks(CPU, op, [x, W], 0, [0])
        check.assertDeviceChecks([CPU], op, [x, W], [0])
        assert (workspace.Blobs(), workspace.FetchBlob("y")) == (["y"], 7)
    assert op == product()
    np.testing.assert_array_equal(x, X)


def test_reference_check_returns_the_outputs():
    [y] = check.assertReferenceChecks(CPU, product(), [X, W], multiply)
    np.testing.assert_array_equal(y, X * W)


@pytest.mark.parametrize("fault", [0.001, np.nan, np.inf])
def test_reference_check_fails_on_a_wrong_operator(fault):
    with fails(r"TestProduct, output 'y' against the reference: .* at \[\d, \d\] .* off by"):
        check.assertReferenceChecks(CPU, product(fault=fault), [X, W], multiply)


@pytest.mark.parametrize("tolerance", [{"threshold": 0.01}, {"atol": 0.01}])
def test_reference_check_takes_tolerances(tolerance):
    check.assertReferenceChecks(CPU, product(fault=0.005), [X, W], multiply, **tolerance)
    with fails("off by 0.2"):
        check.assertReferenceChecks(CPU, product(fault=0.2), [X, W], multiply, **tolerance)


def test_reference_check_covers_every_output_unless_told():
    with fails("output 'triple'"):
        check.assertReferenceChecks(CPU, FORK, [X], lambda x: [2 * x, 2 * x])
    with fails("return 2 values, got 1"):
        check.assertReferenceChecks(CPU, FORK, [X], lambda x: [2 * x])
    check.assertReferenceChecks(CPU, FORK, [X], lambda x: [3 * x], outputs_to_check=[1])
    check.assertReferenceChecks(CPU, FORK, [X], lambda x: [2 * x, None], outputs_to_check=[0])


def test_reference_check_does_not_broadcast():
    ones = np.ones((2, 3), np.float32)
    with fails(r"expected the shape \[3\], got \[2, 3\]"):
        check.assertReferenceChecks(CPU, product(), [ones, ones], lambda x, w: [x[0]])


def test_gradient_reference():
    def run(op, gradients):
        check.assertReferenceChecks(
            CPU, op, [X, W], multiply, output_to_grad="y", grad_reference=gradients
        )

    def right(dy, outputs, inputs):
        return dy * inputs[1], outputs[0] * inputs[0]

    run(product(), right)
    run(product(), lambda dy, outputs, inputs: [W, X] * dy)
    with fails("the gradient of 'w' against the reference"):
        run(product(gradient_fault=0.01), right)
    with fails("the gradient of 'w' .* expected none, got one"):
        run(product(), lambda dy, outputs, inputs: (dy * W, None))


def test_sparse_gradient_reference():
    def run(op):
        check.assertReferenceChecks(
            CPU,
            op,
            [X, INDICES],
            lambda table, indices: [table[indices]],
            output_to_grad="y",
            grad_reference=lambda dy, outputs, inputs: [(dy, INDICES), None],
        )

    run(rows())
    with fails("the gradient of 'table'"):
        run(rows(shift=-1))


def test_gradient_check_fails_only_on_the_wrong_input():
    check.assertGradientChecks(CPU, product(gradient_fault=0.02), [X, W], 0, [0])
    with fails(r"the gradient of 'w' against finite differences: .* at \[0, 2\] .* off by 0.18"):
        check.assertGradientChecks(CPU, product(gradient_fault=0.02), [X, W], 1, [0])


def test_gradient_check_fails_on_nan_even_if_both_sides_have_it():
    with fails("expected nan, got nan"):
        check.assertGradientChecks(CPU, product(fault=np.nan), [X, W], 0, [0])


def test_device_check_passes_for_random_operators():
    check.assertDeviceChecks([CPU, CPU], CreateOperator("TestNoise", "x", ["y", "r"]), [X], [0, 1])


@pytest.mark.parametrize("later", [0.5, np.nan])
def test_device_check_compares_two_runs_on_one_device(later):
    subjects.CALLS.clear()
    with fails("output 'y' compiled on cpu against interpreted on cpu: 6 of 6"):
        check.assertDeviceChecks(
            [CPU], CreateOperator("TestFickle", "x", "y", later=later), [X], [0]
        )


def test_inference_check_fails_for_an_untraceable_operator():
    op = CreateOperator("TestHalt", "x", "y")
    with fails("the output 'y' is not inferred"):
        check.assertReferenceChecks(CPU, op, [X], lambda x: [x], ensure_outputs_are_inferred=True)


@pytest.mark.parametrize(
    ("validator", "as_kwargs"),
    [
        (lambda x, w, y: np.testing.assert_array_equal(y, x * w), True),
        (lambda x, w, y: (y == x * w).all(), True),
        (lambda inputs, outputs: np.array_equal(outputs, multiply(*inputs)), False),
    ],
)
def test_validation_check(validator, as_kwargs):
    check.assertValidationChecks(CPU, product(), [X, W], validator, as_kwargs=as_kwargs)
    with pytest.raises(AssertionError):
        check.assertValidationChecks(CPU, product(fault=1), [X, W], validator, as_kwargs=as_kwargs)


def test_validation_check_runs_the_init_net_first():
    init = core.Net("init")
    init.TestTimes("x", "w", by=2)
    seen = {}
    check.assertValidationChecks(CPU, product(), [X], seen.update, init_net=init)
    np.testing.assert_array_equal(seen["y"], 2 * X * X)


def test_raises_check():
    clashing = [X, W.astype(np.float64)]
    check.assertRunOpRaises(CPU, product(), clashing)
    check.assertRunOpRaises(CPU, product(), clashing, exception=Error, regexp="float64")
    with fails("does not match"):
        check.assertRunOpRaises(CPU, product(), clashing, regexp="int8")
    with pytest.raises(Error):
        check.assertRunOpRaises(CPU, product(), clashing, exception=KeyError)
    with fails("not raised"):
        check.assertRunOpRaises(CPU, product(), [X, W])


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: check.assertDeviceChecks([], FORK, [X], [0]), "one or more devices"),
        (lambda: check.assertDeviceChecks([CPU], FORK, [X], []), "one or more indices"),
        (lambda: check.assertGradientChecks(CPU, FORK, [X], 0, []), "one or more indices"),
        (lambda: check.assertGradientChecks(CPU, FORK, [X], 1, [0]), r"inputs \['x'\], got \[1\]"),
        (lambda: check.assertRunOpRaises(CPU, product(), [X]), "a value for each"),
        (lambda: check.assertReferenceChecks(CPU, FORK, [X], lambda x: x), "a list or a tuple"),
        (
            lambda: check.assertReferenceChecks(
                CPU, product(), [X, W], multiply, grad_reference=print
            ),
            "output_to_grad",
        ),
        (
            lambda: check.assertValidationChecks(
                CPU, CreateOperator("TestHalt", "x", "x"), [X], print
            ),
            "as_kwargs=False",
        ),
    ],
)
def test_a_check_that_would_show_nothing_is_an_error(misuse, words):
    with pytest.raises(Error, match=words):
        misuse()
