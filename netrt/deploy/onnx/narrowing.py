"""An ONNX model whose matrices are narrow. `Cast` and `Mul` widen them, in any runtime."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from netrt.deploy.narrow_weights import is_matrix, stored_as
from netrt.deploy.onnx.model import OnnxModel
from netrt.errors import Error
from netrt.graph.rewrite import unused_name

_FIRST_WITH_BFLOAT16 = 13


def narrowed_onnx(model: OnnxModel, kind: str, stays_onnx: bool) -> OnnxModel:
    if kind == "bfloat16" and stays_onnx and model.file.opset < _FIRST_WITH_BFLOAT16:
        raise Error(f"ONNX has no bfloat16 in opset {model.file.opset}: write a .safetensors file")
    proto, weights = onnx.ModelProto.FromString(model.stored[0]), dict(model.weights)
    graphs = [*_graphs(proto.graph)]
    nodes = [node for graph in graphs for node in graph.node]
    taken = {*weights, *(name for node in nodes for name in (*node.input, *node.output))}
    readers = {node.input[at]: (node, at) for node in nodes for at in range(len(node.input))}
    for graph in graphs:
        own, widening = {}, []
        for name, x in _matrices(graph, weights if graph is graphs[0] else {}).items():
            if (stored := stored_as(kind, x, _inner_axes(x, *readers.get(name, ())))) is None:
                continue
            taken.update(
                names := [unused_name(f"{name}/{role}", taken) for role in (kind, "scale")]
            )
            taken.add(wide := name if stored[1] is None else unused_name(f"{name}/steps", taken))
            weights[names[0]], own[name] = _typed(stored[0], kind), x
            widening.append(helper.make_node("Cast", names[:1], [wide], to=onnx.TensorProto.FLOAT))
            if stored[1] is not None:
                weights[names[1]] = stored[1]
                widening.append(helper.make_node("Mul", [wide, names[1]], [name]))
        fields: list[Any] = [graph.node, graph.initializer, *[graph.input] * (graph is graphs[0])]
        for field in fields:
            for at in reversed(range(len(field))):
                if own.keys() & (field[at].output if field is graph.node else [field[at].name]):
                    del field[at]
        for node in reversed(widening):
            graph.node.insert(0, node)
        weights = {name: x for name, x in weights.items() if own.get(name) is not x}
    proto.ir_version = max(proto.ir_version, 4)  # before it, each initializer was also an input
    return OnnxModel.of(proto.SerializeToString(deterministic=True), weights)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from _graphs(attribute.g) if attribute.HasField("g") else ()


def _matrices(graph: onnx.GraphProto, given: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    tensors = {x.name: x for x in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    arrays = {**given, **{name: numpy_helper.to_array(x) for name, x in tensors.items()}}
    return {name: x for name, x in arrays.items() if is_matrix(x)}


def _inner_axes(x: NDArray[Any], reader: Any = None, place: int = 0) -> tuple[int, ...]:
    """Those that a product sums over. Unless the reader tells, they are as in PyTorch."""
    kind, every = reader.op_type if reader and place else None, range(x.ndim)
    if kind in ("LSTM", "GRU", "RNN"):
        return (x.ndim - 1,)
    if kind == "ConvTranspose":
        return (0, *every[2:])
    is_plain_gemm = kind == "Gemm" and not any(a.name == "transB" and a.i for a in reader.attribute)
    return (x.ndim - 2,) if kind == "MatMul" or is_plain_gemm else tuple(every[1:])


def _typed(data: NDArray[Any], kind: str) -> NDArray[Any]:
    bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    return data.view(bfloat16) if kind == "bfloat16" else data
