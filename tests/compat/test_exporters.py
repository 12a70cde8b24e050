import numpy as np
import pytest

from netrt import Error, ModelHelper, Predictor, Workspace, core, workspace
from netrt.compat.cnn import CNNModelHelper
from netrt.compat.predictor import mobile_exporter, predictor_exporter, predictor_py_utils, serde
from netrt.deploy.caffe2.files import model_from_nets
from netrt.proto import NetDef
from netrt.proto.metanet_pb2 import MetaNetDef
from tests.deploy.old_files import with_scratch
from tests.formats.values import assert_same, every_type


def test_mobile_export_has_statistics_and_only_real_outputs():
    model, ws, feeds = with_scratch()
    before = model.net.Proto().SerializeToString()
    init, predict = mobile_exporter.Export(ws, model.net, model.params)
    assert model.net.Proto().SerializeToString() == before
    assert predict.external_input[:2] == ["x", "lengths"]
    results = workspace.Predictor(init, predict).run(list(feeds.values()))
    expected = {name: ws.fetch(name) for name in predict.external_output}
    assert_same(dict(zip(predict.external_output, results, strict=True)), expected)
    assert "y" in expected
    assert all(value.dtype == np.float32 for value in expected.values())


def test_mobile_export_keeps_frozen_blobs_and_the_order_but_not_the_data():
    model, ws = ModelHelper("frozen"), Workspace()
    model.net.Mul([model.net.Sub(["b", "a"], "difference"), "frozen"], "y")
    ws.feed("b", np.float32([1234.5]))
    ws.feed("frozen", np.float32([2]))
    init, predict = mobile_exporter.Export(ws, model.net, [])
    assert workspace.Predictor(init, predict).run([np.float32([5]), np.float32([2])]) == [6]
    assert "1234.5" not in str(init)
    with pytest.raises(Error, match="no value for 'absent'"):
        mobile_exporter.Export(ws, model.net, ["absent"])


def test_mobile_export_keeps_a_bias_that_is_no_parameter():
    model, ws = ModelHelper("frozen"), Workspace()
    model.net.FC(["x", "w", "bias"], "y")
    for name, value in {"x": [[0]], "w": [[2]], "bias": [1]}.items():
        ws.feed(name, np.float32(value))
    loaded = model_from_nets(*mobile_exporter.Export(ws, model.net, ["w"]))
    assert Predictor(loaded).run({"x": [[3.0]]}) == {"y": 7}


def test_mobile_export_of_every_type():
    net, ws, added = core.Net("copies"), Workspace(), NetDef()
    for name, value in every_type().items():
        ws.feed(name, value)
        net.Copy(name, f"{name}_copy")
        mobile_exporter.add_tensor(added, name, value)
    with workspace.WorkspaceGuard(ws):
        init, predict = mobile_exporter.Export(workspace, net, every_type())
    for made_by in (init, added):
        results = workspace.Predictor(made_by, predict).run([])
        assert_same(dict(zip(every_type(), results, strict=True)), every_type())


@pytest.mark.parametrize("name", ["", "named"])
def test_a_minidb_has_all_that_the_net_reads(tmp_path, name):
    model, ws, feeds = with_scratch()
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, feeds, ["y"], name=name)
    with workspace.WorkspaceGuard(ws):
        for path in ("model", "again"):
            predictor_exporter.save_to_db("minidb", tmp_path / path, meta)
            ws.run(core.CreateOperator("UniformFill", [], ["noise"]))
    assert (tmp_path / "model").read_bytes() == (tmp_path / "again").read_bytes()
    assert_same(Predictor.load(tmp_path / "model", jit="never").run(feeds), {"y": ws.fetch("y")})
    with workspace.WorkspaceGuard(Workspace()), core.NameScope("elsewhere"):
        net = predictor_exporter.prepare_prediction_net(tmp_path / "model", "minidb")
        workspace.blobs.update(feeds)
        workspace.RunNet(net)
        np.testing.assert_array_equal(workspace.FetchBlob("y"), ws.fetch("y"))


def test_a_minidb_export_names_what_is_missing(tmp_path):
    model, ws, feeds = with_scratch()
    ws.remove_blob("normal_riv")
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, feeds, ["y"])
    with workspace.WorkspaceGuard(ws), pytest.raises(Error, match="no value for 'normal_riv'"):
        predictor_exporter.save_to_db("minidb", tmp_path / "model", meta)
    with pytest.raises(Error, match="got 'leveldb'"):
        predictor_exporter.save_to_db("leveldb", tmp_path / "model", meta)
    with pytest.raises(Error, match="'x' cannot also be"):
        predictor_exporter.PredictorExportMeta(model.net, ["x"], feeds, ["y"])
    assert not list(tmp_path.iterdir())


def test_a_meta_net_def_is_a_set_of_tables():
    meta = MetaNetDef()
    for key, blobs in (("IN_a", "xy"), ("IN_b", "yz"), ("IN_a", "w")):
        predictor_py_utils.AddBlobs(meta, key, blobs)
    predictor_py_utils.AddNet(meta, "net", NetDef(name="one"))
    meta = serde.deserialize_protobuf_struct(serde.serialize_protobuf_struct(meta), MetaNetDef)
    assert predictor_py_utils.GetBlobsByTypePrefix(meta, "IN_") == list("xywz")
    assert predictor_py_utils.GetNet(meta, "net").name == "one"
    assert predictor_py_utils.GetNet(meta, "other") is None


def test_the_cnn_helper_hands_its_order_to_its_layers():
    model, ws = CNNModelHelper("NHWC"), Workspace()
    ones = model.ConstantInit(1.0)
    conv = model.Conv("x", "conv", 3, 2, kernel=2, weight_init=ones, bias_init=model.ZeroInit)
    pooled = model.MaxPool(model.Relu(conv, conv), "pooled", kernel=2, stride=2)
    model.FC(pooled, "y", 8, 1, weight_init=ones)
    ws.feed("x", np.ones((1, 5, 5, 3), np.float32))
    ws.run(model.param_init_net)
    ws.run(model.net)
    assert ws.fetch("y").tolist() == [[96]]
