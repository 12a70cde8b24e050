"""A program as the message of proto/program.proto, without its weights, and back."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

import numpy as np
from google.protobuf.message import DecodeError

from netrt.devices.windows import Window
from netrt.errors import Error
from netrt.ir import dims
from netrt.ir import primitives as p
from netrt.ir.dims import Atom, Dim, Dims, FloorDiv, Minimum, Polynomial
from netrt.ir.graph import Node, walk
from netrt.ir.program import Check, Guard, Program
from netrt.ir.regions import Branch, Pullback, Region, Scan, While
from netrt.ir.verifier import InvalidGraph
from netrt.proto import program_pb2 as pb

_REGIONS = {kind.__name__: kind for kind in (Scan, While, Branch, Pullback)}
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefd"}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# What building nodes raises, where a file has other attributes or operands than their primitive.
_MALFORMED = DecodeError, InvalidGraph, ArithmeticError, AttributeError, LookupError, TypeError


def to_bytes(program: Program) -> bytes:
    stored = pb.Program()
    regions: dict[Region, int] = {}

    def value(x: Any) -> pb.Value:
        if isinstance(x, Region):
            if x not in regions:
                fields = {name: value(field) for name, field in vars(x).items()}
                regions[x] = len(stored.regions)
                stored.regions.add(kind=type(x).__name__, fields=fields)
            return pb.Value(region=regions[x])
        return _plain_value(x)

    numbers = {node: number for number, node in enumerate(walk(program.roots))}
    for node in numbers:
        attributes = {name: value(x) for name, x in node.op.attributes.items()}
        operands = [numbers[x] for x in node.inputs]
        stored.nodes.add(primitive=node.op.name, operands=operands, attributes=attributes)
    for name, (shape, dtype) in program.inputs.items():
        stored.inputs.add(name=name, dtype=dtype.name, shape=map(value, shape))
    for name, node in program.outputs.items():
        stored.outputs.add(name=name, node=numbers[node], feeds=program.states.get(name, ""))
    for message, failed in program.checks:
        stored.checks.add(message=message, node=numbers[failed])
    for dim, nonzero in program.guards:
        stored.guards.add(dim=value(dim), nonzero=nonzero)
    return stored.SerializeToString(deterministic=True)


def _plain_value(x: Any) -> pb.Value:
    match x:
        case None:
            return pb.Value()
        case bool():
            return pb.Value(flag=x)
        case int():
            return pb.Value(integer=x) if x < 1 << 63 else pb.Value(unsigned=x)
        case float():
            return pb.Value(real=x)
        case bytes():
            return pb.Value(data=x)
        case tuple():
            return pb.Value(list=_values(*x))
        case Polynomial(terms):
            stored = [pb.Term(factor=factor, atoms=map(_atom, atoms)) for atoms, factor in terms]
            return pb.Value(polynomial=pb.Polynomial(terms=stored))
    return pb.Value(text=x.value if isinstance(x, p.Reduction) else str(x))


def _values(*items: Any) -> pb.Values:
    return pb.Values(items=map(_plain_value, items))


def _atom(atom: Atom) -> pb.Atom:
    match atom:
        case FloorDiv(dividend, divisor):
            return pb.Atom(floor_div=_values(dividend, divisor))
        case Minimum(left, right):
            return pb.Atom(minimum=_values(left, right))
    return pb.Atom(symbol=atom)


def from_bytes(data: bytes) -> Program:
    """It trusts nothing: each attribute has its declared type, and each node its type rule's."""
    try:
        program = _Reader().program(pb.Program.FromString(data))
        program.verify()
    except (*_MALFORMED, ValueError, RecursionError) as error:
        raise Error(f"the program is corrupt: {error}") from None
    return program


class _Reader:
    def __init__(self) -> None:
        self._regions: list[Region] = []
        self._readers: dict[Any, Callable[[pb.Value], Any]] = {
            int: _integer,
            bool: lambda x: _field(x, "flag"),
            bytes: lambda x: _field(x, "data"),
            str: lambda x: _name(_field(x, "text")),
            float: _number,
            Dim: _dim,
            Dim | None: _optional(_dim),
            Dims: _tuple_of(_dim),
            float | Dim: lambda x: _dim(x) if x.HasField("polynomial") else _number(x),
            tuple[int, ...]: _tuple_of(_integer),
            tuple[Window, ...]: _tuple_of(lambda x: Window(*_tuple_of(_integer)(x))),
            p.DType: lambda x: _DTYPES[_field(x, "text")],
            p.Reduction: lambda x: p.Reduction(_field(x, "text")),
        }

    def program(self, stored: pb.Program) -> Program:
        for region in stored.regions:
            kind = _REGIONS[region.kind]
            self._regions.append(kind(**self._fields(get_type_hints(kind), region.fields)))
        nodes: list[Node] = []
        for node in stored.nodes:
            if (op := p.PRIMITIVES.get(node.primitive)) is None:
                raise Error(
                    f"this netrt lacks the primitive {node.primitive!r}: it needs a newer one"
                )
            if dataclasses.is_dataclass(op) and isinstance(op, type):
                op = op(**self._fields(op.attribute_types, node.attributes))
            assert isinstance(op, p.Primitive)
            nodes.append(Node(op, [nodes[index] for index in node.operands]))
        guards = [(_dim(guard.dim), guard.nonzero) for guard in stored.guards]
        return Program(
            {x.name: p.ArrayType((*map(_dim, x.shape),), _DTYPES[x.dtype]) for x in stored.inputs},
            {output.name: nodes[output.node] for output in stored.outputs},
            [Check(check.message, nodes[check.node]) for check in stored.checks],
            [Guard(dim, nonzero) for dim, nonzero in guards if isinstance(dim, Polynomial)],
            states={output.name: output.feeds for output in stored.outputs if output.feeds},
        )

    def _fields(self, types: Mapping[str, Any], stored: Mapping[str, pb.Value]) -> dict[str, Any]:
        if types.keys() != set(stored):
            raise ValueError(f"expected the attributes {sorted(types)}, got {sorted(stored)}")
        return {name: self._value(kind, stored[name]) for name, kind in types.items()}

    def _value(self, kind: Any, stored: pb.Value) -> Any:
        if kind in self._readers:
            return self._readers[kind](stored)
        region = self._regions[stored.region] if stored.HasField("region") else None
        if not isinstance(region, kind):
            raise ValueError(f"expected a region of the kind {kind}")
        return region


def _field(stored: pb.Value, *kinds: str) -> Any:
    if (kind := stored.WhichOneof("kind")) not in kinds:
        raise ValueError(f"expected a value of the kind {kinds[0]}, got {kind}")
    return getattr(stored, str(kind))


def _integer(stored: pb.Value) -> Any:
    return _field(stored, "integer")


def _number(stored: pb.Value) -> Any:
    return _field(stored, "real", "integer", "unsigned", "flag")


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} is no name for a symbol or a region")
    return text


def _optional(read: Callable[[pb.Value], Any]) -> Callable[[pb.Value], Any]:
    return lambda stored: read(stored) if stored.WhichOneof("kind") else None


def _tuple_of(read: Callable[[pb.Value], Any]) -> Callable[[pb.Value], Any]:
    return lambda stored: tuple(map(read, _field(stored, "list").items))


def _dim(stored: pb.Value) -> Dim:
    def factor(atom: pb.Atom) -> Dim:
        if atom.HasField("floor_div"):
            dividend, divisor = atom.floor_div.items
            return _dim(dividend) // int(_integer(divisor))
        if atom.HasField("minimum"):
            return dims.minimum(*map(_dim, atom.minimum.items))
        return dims.symbol(_name(atom.symbol))

    if not stored.HasField("polynomial"):
        return int(_integer(stored))
    return dims.total(
        x.factor * dims.product(map(factor, x.atoms)) for x in stored.polynomial.terms
    )
