import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from netrt import Error, Workspace, core, workspace
from netrt.compat.predictor import mobile_exporter, predictor_exporter
from netrt.deploy.caffe2 import signature
from netrt.deploy.caffe2.files import model_from_nets, read_minidb, read_pair, write_pair
from netrt.deploy.model import Model, TensorType
from netrt.deploy.predictor import Predictor
from netrt.formats.blob_files import write_blobs
from netrt.formats.net_files import read_net
from netrt.operators.io.checkpoints import Reader, to_stored
from netrt.proto import CUDA, NetDef
from netrt.proto.metanet_pb2 import MetaNetDef
from tests.deploy.old_files import W, given, linear, with_scratch
from tests.formats.values import assert_same, every_type, mutations

FIXTURES = Path(__file__).parents[2] / "fixtures"
Op = core.CreateOperator


def holding(weights):
    net = NetDef(
        name="copies", op=[Op("Copy", [name], [f"{name}_copy"]) for name in ("x", *weights)]
    )
    types = {"x": TensorType(np.dtype(np.int8), (2, 3))}
    return Model(net, weights, ("x",), tuple(op.output[0] for op in net.op), types)


def test_every_type_comes_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    doubles = np.ldexp(random.standard_normal(500), random.integers(-1070, 1020, 500))
    model = holding(every_type() | {"doubles": doubles, "init_scratch": np.ones(1, np.int8)})
    write_pair(model, tmp_path / "new" / "pair")
    read = read_pair(tmp_path / "new" / "pair")
    assert_same(read.weights, model.weights)
    assert (read.inputs, read.outputs) == (model.inputs, model.outputs)
    assert (read.input_types, list(read.net.arg)) == (model.input_types, [])


def test_equal_models_give_equal_bytes(tmp_path):
    model = holding(every_type())
    write_pair(model, tmp_path / "a")
    write_pair(replace(model, weights=dict(reversed(model.weights.items()))), tmp_path / "b")
    write_pair(read_pair(tmp_path / "a"), tmp_path / "c")
    for name in ("init_net.pb", "predict_net.pb"):
        assert len({(tmp_path / folder / name).read_bytes() for folder in "abc"}) == 1


def test_a_model_over_the_limit_is_refused(tmp_path):
    with pytest.raises(Error, match=r"limit is 2 GB.*safetensors"):
        write_pair(holding({"w": np.broadcast_to(np.float32(1), 1 << 29)}), tmp_path / "pair")
    assert not list(tmp_path.iterdir())


def test_nets_of_two_exports_are_refused(tmp_path):
    write_pair(holding({"w": W}), tmp_path)
    old_init = (tmp_path / "init_net.pb").read_bytes()
    write_pair(holding({"w": 2 * W}), tmp_path)
    (tmp_path / "init_net.pb").write_bytes(old_init)
    assert_same(read_pair(tmp_path).weights, {"w": W})  # the same net: all of the old model
    write_pair(replace(holding({"w": W}), outputs=("w_copy",)), tmp_path)
    (tmp_path / "init_net.pb").write_bytes(old_init)
    with pytest.raises(Error, match="different exports"):
        read_pair(tmp_path)


@pytest.mark.parametrize("name", ["{}.pbtxt", "{}.txt", "model_{}.pb"])
def test_a_pair_as_text_under_any_name(tmp_path, name):
    for stem, net in zip(("init_net", "predict_net"), linear(), strict=True):
        (tmp_path / name.format(stem)).write_text(text_format.MessageToString(net), "utf-16")
    assert read_pair(tmp_path).weights["w"].tolist() == W.tolist()
    (tmp_path / name.format("init_net")).unlink()
    with pytest.raises(Error, match=r"one file init_net\.pb .* got none"):
        read_pair(tmp_path)


@pytest.mark.parametrize(
    ("init", "predict", "others"),
    [
        ("model_init.pb", "model.pb", ["model.pbtxt", "model_def.svg", "model.pkl"]),
        ("exec_net.pb", "predict_net.pb", []),
        ("init_net.pb", "exec_net.pb", []),
        ("INIT_NET.PB", "Predict_Net.PB", ["._INIT_NET.PB"]),
        ("init.pb", "predict.pb", ["__init__.py", "predict.py"]),
        ("mnist_init_net.pb", "mnist_net.pb", ["mnist_init_net.pbtxt"]),
        ("init_net.pb", "predict_net.pb", ["old_init_net.pb", "model_init.pb", "model.pb"]),
    ],
)
def test_the_names_that_exporters_use(tmp_path, init, predict, others):
    for name, net in zip((init, predict), linear(), strict=True):
        (tmp_path / name).write_bytes(net.SerializeToString())
    for name in others:
        (tmp_path / name).touch()
    assert Predictor.load(tmp_path).run({"x": [[1, 1.0]]})["y"].tolist() == [[3, 7]]


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ([], "the folder holds nothing"),
        (["a.pb", "b.onnx", ".hidden"], "init_net.pbtxt .* holds 'a.pb', 'b.onnx'$"),
        (["a_init.pb", "a.pb", "b_init.pb", "b.pb"], "one file .* got 'a_init.pb', 'b_init.pb'"),
        (["exec_net.pb", "exec_net.pbtxt"], "predict_net.pbtxt .* holds 'exec_net.pb'"),
    ],
)
def test_a_folder_without_one_pair_is_listed(tmp_path, names, said):
    for name in names:
        (tmp_path / name).write_bytes(linear()[0].SerializeToString())
    with pytest.raises(Error, match=said):
        read_pair(tmp_path)


def test_swapped_nets_are_named_so():
    with pytest.raises(Error, match="swapped"):
        model_from_nets(*reversed(linear()))


PLACEHOLDERS = {
    "none": [],
    "zoo": [Op("ConstantFill", [], ["x"], shape=[1])],
    "mobile": [given("x", np.zeros((1, 1), np.float32))],
    "full size": [Op("ConstantFill", [], ["x"], shape=[1, 2])],
}


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize("order", [["x", "w", "b"], ["w", "b", "x", "unused"], []])
def test_a_placeholder_is_an_input(placeholder, order):
    init, predict = linear(*PLACEHOLDERS[placeholder])
    predict.external_input[:] = order
    model = model_from_nets(init, predict)
    assert (model.inputs, sorted(model.weights)) == (("x",), ["b", "w"])


def test_a_bias_of_one_zero_is_no_placeholder():
    init, predict = linear(Op("ConstantFill", [], ["b"], shape=[1]), *PLACEHOLDERS["zoo"])
    assert model_from_nets(init, predict).inputs == ("x",)


def test_scratch_blobs_are_no_outputs():
    helper, ws, feeds = with_scratch()
    init, predict = mobile_exporter.Export(ws, helper.net, helper.params)
    signature.undeclare(predict)
    init.op.extend(given(name, np.zeros((1, 1), np.float32)) for name in (*feeds, "timestep"))
    predict.external_input.append("timestep")
    steps = next(op.output[-1] for op in predict.op if op.type == "RecurrentNetwork")
    predict.external_output[:] = ["mask", steps, "y", "old_shape", "_joined_concat_dims", "inner"]
    model = model_from_nets(init, predict)
    assert (model.inputs, model.outputs) == (("x", "lengths"), ("y",))
    assert_same(Predictor(model, jit="never").run(feeds), {"y": ws.fetch("y")})


def test_an_init_net_for_a_gpu_runs_on_the_host():
    init, predict = linear()
    init.device_option.device_type = init.op[0].device_option.device_type = CUDA
    assert model_from_nets(init, predict).weights["w"].tolist() == W.tolist()


def saving(path):
    return Op("Save", ["w"], [], db=str(path), db_type="minidb", absolute_path=1)


@pytest.mark.parametrize("nested", [False, True])
def test_an_init_net_touches_no_file_unless_allowed(tmp_path, nested):
    ops = [saving(tmp_path / "touched")]
    if nested:
        yes = Op("ConstantFill", [], ["yes"], value=True, dtype=core.DataType.BOOL)
        ops = [yes, Op("If", ["yes", "w"], [], then_net=NetDef(op=ops))]
    with pytest.raises(Error, match=r"operator Save.*allow_effects"):
        model_from_nets(*linear(*ops))
    assert not (tmp_path / "touched").exists()
    model_from_nets(*linear(*ops), allow_effects=True)
    assert (tmp_path / "touched").exists()


READER = "!!PREDICTOR_DBREADER"


def minidb(path, *init, **blobs):
    nets = {"GLOBAL_INIT_NET_TYPE": NetDef(op=init), "PREDICT_NET_TYPE": linear()[1]}
    meta = MetaNetDef(nets=[{"key": key, "value": net} for key, net in nets.items()])
    own = {"w": W, "b": np.zeros(2, np.float32), **blobs}
    write_blobs(path, {"!!META_NET_DEF": meta.SerializeToString(), **own})
    return path


def test_a_minidb_loads_from_itself_and_from_no_other_file(tmp_path):
    own, other = tmp_path / "own", minidb(tmp_path / "other", w=2 * W)
    where = {"db_type": "minidb", "absolute_path": 1}
    for load in (
        Op("Load", [READER], ["w", "b"]),
        Op("Load", [], [], db=str(own), load_all=1, **where),
    ):
        assert read_minidb(minidb(own, load)).weights["w"].tolist() == W.tolist()
    for ops in (
        [Op("Load", [], ["w", "b"], db=str(other), **where)],
        [Op("Load", [], ["w", "b"], db=str(own), dbs=[str(other)], **where)],
        [Op("CreateDB", [], ["r"], db=str(other), db_type="minidb"), Op("Load", ["r"], ["w", "b"])],
    ):
        with pytest.raises(Error, match="allow_effects"):
            read_minidb(minidb(own, *ops))
        with pytest.raises(Error, match="allow_effects"), workspace.WorkspaceGuard(Workspace()):
            predictor_exporter.prepare_prediction_net(own, "minidb")
        assert read_minidb(own, allow_effects=True).weights["w"].tolist() == (2 * W).tolist()


def test_a_reader_in_the_file_does_not_redirect_a_load(tmp_path):
    reader = to_stored(READER, Reader(str(minidb(tmp_path / "other", w=2 * W))))
    loads = [Op("Load", [READER], [READER]), Op("Load", [READER], ["w", "b"])]
    own = minidb(tmp_path / "own", *loads, **{READER: reader})
    assert read_minidb(own).weights["w"].tolist() == W.tolist()


def test_a_checkpoint_is_no_model():
    with pytest.raises(Error, match="got a checkpoint"):
        read_minidb(FIXTURES / "checkpoint_v1.minidb")


@pytest.mark.filterwarnings("ignore:.*has no argument")
def test_a_mutation_gives_a_model_or_an_error(tmp_path):
    for data in mutations((FIXTURES / "predictor_v1.minidb").read_bytes(), 200):
        (tmp_path / "model").write_bytes(data)
        with contextlib.suppress(Error):
            assert read_minidb(tmp_path / "model").outputs
    init, predict = (
        read_net(FIXTURES / "pair_v1" / f"{stem}_net.pb") for stem in ("init", "predict")
    )
    for data in mutations(init.SerializeToString(), 100):
        with contextlib.suppress(Error):
            assert model_from_nets(data, predict).outputs
    for data in mutations(predict.SerializeToString(), 100):
        with contextlib.suppress(Error):
            assert model_from_nets(init, data).outputs


# Files that a release has written open in every later one. They are never written again.


def test_the_stored_pair():
    model = read_pair(FIXTURES / "pair_v1")
    assert_same(model.weights, every_type())
    assert (model.inputs, str(model.input_types["x"])) == (("x",), "int8[2, 3]")


def test_the_stored_predictor():
    predictor = Predictor.load(FIXTURES / "predictor_v1.minidb")
    assert_same(predictor.run({"x": [[1.0, 1.0]]}), {"y": np.float32([[3, 7]])})


def test_the_stored_checkpoint():
    """It was saved after two runs of this net, in a workspace with the seed 3."""
    seeded = Op(
        "UniformFill", [], ["b"], shape=[2], device_option=core.DeviceOption(0, random_seed=1)
    )
    net = NetDef(name="noise", op=[Op("UniformFill", [], ["a"], shape=[2]), seeded])
    unbroken, resumed = Workspace(seed=3), Workspace()
    resumed.load(FIXTURES / "checkpoint_v1.minidb")
    assert_same({name: resumed.fetch(name) for name in resumed.blobs}, every_type())
    for ws, runs in ((unbroken, 3), (resumed, 1)):
        created = ws.create_net(net)
        for _ in range(runs):
            created.run()
    assert_same(*({name: ws.fetch(name) for name in "ab"} for ws in (resumed, unbroken)))
