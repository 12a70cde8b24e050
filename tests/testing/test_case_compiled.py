"""The checks against an operator whose compiled form is wrong."""

import numpy as np
import pytest

from netrt.core import CreateOperator
from netrt.testing import hypothesis_test_util as hu
from tests.testing import subjects  # noqa: F401

CPU = hu.cpu_do
X = np.float32([[1, -2, 3], [0.5, 4, -1]])

check = hu.HypothesisTestCase()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("value", "off by 1"), ("nan", "got nan"), ("type", "got float64"), ("shape", "the shape")],
)
def test_device_check_fails_where_compiled_code_differs(fault, words):
    op = CreateOperator("TestTwoFaced", "x", "y", fault=fault)
    with pytest.raises(
        AssertionError, match=f"compiled on cpu against interpreted on cpu: .*{words}"
    ):
        check.assertDeviceChecks([CPU], op, [X], [0])


@pytest.mark.parametrize("fault", ["type", "shape"])
def test_inference_check_fails_where_tracing_differs(fault):
    op = CreateOperator("TestTwoFaced", "x", "y", fault=fault)
    with pytest.raises(AssertionError, match=r"'y' is float32\[2, 3\], but inferred as"):
        check.assertReferenceChecks(CPU, op, [X], lambda x: [x], ensure_outputs_are_inferred=True)
