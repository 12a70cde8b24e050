"""From a graph of values to an ONNX file: names, order, and the bytes of the weights."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from netrt.errors import Error
from netrt.formats.atomic import remove_spares, replace_with_data, replacing
from netrt.ir.graph import walk
from netrt.ir.regions import Region
from netrt.onnx.writing.values import Body, OnnxValue, Port

OPSET, IR_VERSION = 18, 8  # the first with bitwise operators

_MOST_BYTES = 2**31 - 1  # of a protobuf message
_TENSOR_OVERHEAD = 32  # more than the tags and lengths around a tensor's bytes
_LEAST_EXTERNAL_BYTES = 1024  # shapes and axes stay inside, where shape inference looks for them
_ALIGNMENT = 4096  # so that a runtime can map the weights


def write_graph(
    name: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port], path: Path
) -> None:
    layout = _Layout(inputs, outputs)
    model = helper.make_model(
        layout.graph(name or "net"),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="netrt",
    )
    _write(model, layout.constants.values(), path)


def write_with_initializers(data: bytes, weights: Mapping[str, NDArray[Any]], path: Path) -> None:
    """A serialized model that has none yet."""
    model = onnx.ModelProto.FromString(data)
    plain = {
        name: x for name, x in weights.items() if x.dtype.kind in "biuf" and x.dtype.isbuiltin == 1
    }
    for name, x in plain.items():
        model.graph.initializer.add(name=name, data_type=_data_type(x.dtype), dims=x.shape)
    others = (numpy_helper.from_array(x, name) for name, x in weights.items() if name not in plain)
    model.graph.initializer.extend(others)
    _write(model, plain.values(), path)


def _write(model: onnx.ModelProto, arrays: Iterable[NDArray[Any]], path: Path) -> None:
    """The arrays are those of its first initializers."""
    tensors = list(zip(model.graph.initializer, arrays, strict=False))
    size = model.ByteSize() + sum(array.nbytes + _TENSOR_OVERHEAD for _, array in tensors)
    beside = path.with_name(f"{path.name}.data")
    outside = []
    for tensor, array in tensors:
        if size > _MOST_BYTES and array.nbytes >= _LEAST_EXTERNAL_BYTES:
            outside.append((tensor, array))
        else:
            tensor.raw_data = _little_endian(array).tobytes()

    def write_both(draft: Path, data_draft: Path, location: str) -> None:
        with data_draft.open("wb") as data:
            for tensor, array in outside:
                _store_outside(tensor, array, data, location)
        draft.write_bytes(model.SerializeToString(deterministic=True))

    if outside:
        replace_with_data(path, beside, write_both)
    else:
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString(deterministic=True))
        remove_spares(beside)


def _little_endian(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def _store_outside(
    tensor: onnx.TensorProto, array: NDArray[Any], file: BinaryIO, location: str
) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(_little_endian(array).data)


class _Layout:
    """Gives each value a name, and a place in the main graph or in a body."""

    def __init__(self, inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> None:
        if "" in inputs or "" in outputs:
            raise Error("expected names for all inputs and outputs, got an empty one")
        self._inputs, self._outputs = inputs, outputs
        self._taken, self._numbers = {*inputs, *outputs}, itertools.count(1)
        self._names = {(port.value, 0): name for name, port in inputs.items()}
        for name, (value, _) in outputs.items():
            if name in inputs and inputs[name].value is not value:
                raise Error(
                    f"the net overwrites its input {name!r}, and in ONNX an output cannot have "
                    "an input's name; give the result another one"
                )
            if value.array is None:
                self._names.setdefault(_source(value), name)
        self._operators: dict[Region | None, list[OnnxValue]] = {}
        self.constants: dict[str, NDArray[Any]] = {}
        for value in walk(port.value for port in outputs.values()):
            if value.array is not None:
                self.constants[self._name(value)] = value.array
            elif value.op not in ("parameter", "result"):
                self._operators.setdefault(value.scope, []).append(value)

    def graph(self, name: str) -> onnx.GraphProto:
        """Its initializers are those of `constants`, as yet without their bytes."""
        graph = self._graph(name, None, self._inputs.values(), self._outputs)
        for label, array in self.constants.items():
            graph.initializer.add(name=label, data_type=_data_type(array.dtype), dims=array.shape)
        return graph

    def _graph(
        self, name: str, scope: Region | None, inputs: Iterable[Port], outputs: Mapping[str, Port]
    ) -> onnx.GraphProto:
        nodes = [self._node(value) for value in self._operators.get(scope, ())]
        nodes += [
            helper.make_node("Identity", [self._name(value)], [output])
            for output, (value, _) in outputs.items()
            if self._name(value) != output
        ]
        declared = [_declaration(self._name(port.value), port) for port in inputs]
        return helper.make_graph(
            nodes, name, declared, [*map(_declaration, outputs, outputs.values())]
        )

    def _body(self, body: Body) -> onnx.GraphProto:
        outputs = {self._new_name("next"): port for port in body.outputs}
        return self._graph(self._new_name("step"), body.region, body.inputs, outputs)

    def _node(self, value: OnnxValue) -> onnx.NodeProto:
        attributes: dict[str, Any] = {
            key: _data_type(x) if isinstance(x, np.dtype) else x
            for key, x in value.attributes.items()
        }
        attributes |= {key: self._body(body) for key, body in value.bodies.items()}
        results = [self._result_name(value, index) for index in range(value.results)]
        return helper.make_node(value.op, [*map(self._name, value.operands)], results, **attributes)

    def _name(self, value: OnnxValue) -> str:
        return self._result_name(*_source(value))

    def _result_name(self, value: OnnxValue, index: int) -> str:
        if (value, index) not in self._names:
            self._names[value, index] = self._new_name(value.label or value.op.lower())
        return self._names[value, index]

    def _new_name(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._numbers)}"
        self._taken.add(name)
        return name


def _source(value: OnnxValue) -> tuple[OnnxValue, int]:
    """The operator that gives a value, and which of its results it is."""
    return (value.operands[0], value.index) if value.op == "result" else (value, 0)


def _data_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _declaration(name: str, port: Port) -> onnx.ValueInfoProto:
    shape = [dim if isinstance(dim, int) else str(dim) for dim in port.shape]
    return helper.make_tensor_value_info(name, _data_type(port.value.dtype), shape)
