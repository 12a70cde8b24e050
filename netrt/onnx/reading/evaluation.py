"""Running a graph's nodes on any `xp`. A node whose inputs are all known is computed at once."""

import functools
import re
import zlib
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from netrt.compiler.passes.constants import FEWEST_NARROW, distinct
from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, moved
from netrt.devices.memory import check_shape
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.onnx.reading import operators, sizes
from netrt.onnx.reading.graph import OnnxGraph, OnnxNode, parse_nodes, schema_of, versions_of
from netrt.onnx.reading.sizes import Sizes
from netrt.onnx.reading.table import RULES, Rule, plain
from netrt.operators.random import RandomKey

Scope = MutableMapping[str, Any]

# What NumPy, and rules, raise for shapes, types and attributes that do not go together.
_BAD_OPERANDS = (
    *(ValueError, TypeError, LookupError, ArithmeticError),
    *(AttributeError, MemoryError, RecursionError),
)


class NeedsValue(Untraceable):
    """A rule needs the elements of a traced array."""

    def __init__(self, array: object) -> None:
        super().__init__("a shape or a branch depends on values")
        self.array = array


class NodeError(Error):
    """Its message names the node."""


def is_known_operator(node: OnnxNode) -> bool:
    return node.type in RULES or _function_version(node) is not None


def draws_numbers(node: OnnxNode) -> bool:
    inner = (each for body in node.bodies for each in body.walk())
    return any(each.type in operators.RANDOM for each in (node, *inner))


class Evaluation:
    """One run of some nodes. It is the `Operation` of their rules."""

    node: OnnxNode

    def __init__(self, xp: Arrays, scope: Scope, key: RandomKey | None) -> None:
        self.xp, self._scope, self._key = xp, scope, key

    def run_nodes(self, nodes: Sequence[OnnxNode], outputs: Sequence[str]) -> list[Any]:
        """After an error, `node` is the one that raised it."""
        scope, last_reader = self._scope, {name: x for x in nodes for name in x.reads}
        own = {name for node in nodes for name in node.outputs} - {*outputs}
        for self.node in nodes:
            for name, value in zip(self.node.outputs, self._results(), strict=False):
                scope[name] = value
            for name in self.node.reads:
                if name in own and last_reader[name] is self.node:
                    scope.pop(name, None)
        return [scope[name] for name in outputs]

    def _results(self) -> Sequence[Any]:
        node = self.node
        inputs: list[Any] = [self._scope[name] if name else None for name in node.inputs]
        try:
            results = self._symbolic(inputs) or self._applied(inputs)
            if len(results) < max((i + 1 for i, x in enumerate(node.outputs) if x), default=0):
                raise Error(f"it gives {len(results)} outputs, but {len(node.outputs)} are named")
            for y in results:
                if isinstance(y, Traced):
                    check_shape([*map(y.xp.example, y.shape)], y.dtype)
            return [np.asarray(y) if isinstance(y, np.generic) else y for y in results]
        except (Untraceable, NodeError):
            raise
        except (Error, *_BAD_OPERANDS) as error:
            types = (f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else "_" for x in inputs)
            result = next(filter(None, node.outputs), "")
            raise NodeError(f"{node.type}({', '.join(types)}) -> {result!r}: {error}") from error

    def _symbolic(self, inputs: list[Any]) -> list[Any] | None:
        given = [x for x in inputs if x is not None]
        if not any(isinstance(x, Sizes) for x in given) or not all(map(sizes.is_shape_like, given)):
            return None
        if (result := sizes.computed(self.node, given)) is not None:
            return [result]
        rule = RULES.get(self.node.type)
        count = len(inputs) if rule and rule.variadic else 1
        if not rule or not rule.rearranges or any(isinstance(x, Sizes) for x in inputs[count:]):
            return None
        # The rule moves the elements' numbers.
        pool: list[Any] = []
        numbered = []
        for x in inputs[:count]:
            numbered.append(np.arange(len(pool), len(pool) + x.size).reshape(x.shape))
            pool += sizes.items_of(x).flat
        results = self._on_host()._called(rule, [*numbered, *inputs[count:]])
        dtype = inputs[0].dtype
        return [sizes.sizes_or_array([pool[i] for i in y.flat], y.shape, dtype) for y in results]

    def _applied(self, inputs: list[Any]) -> Sequence[Any]:
        node = self.node
        is_known = self.xp is not HOST.arrays and all(_is_known(self._scope[x]) for x in node.reads)
        is_folded = is_known and not draws_numbers(node) and not _widens_a_weight(node, inputs)
        evaluation = self._on_host() if is_folded else self
        if node.type not in RULES:
            return evaluation._function(inputs)
        return evaluation._called(RULES[node.type], inputs)

    def _on_host(self) -> "Evaluation":
        evaluation = Evaluation(HOST.arrays, self._scope, None)
        evaluation.node = self.node
        return evaluation

    def _called(self, rule: Rule, inputs: list[Any]) -> Sequence[Any]:
        attributes = {_snake_case(name): x for name, x in self.node.attributes.items()}
        if unknown := sorted(attributes.keys() - rule.attributes):
            raise Error(f"netrt lacks its attribute {unknown[0]!r}")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        forms = [*rule.forms, *[rule.variadic or "value"] * (len(inputs) - len(rule.forms))]
        operands: list[Any] = [
            None if x is None else getattr(self, form)(x)
            for x, form in zip(inputs, forms, strict=False)
        ]
        is_half = rule.widens and operands[0].dtype == np.float16
        if is_half:
            operands = [p.widened(x) if hasattr(x, "dtype") else x for x in operands]
        results = rule.function(self, *operands, **attributes)
        results = results if isinstance(results, list) else [results]
        return [y.astype(np.float16) if is_half and y.dtype.kind == "f" else y for y in results]

    def _function(self, inputs: list[Any]) -> list[Any]:
        """An operator that ONNX itself defines by others."""
        types = [_type_of(x).SerializeToString() for x in inputs]
        node = self.node
        body = _function_body(node.proto.SerializeToString(), node.version, *types)
        scope = dict(body.constants) | dict.fromkeys(body.inputs)
        scope.update(zip(body.inputs, inputs, strict=False))
        named = [x for x, name in zip(body.outputs, node.outputs, strict=False) if name]
        results = iter(Evaluation(self.xp, scope, self._key).run_nodes(body.nodes, named))
        return [next(results) if name else None for name in node.outputs]

    # For the rules

    @property
    def is_traced(self) -> bool:
        return isinstance(self.xp, Tracer)

    @property
    def key(self) -> RandomKey:
        """This node's own."""
        assert self._key is not None
        return self._key.within(zlib.crc32(self.node.outputs[0].encode()))

    def value(self, value: Any) -> Any:
        return value

    def array(self, value: Any) -> Array:
        xp = self.xp
        if isinstance(value, tuple) or value is None:
            raise Error("expected a tensor, got a sequence or an empty optional")
        if isinstance(value, Sizes):
            return xp.from_extents([*value.items.flat], value.dtype).reshape(value.shape)
        plain(value.dtype)
        if isinstance(value, np.ndarray | np.generic) and xp is not HOST.arrays:
            return xp.broadcast_to(
                xp.constant(distinct(np.asarray(value)), value.dtype), value.shape
            )
        array: Array = value
        return array

    def ints(self, value: Any) -> list[int]:
        if isinstance(value, Sizes):
            return [*value.items.flat]
        return [*map(int, self.known(value).flat)]

    def known(self, value: Any) -> NDArray[Any]:
        if isinstance(value, Traced):
            raise NeedsValue(value)
        if isinstance(value, Sizes):
            return np.array([*map(int, value.items.flat)], value.dtype).reshape(value.shape)
        return np.asarray(moved(value, HOST))

    def on_host(self, value: Any) -> NDArray[Any]:
        if isinstance(value, Traced | Sizes):
            raise Untraceable("its result's shape depends on values")
        return self.known(value)

    def run(self, body: OnnxGraph, inputs: Sequence[Any], step: Any = None) -> list[Any]:
        own = {**body.constants, **dict(zip(body.inputs, inputs, strict=True))}
        key = self._key and (self._key if step is None else self._key.within(step))
        evaluation = Evaluation(self.xp, ChainMap(own, self._scope), key)
        return evaluation.run_nodes(body.nodes, body.outputs)


def _widens_a_weight(node: OnnxNode, inputs: Sequence[Any]) -> bool:
    """That is left to the compiler, which keeps it narrow."""
    if node.type != "Cast" or node.attributes.get("to") != onnx.TensorProto.FLOAT:
        return False
    x, types = inputs[0], ("int8", "float16", "bfloat16")
    return isinstance(x, np.ndarray) and x.size >= FEWEST_NARROW and x.dtype.name in types


def _is_known(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_known, value))
    return value is None or isinstance(value, np.ndarray)


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _function_version(node: OnnxNode) -> int | None:
    """The opset of the body that is nearest to the node's."""
    schema: Any = schema_of(node.type, node.version)
    versions = schema.all_function_opset_versions if schema else []
    return min(versions, key=lambda x: (x > node.version, abs(x - node.version)), default=None)


@functools.lru_cache(1024)
def _function_body(data: bytes, opset: int, *types: bytes) -> OnnxGraph:
    proto = onnx.NodeProto.FromString(data)
    schema: Any = schema_of(proto.op_type, opset)
    version = _function_version(OnnxNode(proto.op_type, (), (), {}, opset, proto))
    if version in schema.context_dependent_function_opset_versions:
        text = schema.get_context_dependent_function_with_opset_version(version, data, [*types])
    else:
        text = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Error("ONNX has no definition of it for these inputs and attributes")
    given = {name: each.default_value for name, each in schema.attributes.items()}
    _bind_attributes(function.node, given | {each.name: each for each in proto.attribute})
    outputs = [*function.output[: len(proto.output)]]
    versions = {"": version or opset, **versions_of(function.opset_import)}
    wanted = [name for name, actual in zip(outputs, proto.output, strict=False) if actual]
    body = parse_nodes(function.node, [*function.input], wanted, versions, depth=1)
    body.outputs = outputs
    return body


def _bind_attributes(nodes: Sequence[onnx.NodeProto], given: dict[str, Any]) -> None:
    for node in nodes:
        for attribute in [*node.attribute]:
            _bind_attributes(attribute.g.node, given)
            if (name := attribute.name) and attribute.ref_attr_name:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
                if not attribute.type:
                    node.attribute.remove(attribute)
