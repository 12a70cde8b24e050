"""A file that cannot run is refused as it is loaded."""

import onnx
import pytest

from netrt import Error, Predictor
from tests.onnx.built import detector, model_proto, write


def nested(depth):
    inner = f"y{depth} = Identity(x)"
    for level in reversed(range(depth)):
        inner = f"""y{level} = If(c) <then_branch = a () => (y{level + 1}) {{ {inner} }},
            else_branch = b () => (z) {{ z = Neg(x) }}>"""
    return f"(float[1] x, bool c) => (y0) {{ {inner} }}"


def doubling(levels):
    """Each function calls the next one twice."""
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = (f"{head} f{i} (a) => (c) {{ b = local.f{i + 1}(a) c = local.f{i + 1}(b) }}"
             for i in range(levels))  # fmt: skip
    last = f"{head} f{levels} (a) => (b) {{ b = Neg(a) }}"
    return f"(float[1] x) => (y) {{ y = local.f0(x) }} {' '.join(calls)} {last}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[1] x) => (y) { a = com.microsoft.Unheard(x) b = Unknown(a) y = Unknown(b) }",
            "netrt lacks: Unknown, com.microsoft.Unheard",
        ),
        ("(float[1] x) => (y) { a = Add(x, y) y = Neg(a) }", "cycle"),
        ("(float[1] x) => (y) { y = Neg(x) y = Abs(x) }", "defines 'y' twice"),
        ("(float[1] x) => (y) { y = Add(x, w) }", "nothing in it defines 'w'"),
        ('(float[1] x) => (y) { y = Softmax<axis = "last">(x) }', "'axis' .* wrong type"),
        (doubling(30), "takes up to 1,000,000"),
        (doubling(1).replace("b = Neg(a)", "b = local.f0(a)"), "call themselves"),
    ],
    ids=["operators", "cycle", "twice", "undefined", "attribute", "size", "recursion"],
)
def test_a_bad_graph(tmp_path, text, message):
    with pytest.raises(Error, match=f"model.onnx.*{message}"):
        Predictor.load(write(tmp_path, text))


def test_deep_nesting(tmp_path):
    assert Predictor.load(write(tmp_path, nested(20))).run({"x": [2], "c": True})["y0"] == 2
    model = model_proto(nested(1))
    graph = model.graph
    for _ in range(40):
        graph.node[0].attribute[0].g.node[0].CopyFrom(model_proto(nested(1)).graph.node[0])
        graph = graph.node[0].attribute[0].g
    (tmp_path / "deep.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Error, match=r"deep\.onnx"):
        Predictor.load(tmp_path / "deep.onnx")


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range(tmp_path, opset):
    with pytest.raises(Error, match=f"opset {opset}, and netrt reads 7 to"):
        Predictor.load(write(tmp_path, "(float[1] x) => (y) { y = Neg(x) }", opset))


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_cut_file(tmp_path, share):
    data = (path := detector(tmp_path)).read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(Error, match=r"model\.onnx"):
        Predictor.load(path)


def test_a_weight_that_claims_to_be_huge(tmp_path):
    model = model_proto("(float[1] x) => (y) { y = Add(x, w) }", w=(1,))
    model.graph.initializer[0].dims[:] = [1 << 30, 1 << 30]
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(Error, match=r"model\.onnx"):
        Predictor.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("location", ["../outside", "absolute", "missing"])
def test_external_data_must_be_in_the_models_folder(tmp_path, location):
    (outside := tmp_path / "outside").write_bytes(bytes(4))
    model = model_proto("(float[1] x) => (y) { y = Add(x, w) }", w=(1,))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.replace("absolute", str(outside)))
    (path := tmp_path / "folder" / "model.onnx").parent.mkdir()
    path.write_bytes(model.SerializeToString())
    with pytest.raises(Error, match="within the model's folder"):
        Predictor.load(path)


def test_a_name_that_is_not_text(tmp_path):
    path = detector(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"batch", b"b\xfftch"))
    with pytest.raises(Error, match="not UTF-8"):
        Predictor.load(path)
