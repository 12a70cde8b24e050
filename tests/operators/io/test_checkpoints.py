import numpy as np
import pytest

from netrt import Error, Workspace, core, workspace
from netrt.proto.caffe2_pb2 import SerializationOptions
from tests.formats.values import assert_same, every_type


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def filled(**blobs):
    ws = Workspace()
    for name, value in blobs.items():
        ws.feed(name, value)
    return ws


def run(ws, op_type, inputs=(), outputs=(), **arguments):
    arguments = {"db": "file", "db_type": "minidb", **arguments}
    ws.run(core.CreateOperator(op_type, list(inputs), list(outputs), **arguments))
    return {name: ws.fetch(name) for name in ws.blobs}


def test_every_type_comes_back():
    blobs = every_type() | {"text": b"words"}
    run(filled(**blobs), "Save", blobs)
    assert_same(run(Workspace(), "Load", load_all=1), blobs)


def test_names_are_changed_on_the_way():
    ws = filled(**{"gpu_0/layer/w": [1], "other": [2]})
    run(ws, "Save", ws.blobs, strip_prefix="0/")
    loaded = run(Workspace(), "Load", load_all=1, strip_prefix="layer/", add_prefix="new/")
    assert loaded == {"new/w": 1, "new/other": 2}
    run(ws, "Save", ws.blobs, blob_name_overrides=["a", "b"])
    assert run(Workspace(), "Load", [], ["c"], source_blob_names=["b"]) == {"c": 2}


def test_an_incomplete_load_keeps_what_the_file_lacks():
    run(filled(a=[1]), "Save", ["a"])
    assert run(filled(a=[0], b=[5]), "Load", [], "ab", allow_incomplete=1) == {"a": 1, "b": 5}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"outputs": ["weight", "weihgt2"]}, "no blob 'weihgt2' .*did you mean 'weight'"),
        ({"outputs": ["absent"], "load_all": 1}, "no blob 'absent'"),
        ({"outputs": ["weight"] * 2}, "twice"),
        ({"dbs": ["file", "file"], "load_all": 1}, "twice"),
        ({"dbs": ["file", "cut"], "load_all": 1}, "cut short"),
        ({"db": "absent", "load_all": 1}, "no such file"),
        ({"db": "a\0", "load_all": 1}, "no such file"),
        ({"db_type": "leveldb", "load_all": 1}, "'minidb' .* got 'leveldb'"),
        ({"db_type": "lmdb", "load_all": 1}, "got 'lmdb'"),
        ({"inputs": ["weight"], "load_all": 1}, "CreateDB"),
        ({"outputs": ["a"], "source_blob_names": ["a", "b"]}, "expected 1 source_blob_names"),
    ],
)
def test_a_failed_load_changes_nothing(folder, arguments, said):
    run(filled(weight=[1], more=[2]), "Save", ["weight", "more"])
    (folder / "cut").write_bytes((folder / "file").read_bytes()[:-1])
    ws = filled(weight=[0])
    with pytest.raises(Error, match=f"^Load.*{said}"):
        run(ws, "Load", **arguments)
    assert (list(ws.blobs), ws.fetch("weight")) == (["weight"], 0)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"inputs": ["a", "a"]}, "twice"),
        ({"inputs": ["a", "scope"]}, "'scope' cannot be saved"),
        ({"blob_name_overrides": ["x", "y"]}, "expected 1 blob_name_overrides"),
        ({"options": SerializationOptions(options=[{"blob_name_regex": "("}])}, "regular"),
        ({"db": ""}, "name of a file"),
        ({"db": "no/folder"}, "cannot write"),
    ],
)
def test_a_failed_save_leaves_the_old_file(folder, arguments, said):
    ws = filled(a=[1])
    ws.run(core.CreateOperator("CreateScope", [], ["scope"]))
    (folder / "file").write_bytes(b"old")
    with pytest.raises(Error, match=said):
        run(ws, "Save", **{"inputs": ["a"], **arguments})
    assert [path.read_bytes() for path in folder.iterdir()] == [b"old"]


def test_options_apply_to_the_names_that_match():
    x = np.float32([1 + 2**-10])
    options = SerializationOptions(options=[{"blob_name_regex": "a+", "float_format": 2}])
    run(filled(aa=x, ab=x), "Save", ["aa", "ab"], options=options)
    assert run(Workspace(), "Load", load_all=1) == {"aa": 1, "ab": x}


def test_checkpoints_are_numbered(folder):
    ws = filled(w=[1.0])
    for step in range(1, 8):
        ws.feed("step", [step])
        run(ws, "Checkpoint", ["step", "w"], db="100%_%03d", every=3)
    assert sorted(path.name for path in folder.iterdir()) == ["100%_003", "100%_006"]
    assert run(Workspace(), "Load", db="100%_006", load_all=1) == {"step": 6, "w": 1}


def test_a_mutex_and_a_reader_come_back():
    ws = filled(a=[1], step=[0])
    run(ws, "Save", ["a"])
    run(ws, "CreateDB", [], ["reader"])
    ws.run(core.CreateOperator("CreateMutex", [], ["mutex"]))
    run(ws, "Save", ["reader", "mutex"], db="opaque")
    fresh = Workspace()
    assert run(fresh, "Load", db="opaque", load_all=1)["mutex"] == "mutex: a mutex"
    assert run(fresh, "Load", ["reader"], ["a"])["a"] == 1


def test_names_are_under_the_root_folder(folder):
    with workspace.WorkspaceGuard(ws := Workspace()):
        workspace.ResetWorkspace("runs/1")
        assert workspace.RootFolder() == "runs/1"
    ws.feed("a", [1])
    run(ws, "Save", ["a"])
    run(ws, "Save", ["a"], db="beside", absolute_path=1)
    assert (folder / "runs/1/file").exists()
    assert (folder / "beside").exists()


def test_a_blob_as_bytes():
    with workspace.WorkspaceGuard(filled(**every_type())):
        data = {name: workspace.SerializeBlob(name) for name in workspace.Blobs()}
        workspace.ResetWorkspace()
        for name, value in data.items():
            workspace.DeserializeBlob(name, value)
        assert_same(dict(workspace.blobs), every_type())
        with pytest.raises(Error, match=r"'x': .*cut short"):
            workspace.DeserializeBlob("x", data["bool"][:-1])
