from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Program(_message.Message):
    __slots__ = ("inputs", "regions", "nodes", "outputs", "checks", "guards")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    GUARDS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    checks: _containers.RepeatedCompositeFieldContainer[Check]
    guards: _containers.RepeatedCompositeFieldContainer[Guard]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ..., checks: _Optional[_Iterable[_Union[Check, _Mapping]]] = ..., guards: _Optional[_Iterable[_Union[Guard, _Mapping]]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("name", "node", "feeds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    FEEDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    node: int
    feeds: str
    def __init__(self, name: _Optional[str] = ..., node: _Optional[int] = ..., feeds: _Optional[str] = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ("kind", "fields")
    class FieldsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    fields: _containers.MessageMap[str, Value]
    def __init__(self, kind: _Optional[str] = ..., fields: _Optional[_Mapping[str, Value]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("primitive", "operands", "attributes")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    PRIMITIVE_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    primitive: str
    operands: _containers.RepeatedScalarFieldContainer[int]
    attributes: _containers.MessageMap[str, Value]
    def __init__(self, primitive: _Optional[str] = ..., operands: _Optional[_Iterable[int]] = ..., attributes: _Optional[_Mapping[str, Value]] = ...) -> None: ...

class Check(_message.Message):
    __slots__ = ("message", "node")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    message: str
    node: int
    def __init__(self, message: _Optional[str] = ..., node: _Optional[int] = ...) -> None: ...

class Guard(_message.Message):
    __slots__ = ("dim", "nonzero")
    DIM_FIELD_NUMBER: _ClassVar[int]
    NONZERO_FIELD_NUMBER: _ClassVar[int]
    dim: Value
    nonzero: bool
    def __init__(self, dim: _Optional[_Union[Value, _Mapping]] = ..., nonzero: bool = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("integer", "unsigned", "real", "flag", "text", "data", "region", "list", "polynomial")
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    UNSIGNED_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    POLYNOMIAL_FIELD_NUMBER: _ClassVar[int]
    integer: int
    unsigned: int
    real: float
    flag: bool
    text: str
    data: bytes
    region: int
    list: Values
    polynomial: Polynomial
    def __init__(self, integer: _Optional[int] = ..., unsigned: _Optional[int] = ..., real: _Optional[float] = ..., flag: bool = ..., text: _Optional[str] = ..., data: _Optional[bytes] = ..., region: _Optional[int] = ..., list: _Optional[_Union[Values, _Mapping]] = ..., polynomial: _Optional[_Union[Polynomial, _Mapping]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, items: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Polynomial(_message.Message):
    __slots__ = ("terms",)
    TERMS_FIELD_NUMBER: _ClassVar[int]
    terms: _containers.RepeatedCompositeFieldContainer[Term]
    def __init__(self, terms: _Optional[_Iterable[_Union[Term, _Mapping]]] = ...) -> None: ...

class Term(_message.Message):
    __slots__ = ("factor", "atoms")
    FACTOR_FIELD_NUMBER: _ClassVar[int]
    ATOMS_FIELD_NUMBER: _ClassVar[int]
    factor: int
    atoms: _containers.RepeatedCompositeFieldContainer[Atom]
    def __init__(self, factor: _Optional[int] = ..., atoms: _Optional[_Iterable[_Union[Atom, _Mapping]]] = ...) -> None: ...

class Atom(_message.Message):
    __slots__ = ("symbol", "floor_div", "minimum")
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    FLOOR_DIV_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    symbol: str
    floor_div: Values
    minimum: Values
    def __init__(self, symbol: _Optional[str] = ..., floor_div: _Optional[_Union[Values, _Mapping]] = ..., minimum: _Optional[_Union[Values, _Mapping]] = ...) -> None: ...
