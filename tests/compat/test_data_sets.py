import numpy as np
import pytest

from netrt import Error, ModelHelper, Workspace, brew
from netrt.compat.db import Mode, create_db
from netrt.compat.utils import NumpyArrayToCaffe2Tensor
from netrt.proto.caffe2_pb2 import TensorProtos


@pytest.fixture(params=["minidb", "lmdb"])
def kind(request):
    return request.param


def write(kind, path, labels, mode=Mode.new, width=2):
    transaction = create_db(kind, path, mode).new_transaction()
    for label in labels:
        arrays = np.full(width, label, np.float32), np.int32(label)
        record = TensorProtos(protos=[NumpyArrayToCaffe2Tensor(np.array(x)) for x in arrays])
        transaction.put(f"{label:03}", record.SerializeToString())


def batches(kind, path):
    model, workspace = ModelHelper("reading"), Workspace()
    brew.db_input(model, ["x", "label"], 2, str(path), kind)
    workspace.run(model.param_init_net)
    while True:
        workspace.run(model.net)
        assert (workspace.fetch("x") == workspace.fetch("label")[:, None]).all()
        yield workspace.fetch("label").tolist()


def test_batches_go_around(kind, tmp_path):
    write(kind, path := tmp_path / "db", [9])
    write(kind, path, [0, 1])
    write(kind, path, [2], Mode.write)
    reader = batches(kind, path)
    assert [next(reader) for _ in range(3)] == [[0, 1], [2, 0], [1, 2]]


def test_a_cursor_visits_each_record(kind, tmp_path):
    write(kind, tmp_path / "db", range(3))
    cursor, keys = create_db(kind, tmp_path / "db", Mode.read).new_cursor(), []
    while cursor.valid():
        keys.append(cursor.key())
        cursor.next()
    assert keys == [b"000", b"001", b"002"]


def test_a_record_of_another_shape_is_named(kind, tmp_path):
    write(kind, tmp_path / "db", [0])
    write(kind, tmp_path / "db", [1], Mode.write, width=3)
    with pytest.raises(Error, match=r"the record b'001': expected 'x' as float32\[2\]"):
        next(batches(kind, tmp_path / "db"))


def test_a_file_that_is_missing_or_cut_short(kind, tmp_path):
    with pytest.raises(Error, match="cannot read"):
        next(batches(kind, path := tmp_path / "db"))
    write(kind, path, range(2), width=9000)
    file = path / "data.mdb" if kind == "lmdb" else path
    file.write_bytes(file.read_bytes()[:20000])
    with pytest.raises(Error, match="cannot read"):
        next(batches(kind, path))
