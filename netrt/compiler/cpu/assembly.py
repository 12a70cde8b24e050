"""A small writer of LLVM's text form, with typed values and structured control flow.

Text is several times quicker to make than llvmlite's object model. No name in it comes from a user.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netrt.ir.primitives import DType


class Type(NamedTuple):
    """A scalar, or with `lanes` a vector. The dtype `object` stands for a pointer."""

    dtype: DType
    lanes: int | None = None

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def element(self) -> str:
        kind, bits = self.dtype.kind, 8 * self.dtype.itemsize
        if kind == "f":
            return {16: "half", 32: "float", 64: "double"}[bits]
        return {"O": "ptr", "b": "i1"}.get(kind, f"i{bits}")

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the name of an intrinsic."""
        kind, bits = self.dtype.kind, 8 * self.dtype.itemsize
        element = {"O": "p0", "f": f"f{bits}"}.get(kind, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def of(self, dtype: DTypeLike) -> Type:
        return Type(np.dtype(dtype), self.lanes)


I32, I64 = Type(np.dtype(np.int32)), Type(np.dtype(np.int64))
BYTE = Type(np.dtype(np.uint8))
BOOL, POINTER = Type(np.dtype(bool)), Type(np.dtype(object))


class Value:
    """Arithmetic on it writes instructions. `==` is Python's own; use `equals`."""

    def __init__(self, function: Function, type_: Type, name: str) -> None:
        self.function, self.type, self.name = function, type_, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def binary(self, instruction: str, other: Value | float, result: Type | None = None) -> Value:
        return self.function.write(
            result or self.type, f"{instruction} {self}, {self.like(other).name}"
        )

    def _by_kind(self, floating: str, signed: str, unsigned: str | None = None) -> str:
        return {"f": floating, "i": signed}.get(self.type.dtype.kind, unsigned or signed)

    def _compare(self, floating: str, signed: str, unsigned: str, other: Value | float) -> Value:
        instruction = self._by_kind(f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}")
        return self.binary(instruction, other, self.type.of(bool))

    def __add__(self, other: Value | float) -> Value:
        return self.binary(self._by_kind("fadd", "add"), other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary(self._by_kind("fsub", "sub"), other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self.binary(self._by_kind("fmul", "mul"), other)

    def __truediv__(self, other: Value | float) -> Value:
        """Of integers, the quotient rounded towards zero."""
        return self.binary(self._by_kind("fdiv", "sdiv", "udiv"), other)

    def __mod__(self, other: Value | float) -> Value:
        return self.binary(self._by_kind("frem", "srem", "urem"), other)

    def __neg__(self) -> Value:
        return self.function.write(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self.binary(self._by_kind("", "ashr", "lshr"), other)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("olt", "slt", "ult", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("ole", "sle", "ule", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare("ogt", "sgt", "ugt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare("oge", "sge", "uge", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("oeq", "eq", "eq", other)

    def differs(self, other: Value | float) -> Value:
        return self._compare("une", "ne", "ne", other)

    @property
    def is_float(self) -> bool:
        return self.type.dtype.kind == "f"

    def select(self, chosen: Value, otherwise: Value | float) -> Value:
        return self.function.write(
            chosen.type, f"select {self}, {chosen}, {chosen.like(otherwise)}"
        )

    def at_most(self, bound: Value | float) -> Value:
        """NaN stays NaN."""
        return (self > bound).select(self.like(bound), self)

    def at_least(self, bound: Value | float) -> Value:
        return (self < bound).select(self.like(bound), self)

    def convert(self, instruction: str, dtype: DTypeLike) -> Value:
        type_ = self.type.of(dtype)
        return self.function.write(type_, f"{instruction} {self} to {type_}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """An intrinsic whose operands and result have one type."""
        operands = [self, *map(self.like, others)]
        return self.function.call(self.type, f"@llvm.{name}.{self.type.suffix}", *operands)

    def multiply_add(self, factor: Value | float, term: Value | float) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def splat(self, lanes: int) -> Value:
        single = Type(self.type.dtype, 1)
        inserted = self.function.write(single, f"insertelement {single} poison, {self}, i32 0")
        return inserted.shuffle([0] * lanes)

    def bitcast(self, type_: Type) -> Value:
        return self.function.write(type_, f"bitcast {self} to {type_}")

    def interleaved(self, other: Value) -> Value:
        count = self.type.lanes or 0
        return self.shuffle([lane + side for lane in range(count) for side in (0, count)], other)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The lanes of `other` are numbered after these."""
        second = other or f"{self.type} poison"
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>"
        return self.function.write(Type(self.type.dtype, len(lanes)), text)

    def any(self) -> Value:
        if not self.type.lanes:
            return self
        return self.function.call(BOOL, f"@llvm.vector.reduce.or.{self.type.suffix}", self)

    def lane(self, index: int) -> Value:
        return self.function.write(Type(self.type.dtype), f"extractelement {self}, i32 {index}")

    def advanced(self, count: Value | int, element: Type) -> Value:
        """This pointer, `count` elements on."""
        index = count if isinstance(count, Value) else self.function.constant(I64, count)
        text = f"getelementptr {element.element}, {self}, {index}"
        return self.function.write(index.type.of(object), text)

    def is_set(self) -> Value:
        """Whether this pointer is not null."""
        return self.differs(self.function.null)

    def load(self, type_: Type) -> Value:
        text = f"load {type_}, {self}, align {type_.dtype.itemsize}"
        return self.function.write(type_, text)

    def store(self, value: Value) -> None:
        self.function.do(f"store {value}, {self}, align {value.type.dtype.itemsize}")


class Variable:
    """A mutable value. LLVM turns it into registers."""

    def __init__(self, first: Value) -> None:
        self._type = first.type
        self._slot = first.function.allocate(first.type)
        self.set(first)

    def get(self) -> Value:
        return self._slot.load(self._type)

    def set(self, value: Value | float) -> None:
        constant = self._slot.function.constant
        self._slot.store(value if isinstance(value, Value) else constant(self._type, value))


class Function:
    def __init__(self, module: Module, parameters: Sequence[Type]) -> None:
        self.module = module
        self.parameters = [Value(self, type_, f"%p{i}") for i, type_ in enumerate(parameters)]
        self.null = Value(self, POINTER, "null")
        self.attributes = ""
        self._allocations: list[str] = []
        self._lines: list[str] = []

    def do(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def write(self, type_: Type, text: str) -> Value:
        name = f"%v{len(self._lines)}"
        self.do(f"{name} = {text}")
        return Value(self, type_, name)

    def constant(self, type_: Type, number: float) -> Value:
        if type_.dtype.kind == "f":
            with np.errstate(over="ignore"):
                rounded = float(type_.dtype.type(number))
            text = f"0x{struct.pack('>d', rounded).hex()}"
        else:
            text = str(bool(number)).lower() if type_.dtype.kind == "b" else str(int(number))
        return Value(self, type_, f"splat ({type_.element} {text})" if type_.lanes else text)

    def lane_numbers(self, type_: Type) -> Value:
        lanes = ", ".join(f"{type_.element} {lane}" for lane in range(type_.lanes or 0))
        return Value(self, type_, f"<{lanes}>")

    def allocate(self, type_: Type, count: int = 1) -> Value:
        name = f"%a{len(self._allocations)}"
        self._allocations.append(f"  {name} = alloca {type_}, i32 {count}, align 64")
        return Value(self, POINTER, name)

    def data(self, content: bytes, alignment: int = 1) -> Value:
        """The address of read-only bytes."""
        return Value(self, POINTER, self.module.data(content, alignment))

    def call(self, result: Type, callee: str, *operands: Value) -> Value:
        self.module.declare(str(result), callee, operands)
        return self.write(result, f"call {result} {callee}({', '.join(map(str, operands))})")

    def call_void(self, callee: str, *operands: Value) -> None:
        self.module.declare("void", callee, operands)
        self.do(f"call void {callee}({', '.join(map(str, operands))})")

    def new_label(self) -> str:
        self._lines.append("")
        return f"b{len(self._lines)}"

    def enter(self, label: str) -> None:
        """Fall through to a label."""
        self.do(f"br label %{label}")
        self._lines.append(f"{label}:")

    def jump_if(self, condition: Value, label: str) -> None:
        following = self.new_label()
        self.do(f"br {condition}, label %{label}, label %{following}")
        self._lines.append(f"{following}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        end = self.new_label()
        self.jump_if(~condition, end)
        yield
        self.enter(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. It yields the label to which a jump leaves it."""
        top, end = self.new_label(), self.new_label()
        self.enter(top)
        yield end
        self.do(f"br label %{top}")
        self._lines.append(f"{end}:")

    @contextmanager
    def count(
        self, start: Value | int, stop: Value | int, step: Value | int = 1
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""
        first = start if isinstance(start, Value) else self.constant(I64, start)
        counter = Variable(first)
        with self.when(first < stop), self.forever() as end:
            index = counter.get()
            yield index
            counter.set(following := index.binary("add nsw", step))
            self.jump_if(following >= stop, end)

    def text(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        return "\n".join(
            [
                f"({parameters}) nounwind noinline {self.attributes} {{",
                *self._allocations,
                *self._lines,
                "}",
            ]
        )


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._private_names: dict[str, str] = {}

    def declare(self, result: str, callee: str, operands: Sequence[Value]) -> None:
        if callee.startswith("@") and callee not in self._declarations:
            types = ", ".join(str(operand.type) for operand in operands)
            self._declarations[callee] = f"declare {result} {callee}({types})"

    def export(
        self, name: str, function: Function, result: Value | None = None, linkage: str = ""
    ) -> None:
        function.do(f"ret {result or 'void'}")
        self._definitions[name] = (
            f"define {linkage} {result.type if result else 'void'} {name}{function.text()}"
        )

    def data(self, content: bytes, alignment: int) -> str:
        name = f"@data{len(self._definitions)}"
        self._definitions[name] = f"{name} = private constant {_bytes(content)}, align {alignment}"
        return name

    def machine_code(self, convention: str, parameters: Sequence[Type], code: bytes) -> str:
        """A private function that is just these bytes."""
        name, types = f"@code{len(self._definitions)}", ", ".join(map(str, parameters))
        self._definitions[name] = (
            f"define internal {convention} void {name}({types}) naked noinline nounwind "
            f"prologue {_bytes(code)} {{ unreachable }}"
        )
        return name

    def define(self, function: Function) -> str:
        """Add a private function without a result, unless its twin exists. Returns its name."""
        function.do("ret void")
        text = function.text()
        name = self._private_names.setdefault(text, f"@kernel{len(self._private_names)}")
        self._definitions[name] = f"define internal void {name}{text}"
        return name

    def text(self) -> str:
        declared = (
            text for name, text in self._declarations.items() if name not in self._definitions
        )
        return "\n".join([*declared, *self._definitions.values()])


def _bytes(content: bytes) -> str:
    escaped = "\\" * bool(content) + content.hex("\\")
    return f'[{len(content)} x i8] c"{escaped}"'
