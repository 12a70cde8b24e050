"""From the bytes of an ONNX file to a checked graph. It trusts nothing in them."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, helper

from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.onnx.reading.evaluation import is_known_operator
from netrt.onnx.reading.graph import (
    MOST_NESTING,
    OnnxGraph,
    needed,
    parse_graph,
    to_array,
    versions_of,
)

OLDEST_OPSET = 7
MOST_NODES = 1_000_000  # once its functions are inlined

# What protobuf, NumPy and the onnx package raise for fields that do not go together.
_MALFORMED = (
    *(DecodeError, onnx.checker.ValidationError, RuntimeError, AssertionError),
    *(ValueError, TypeError, LookupError, OverflowError),
)


# A type's name, and the shape, as far as the file tells. A free dim is its name, or "?".
Declared: TypeAlias = tuple[str | None, list[int | str] | None]


class OnnxFile(NamedTuple):
    graph: OnnxGraph
    inputs: dict[str, Declared]
    outputs: dict[str, Declared]
    opset: int

    @property
    def lacking_operators(self) -> list[str]:
        """Of those that its outputs need."""
        nodes = needed(self.graph.nodes, self.graph.outputs)
        every = OnnxGraph((), (), nodes, {}).walk()
        return sorted({node.type for node in every if not is_known_operator(node)})


@contextlib.contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _MALFORMED as error:
        raise Error(f"it is cut or corrupt: {str(error).strip() or repr(error)}") from None


def take_apart(data: bytes, folder: Path) -> tuple[bytes, dict[str, NDArray[Any]], bool]:
    """The model without its initializers, those as arrays, and whether any was in another file."""
    with _well_formed():
        model = onnx.ModelProto.FromString(data)
        outside = [x for x in _tensors(model) if x.data_location == onnx.TensorProto.EXTERNAL]
        for tensor in outside:
            _load_external(tensor, folder)
        weights = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
        del model.graph.initializer[:]
        return model.SerializeToString(deterministic=True), weights, bool(outside)


def parse(data: bytes, weights: Mapping[str, NDArray[Any]]) -> OnnxFile:
    """From what `take_apart` gives."""
    with _well_formed():
        model = onnx.ModelProto.FromString(data)
        if not model.graph.output:
            raise Error("it is cut or corrupt: its ONNX graph has no outputs")
        _check_size(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        versions = versions_of(model.opset_import)
        if not OLDEST_OPSET <= versions.get("", OLDEST_OPSET) <= onnx.defs.onnx_opset_version():
            raise Error(
                f"it is of opset {versions['']}, and netrt reads {OLDEST_OPSET} to "
                f"{onnx.defs.onnx_opset_version()}, the newest that the package onnx knows"
            )
        graph = parse_graph(model.graph, versions, initializers=weights)
        if graph.free:
            raise Error(f"nothing in it defines {graph.free[0]!r}")
        inputs = {x.name: _declared(x) for x in model.graph.input if x.name in graph.inputs}
        outputs = {x.name: _declared(x) for x in model.graph.output}
        return OnnxFile(graph, inputs, outputs, versions.get("", 0))


def _declared(value: onnx.ValueInfoProto) -> Declared:
    kind = (
        value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    )
    tensor = kind.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
    shape = [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim
    ]
    if any(isinstance(x, bytes) for x in (value.name, *shape)):  # as protobuf gives such a string
        raise ValueError("a name is not UTF-8")
    return dtype, shape if tensor.HasField("shape") else None


def _nodes(protos: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in protos:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(each.node for each in model.functions)):
        for attribute in (x for node in _nodes(nodes) for x in node.attribute):
            yield from (attribute.t, *attribute.g.initializer)


def _load_external(tensor: onnx.TensorProto, folder: Path) -> None:
    """The onnx package refuses a path that leaves the folder, and a link."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    location = place.get("location", "")
    try:
        check_allocation([int(place.get("length", 0))], np.uint8)
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise Error(
            f"expected the data of {tensor.name!r} in a plain file {location!r} within the "
            f"model's folder: {error}"
        ) from None


def _check_size(model: onnx.ModelProto) -> None:
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        return sum(inlined((x.domain, x.op_type, x.overload), depth) for x in _nodes(nodes))

    @functools.cache
    def inlined(key: tuple[str, str, str], depth: int) -> int:
        if depth > MOST_NESTING:
            raise Error(f"its functions call themselves, or nest more than {MOST_NESTING} deep")
        return 1 + size(functions[key].node, depth + 1) if key in functions else 1

    if (count := size(model.graph.node, 0)) > MOST_NODES:
        raise Error(f"it has {count:,} nodes, and netrt takes up to {MOST_NODES:,}")
