import numpy as np
import pytest

from netrt import Error, ModelHelper, Predictor, brew, rnn_cell, workspace
from netrt.deploy.caffe2.files import model_from_nets
from netrt.deploy.model import Model
from tests.deploy.models import normal, trained
from tests.deploy.old_files import linear


@pytest.fixture
def recurrent():
    model = ModelHelper("recurrent")
    hidden, _ = rnn_cell.LSTMCell(3, 4, name="lstm").apply_over_sequence(model, "x")
    return trained(model, {"x": normal(5, 2, 3)}, [hidden])


@pytest.mark.parametrize("jit", ["never", "always"])
def test_the_shape_at_export_is_named(recurrent, jit, tmp_path):
    predictor = recurrent.predictor(tmp_path, jit=jit)
    started = predictor.stream()
    started.run(recurrent.inputs)
    for run in (predictor.run, predictor.stream().run, started.run):
        with pytest.raises(Error, match=r"^expected the input 'x' with 3 axes, like \[5, 2, 3\]"):
            run({"x": normal(7, 3)})


def test_without_stored_shapes_the_net_tells():
    helper = ModelHelper("images")
    brew.relu(helper, brew.conv(helper, "data", "maps", 3, 2, 3), "y")
    images = trained(helper, {"data": normal(1, 3, 8, 8)}, ["y"])
    weights = {str(name): images.workspace.fetch(name) for name in helper.params}
    predictor = Predictor(Model(helper.Proto(), weights, ("data",), ("y",)))
    with pytest.raises(
        Error, match=r"'data' with a batch axis, as \[1, 3, 8, 8\], got \[3, 8, 8\]"
    ):
        predictor.run({"data": normal(3, 8, 8)})


def test_caffe2s_predictor_tells_too():
    with pytest.raises(Error, match=r"'x' with a batch axis, as \[1, 2\], got \[2\]"):
        workspace.Predictor(*linear()).run([np.ones(2, np.float32)])


def test_another_fault_is_not_blamed_on_an_axis():
    with pytest.raises(Error) as raised:
        Predictor(model_from_nets(*linear())).run({"x": normal(4, 3)})
    assert "expected the input" not in str(raised.value)
