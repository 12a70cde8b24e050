"""Messages and arguments that stand for no value are refused with an Error."""

import pytest

from netrt import Error
from netrt.formats.arguments import make_argument
from netrt.formats.tensors import tensor_from_proto
from netrt.operators.definition import blobs_read
from netrt.proto import TensorProto
from tests.operators.sample import define


@pytest.mark.parametrize(
    ("message", "dims", "values"),
    [
        ("do not fill", [3], [1]),
        ("do not fill", [-1, -1], [1]),
        ("overflow", [0, 2**62, 2**62], []),
        ("at most 64 axes", [1] * 65, [1]),
    ],
)
def test_a_tensor_with_impossible_dims_is_refused(message, dims, values):
    with pytest.raises(Error, match=message):
        tensor_from_proto(TensorProto(dims=dims, float_data=values))


@pytest.mark.parametrize("value", [{"a": 1}, [1, "a"], [[1]], 2**64, None])
def test_a_value_that_no_argument_can_hold_is_refused(value):
    with pytest.raises(Error, match="argument 'x'"):
        make_argument("x", value)


def test_a_link_name_that_is_not_utf8_is_still_a_name():
    op = define("RecurrentNetwork", 1, link_external=[b"\xff"])
    assert blobs_read(op) == ["x0", "\ufffd"]
