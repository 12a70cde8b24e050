"""An ONNX graph as plain data: sorted, checked against the schemas, and with arrays for tensors."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, helper, numpy_helper

from netrt.devices.memory import check_allocation
from netrt.errors import Error

MOST_NESTING = 32

Versions = Mapping[str, int]  # of the opsets, by domain


@dataclass(eq=False)
class OnnxNode:
    """An omitted input or output has the name ""."""

    type: str  # outside the default domain, as "com.microsoft.Gelu"
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    version: int  # of its opset
    proto: onnx.NodeProto

    def __str__(self) -> str:
        return f"{self.type} -> {next(filter(None, self.outputs), '')!r}"

    @property
    def bodies(self) -> list[OnnxGraph]:
        return [x for x in self.attributes.values() if isinstance(x, OnnxGraph)]

    @functools.cached_property
    def reads(self) -> list[str]:
        """Its inputs, and what its bodies read from outside."""
        outer = (name for body in self.bodies for name in body.free)
        return [*dict.fromkeys(filter(None, (*self.inputs, *outer)))]


@dataclass(eq=False)
class OnnxGraph:
    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[OnnxNode]
    constants: Mapping[str, NDArray[Any]]  # its initializers, and what `Constant` nodes give
    output_types: Sequence[onnx.TypeProto] = ()

    @functools.cached_property
    def free(self) -> list[str]:
        """What it reads from the graphs around it."""
        own = {*self.inputs, *self.constants, *(name for x in self.nodes for name in x.outputs)}
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return [*dict.fromkeys(name for name in read if name not in own)]

    def walk(self) -> Iterator[OnnxNode]:
        """Its nodes, and those of their bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()


def needed(
    nodes: Sequence[OnnxNode], outputs: Iterable[str], given: Collection[str] = ()
) -> list[OnnxNode]:
    """Those of the sorted nodes that lead from the `given` values to the outputs."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if any(name in wanted and name not in given for name in node.outputs):
            kept.append(node)
            wanted.update(node.reads)
    return kept[::-1]


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> Versions:
    return {_domain(each.domain): each.version for each in imports}


def parse_graph(
    graph: onnx.GraphProto,
    versions: Versions,
    depth: int = 0,
    initializers: Mapping[str, NDArray[Any]] | None = None,
) -> OnnxGraph:
    constants = {**(initializers or {}), **{x.name: to_array(x) for x in graph.initializer}}
    constants |= {tensor.values.name: _dense(tensor) for tensor in graph.sparse_initializer}
    inputs = [each.name for each in graph.input if depth or each.name not in constants]
    outputs = [each.name for each in graph.output]
    parsed = parse_nodes(graph.node, inputs, outputs, versions, depth, constants)
    parsed.output_types = [_detached(each.type) for each in graph.output]
    return parsed


def parse_nodes(
    protos: Iterable[onnx.NodeProto],
    inputs: Sequence[str],
    outputs: Sequence[str],
    versions: Versions,
    depth: int = 0,
    initializers: Mapping[str, NDArray[Any]] | None = None,
) -> OnnxGraph:
    if depth > MOST_NESTING:
        raise Error(f"its graphs are nested more than {MOST_NESTING} deep")
    constants, nodes = dict(initializers or {}), []
    for node in (_node(proto, versions, depth) for proto in protos):
        if node.type == "Constant":
            (name,), ((kind, value),) = node.outputs, node.attributes.items()
            constants[name] = np.asarray(value, np.float32 if "float" in kind else None)
        else:
            nodes.append(node)
    ordered = _sorted(nodes, {*inputs, *constants})
    return OnnxGraph(
        inputs, outputs, ordered if depth == 0 else needed(ordered, outputs), constants
    )


def to_array(tensor: onnx.TensorProto) -> NDArray[Any]:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise Error(f"the data of {tensor.name!r} is in another file")
    check_allocation(tensor.dims, np.uint8)
    array = numpy_helper.to_array(tensor)
    array.flags.writeable = False
    return array


@functools.lru_cache(1024)
def schema_of(op_type: str, version: int) -> onnx.defs.OpSchema | None:
    """Only the default domain has them."""
    has_one = onnx.defs.has(op_type, min(version, onnx.defs.onnx_opset_version()))
    return onnx.defs.get_schema(op_type, min(version, 1 << 20)) if has_one else None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _detached(message: Any) -> Any:
    """A part of a message keeps all of it alive, weights included."""
    return type(message).FromString(message.SerializeToString())


def _node(proto: onnx.NodeProto, versions: Versions, depth: int) -> OnnxNode:
    domain = _domain(proto.domain)
    if domain not in versions:
        raise Error(f"it has the operator {proto.op_type!r} of {domain!r}, but no such opset")
    name = f"{domain}.{proto.op_type}" if domain else proto.op_type
    schema = None if domain else schema_of(name, versions[domain])
    declared: Any = schema.attributes if schema and proto.attribute else {}
    attributes = {}
    for attribute in proto.attribute:
        if attribute.name in declared and declared[attribute.name].type.value != attribute.type:
            raise Error(f"the attribute {attribute.name!r} of a {name} has the wrong type")
        attributes[attribute.name] = _value(attribute, versions, depth)
    is_bulky = any(isinstance(x, OnnxGraph | np.ndarray) for x in attributes.values())
    kept = onnx.NodeProto() if is_bulky else _detached(proto)  # only function bodies need it
    return OnnxNode(name, [*proto.input], [*proto.output], attributes, versions[domain], kept)


def _value(attribute: AttributeProto, versions: Versions, depth: int) -> Any:
    match attribute.type:
        case AttributeProto.GRAPH:
            return parse_graph(attribute.g, versions, depth + 1)
        case AttributeProto.TENSOR:
            return to_array(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return _dense(attribute.sparse_tensor)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
    return helper.get_attribute_value(attribute)


def _dense(sparse: onnx.SparseTensorProto) -> NDArray[Any]:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    check_allocation(sparse.dims, values.dtype)
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.reshape(-1)[indices] = values
    return dense


def _sorted(nodes: Sequence[OnnxNode], given: Collection[str]) -> Sequence[OnnxNode]:
    """The file's own order, unless some node comes too early."""
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise Error(f"it defines {name!r} twice")
            makers[name] = number
    needs = {i: [makers[x] for x in node.reads if x in makers] for i, node in enumerate(nodes)}
    if all(maker < number for number, each in needs.items() for maker in each):
        return nodes
    try:
        return [nodes[number] for number in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise Error(f"its graph has a cycle, through {nodes[error.args[1][0]]}") from None
