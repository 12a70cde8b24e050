"""The primitives of regions.

Each construct has parameters, which start its regions; one `Control` node, which runs them and has
no value; and results, which bring values out. The interpreter and autodiff treat a construct as a
whole, so these entries have only their types and scopes.
"""

from collections.abc import Sequence
from typing import Any

from netrt.devices import Array, Arrays
from netrt.ir.dims import Dims
from netrt.ir.primitives.base import (
    BOOL,
    INT32,
    NUMBERS,
    ArrayType,
    Cotangents,
    DType,
    Primitive,
    Typed,
    expect,
    primitive,
)
from netrt.ir.regions import Branch, Pullback, Region, Scan, While


class Parameter(Primitive):
    """It is inside its region, and so is all that depends on it."""

    def scope(self, operands: Sequence[Region | None]) -> Region:
        return self.regions[0]


class Control(Primitive):
    def scope(self, operands: Sequence[Region | None]) -> Region | None:
        return self.regions[0].parent


class Result(Primitive):
    """Its first operand is the node of a `Control`. Further ones may be inside the regions."""

    def scope(self, operands: Sequence[Region | None]) -> Region | None:
        return operands[0]


NO_VALUE = _PREDICATE = ArrayType((), BOOL)  # the first is the type of a `Control`


def _alike(a: Typed, b: Typed) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def _expect_predicate(x: Typed) -> None:
    expect(_alike(x, _PREDICATE), "a boolean scalar as the predicate", x)


def _loop_of(run: Any, kind: type[Region] = Region) -> Any:
    expect(isinstance(run.op, Loop) and isinstance(run.op.region, kind), "the node of its loop")
    return run.op.region


def _initial(run: Any, index: int) -> Typed:
    expect(0 <= index < len(run.inputs) // 2, f"a loop with a carry {index}")
    initial: Typed = run.inputs[index]
    return initial


# Loops


@primitive
class Index(Parameter):
    """The number of the current step."""

    region: Scan | While

    def result_type(self) -> ArrayType:
        return ArrayType((), INT32)


@primitive
class Carry(Parameter):
    """A carried value as the current step finds it."""

    region: Scan | While
    index: int
    shape: Dims
    dtype: DType

    def result_type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)


@primitive
class Row(Parameter):
    """The current step's row of a sequence from outside the scan."""

    region: Scan
    is_view = True

    def result_type(self, sequence: Typed) -> ArrayType:
        expect(sequence.shape[:1] == (self.region.steps,), f"{self.region.steps} rows", sequence)
        return ArrayType(sequence.shape[1:], sequence.dtype)


@primitive
class Loop(Control):
    """Its operands are the first value of each carry, and then the next value of each."""

    region: Scan | While

    def result_type(self, *operands: Typed) -> ArrayType:
        count, odd = divmod(len(operands), 2)
        expect(not odd, "two values for each carry")
        for first, following in zip(operands[:count], operands[count:], strict=True):
            expect(_alike(first, following), "a carry that keeps its type", first, following)
        if isinstance(self.region, While):
            expect(count > 0, "a predicate")
            _expect_predicate(operands[0])
        return NO_VALUE


@primitive
class Final(Result):
    """A carry after the loop."""

    index: int

    def result_type(self, run: Any) -> ArrayType:
        _loop_of(run)
        initial = _initial(run, self.index)
        return ArrayType(initial.shape, initial.dtype)


@primitive
class History(Result):
    """A carry before and after every step of a scan, in the order of the steps' numbers."""

    index: int

    def result_type(self, run: Any) -> ArrayType:
        steps, initial = _loop_of(run, Scan).steps, _initial(run, self.index)
        return ArrayType((steps + 1, *initial.shape), initial.dtype)


@primitive
class Stack(Result):
    """x of every step of a scan."""

    def result_type(self, run: Any, x: Typed) -> ArrayType:
        return ArrayType((_loop_of(run, Scan).steps, *x.shape), x.dtype)


@primitive
class Total(Result):
    """x summed over the steps of a scan."""

    def result_type(self, run: Any, x: Typed) -> ArrayType:
        _loop_of(run, Scan)
        expect(x.dtype.kind in NUMBERS, "numbers", x)
        return ArrayType(x.shape, x.dtype)


@primitive
class Collect(Result):
    """x of every step that a while takes, and then zeros up to its `max_steps`."""

    def result_type(self, run: Any, x: Typed) -> ArrayType:
        rows = _loop_of(run, While).max_steps
        expect(rows is not None, "max_steps for a while that stacks values")
        return ArrayType((rows, *x.shape), x.dtype)


# Branches


@primitive
class Capture(Parameter):
    """A value from outside. What is computed from it is computed only if the branch is taken."""

    region: Branch
    is_view = True

    def result_type(self, x: Typed) -> ArrayType:
        return ArrayType(x.shape, x.dtype)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [g]


@primitive
class Cond(Control):
    if_true: Branch
    if_false: Branch

    def result_type(self, predicate: Typed) -> ArrayType:
        _expect_predicate(predicate)
        return NO_VALUE


@primitive
class Merge(Result):
    """Of a value from each branch, that of the one that was taken."""

    def result_type(self, cond: Any, if_true: Typed, if_false: Typed) -> ArrayType:
        expect(isinstance(cond.op, Cond), "the node of its cond")
        expect(_alike(if_true, if_false), "one type from both branches", if_true, if_false)
        return ArrayType(if_true.shape, if_true.dtype)


# Functions with a derivative of their own


@primitive
class Cotangent(Parameter):
    """That of the function's result with this number."""

    region: Pullback
    index: int
    shape: Dims
    dtype: DType

    def result_type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)


@primitive
class CustomGradient(Control):
    """Its operands are those of the function, and then the cotangent of each."""

    region: Pullback

    def result_type(self, *operands: Typed) -> ArrayType:
        count, odd = divmod(len(operands), 2)
        expect(not odd, "a cotangent for each operand")
        for x, cotangent in zip(operands[:count], operands[count:], strict=True):
            expect(_alike(x, cotangent), "a cotangent like its operand", x, cotangent)
        return NO_VALUE


@primitive
class CustomResult(Result):
    """The value x. Its cotangent goes to the pullback, and not to what x was computed from."""

    index: int

    def result_type(self, custom: Any, x: Typed) -> ArrayType:
        expect(isinstance(custom.op, CustomGradient), "the node of its custom gradient")
        return ArrayType(x.shape, x.dtype)
