import contextlib
import json

import numpy as np
import pytest

from netrt import Error
from netrt.formats.blob_files import read_blobs, write_blobs
from netrt.formats.blob_protos import Encoding
from netrt.formats.minidb import read_records, write_records
from netrt.formats.tensors import tensor_from_proto
from netrt.proto import BlobProto, TensorProto
from tests.formats.values import assert_same, every_type, mutations


@pytest.fixture
def path(tmp_path):
    return tmp_path / "blobs.minidb"


def chunk(begin, end, dims=(4,), values=None):
    values = range(begin, end) if values is None else values
    tensor = TensorProto(dims=dims, float_data=values, segment={"begin": begin, "end": end})
    return BlobProto(name="x", type="Tensor", tensor=tensor)


def store(path, *protos):
    keys = (f"{proto.name}#%{index}".encode() for index, proto in enumerate(protos))
    write_records(path, zip(keys, (proto.SerializeToString() for proto in protos), strict=True))
    return path


@pytest.mark.parametrize("chunk_size", [0, 1, 4, 1000])
def test_every_type_comes_back(path, chunk_size):
    blobs = every_type() | {"text": b"\0words", "text#%7": b"", "": b"nameless"}
    write_blobs(path, blobs, lambda name: Encoding(chunk_size))
    assert_same(read_blobs(path).values, blobs)


def test_memory_layout_does_not_matter(path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    forms = {
        "fortran": np.asfortranarray(x),
        "big": x.astype(">f4"),
        "strided": x.repeat(2, 1)[:, ::2],
    }
    write_blobs(path, forms)
    assert_same(read_blobs(path).values, dict.fromkeys(forms, x))


def test_bfloat16_keeps_eight_bits(path):
    x = np.array([1, 1 + 2**-7, 1 + 2**-9, -np.inf, np.nan], np.float32)
    write_blobs(path, {"x": x, "n": np.array([257])}, lambda name: Encoding(bfloat16=True))
    x[2] = 1
    assert_same(read_blobs(path).values, {"x": x, "n": np.array([257])})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"data_type": "BYTE", "byte_data": b"\1\xff"}, np.array([1, 255], np.uint8)),
        ({"data_type": "INT8", "byte_data": b"\1\xff"}, np.array([1, -1], np.int8)),
        ({"data_type": "BOOL", "byte_data": b"\0\7"}, np.array([False, True])),
        ({"data_type": "FLOAT16", "byte_data": b"\0\x3c\0\xc0"}, np.array([1, -2], np.float16)),
        ({"data_type": "INT16", "raw_data": b"\1\0\0\1"}, np.array([1, 256], np.int16)),
        ({"data_format": 1, "raw_data": b"\x80\x3f\0\x40"}, np.array([1, 2], np.float32)),
    ],
)
def test_elements_that_are_held_as_bytes(fields, expected):
    assert_same({"x": tensor_from_proto(TensorProto(dims=[2], **fields))}, {"x": expected})


def test_chunks_come_in_any_order(path):
    assert read_blobs(store(path, chunk(3, 4), chunk(0, 3))).values["x"].tolist() == [0, 1, 2, 3]


def test_a_blob_of_another_type_is_carried_through(path):
    counter = BlobProto(name="x", type="std::unique_ptr<Counter<int64_t>>", content=b"7")
    write_blobs(path, {"x": read_blobs(store(path, counter)).values["x"]})
    assert read_blobs(path).values["x"].protos == (counter,)


@pytest.mark.parametrize(
    ("protos", "said"),
    [
        ([chunk(0, 2)], "chunks are missing"),
        ([chunk(0, 4), chunk(0, 4)], "more than once"),
        ([chunk(0, 2), chunk(1, 3)], "overlap"),
        ([chunk(0, 2), chunk(2, 4, dims=[2, 2])], "differ in type or shape"),
        ([chunk(2, 6)], "do not fill"),
        ([chunk(-1, 3)], "do not fill"),
        ([chunk(0, 4, values=[1])], "do not fill"),
        ([chunk(0, 1, dims=[1 << 40, 1 << 40])], "memory limit"),
        ([chunk(0, 1, dims=[-1, -1])], "negative"),
        ([chunk(0, 1, dims=[1] * 99)], "axes"),
        ([BlobProto(name="x")], "no type"),
        ([BlobProto(name="x", type="Other", content_num_chunks=1 << 30)], "missing"),
        ([BlobProto(name="x", type="Tensor", tensor={"data_format": 9})], "data format 9"),
        ([BlobProto(name="x", netrt_note=b"[")], "note"),
        ([BlobProto(name="x", netrt_note=json.dumps({"version": 2}).encode())], "upgrade netrt"),
    ],
)
def test_no_number_in_a_file_is_trusted(path, protos, said):
    with pytest.raises(Error, match=f"the blob 'x': .*{said}"):
        read_blobs(store(path, *protos))


def test_a_cut_is_found_wherever_it_is(path):
    write_blobs(path, {"a": np.ones(2), "b": b"text", "c": np.ones(1)})
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(Error, match="cut short" if length > 3 else "cannot read"):
            read_blobs(path, lambda name: name == "a")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x80\x04\x95\x0a\0\0\0\0\0\0\0}\x94.", "pickle"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"\1\0\0\0\xff\xff\xff\xffx", "corrupt"),
        (b"\1\0\0\0\xff\xff\xff\x7fx\n", "cut short"),
    ],
)
def test_an_error_says_what_the_file_is(path, data, said):
    path.write_bytes(data)
    with pytest.raises(Error, match=said):
        read_blobs(path)


def test_the_keys_are_caffe2s(path):
    write_blobs(path, {"x": np.ones(3), "s": b"text"}, lambda name: Encoding(2))
    with path.open("rb") as file:
        assert [key for key, _ in read_records(file)] == [b"x#%0", b"x#%1", b"s"]


def test_a_mutation_gives_blobs_or_an_error(path):
    write_blobs(path, every_type(), lambda name: Encoding(4))
    for data in mutations(path.read_bytes(), 300):
        path.write_bytes(data)
        with contextlib.suppress(Error):
            assert read_blobs(path).names
