"""One call of a model, with all that a stream keeps as states, as one program."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.cpu.standalone import Size
from netrt.deploy.served import Served
from netrt.deploy.streaming.feedback import FeedbackStream
from netrt.deploy.streaming.pulsed import END, ENDLESS, Pulsed, following
from netrt.deploy.streaming.time_stream import constants_among
from netrt.deploy.whole import whole_program
from netrt.devices import Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, symbol
from netrt.ir.graph import walk
from netrt.ir.primitives import ArrayType
from netrt.ir.program import Program
from netrt.ir.tracing.array_code import RANDOM_KEY, ArrayCode, Cut
from netrt.ir.tracing.traced import Untraceable

Values = Mapping[str, NDArray[Any]]
Axes = Mapping[tuple[str, int], str]  # the symbol of each dynamic one
_NEXT = "/next/"  # before a state's name, as an output


class Call(NamedTuple):
    program: Program
    inputs: Sequence[str]
    outputs: Sequence[str]
    first_values: Values
    sizes: Mapping[str, Size]
    constants: Values  # the inputs that must have just these values
    pulsed: Pulsed | None


def plain_call(
    served: Served,
    given: Values,
    states: Mapping[str, str],
    outputs: tuple[str, ...] | None,
    axes: Axes,
    bounds: Mapping[str, int],
) -> Call:
    """A state among the `given` has its first value there."""
    wiring = served.wiring(states, outputs)
    stream = FeedbackStream(wiring, {})
    stream.run(given)  # which finds the states' shapes, and says what is wrong with the examples
    first = {name: given.get(name, np.zeros_like(x)) for name, x in stream.snapshot().items()}
    fed_by = {name: state.output for name, state in wiring.states.items()}
    examples = {name: x for name, x in given.items() if name not in states.values()}
    code = _Code(wiring.engine.code, wiring.outputs, fed_by, {}, None)
    return _traced(code, examples, first, axes, {name: Size(n) for name, n in bounds.items()})


def time_call(
    served: Served,
    given: Values,
    time_axes: Mapping[str, int],
    outputs: tuple[str, ...] | None,
    axes: Axes,
    bounds: Mapping[str, int],
) -> Call:
    time_axes, whole = served.time_axes(time_axes), served.code(outputs or served.outputs)
    served.time_stream(time_axes, {}, outputs).run(given)
    constants = constants_among(given, time_axes)
    pulsed = Pulsed(whole, given, time_axes, constants)
    if any(pulsed.axes.get(name) != axis for name, axis in axes):
        raise Error("in a stream with time_axes, only those axes can be dynamic")
    if len({axes.get(pair) for pair in pulsed.axes.items()}) > 1:
        raise Error("expected one name for all the time axes")
    counts = [*bounds.values(), *(given[name].shape[axis] for name, axis in pulsed.axes.items())]
    if odd := [count for count in counts if count % pulsed.pulse or not count]:
        raise Error(f"expected a chunk of some multiple of {pulsed.pulse} steps, got {odd[0]}")
    first = {name: np.array(kind.zeros()) for name, kind in pulsed.states.items()}
    fed_by = {name: following(name) for name in first}
    code = _Code(pulsed, whole.outputs, fed_by, constants, pulsed)
    sizes = {name: Size(bound, pulsed.pulse) for name, bound in bounds.items()}
    return _traced(code, given, first | {END: np.array(ENDLESS, np.int64)}, axes, sizes)


@dataclasses.dataclass
class _Code:
    inner: ArrayCode
    results: Sequence[str]
    fed_by: Mapping[str, str]  # the output of each state that the inner code advances
    constants: dict[str, NDArray[Any]]
    pulsed: Pulsed | None
    states: Sequence[str] = ()

    @property
    def outputs(self) -> list[str]:
        return [*self.results, *(_NEXT + name for name in self.states)]

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        for name, x in self.constants.items():
            message = f"the input {name!r} is not the one that the library was compiled for"
            xp.require(values[name] == xp.constant(x, x.dtype), message)
        given = {**values, **self.constants}
        made = dict(zip(self.inner.outputs, self.inner.run(xp, given), strict=True))
        if lists := [name for name, y in made.items() if not hasattr(y, "shape")]:
            raise Untraceable(f"its output {lists[0]!r} is not a tensor")
        following = {**values, **{name: made[y] for name, y in self.fed_by.items()}}
        if RANDOM_KEY in values:  # it counts the calls, as a Predictor does
            following[RANDOM_KEY] += xp.constant(np.array([0, 1], np.uint64), np.uint64)
        return [*map(made.get, self.results), *map(following.get, self.states)]


def _traced(
    code: _Code, examples: Values, first: Values, axes: Axes, sizes: Mapping[str, Size]
) -> Call:
    if RANDOM_KEY in code.inner.inputs:
        first = {**first, RANDOM_KEY: np.zeros(2, np.uint64)}
    if fixed := [name for name, _ in axes if name not in examples]:
        raise Error(f"the state {fixed[0]!r} cannot have a dynamic axis")
    code.states = [*first]
    types = {name: _type(code, name, x, axes) for name, x in {**examples, **first}.items()}
    largest = {name: size.bound // size.unit for name, size in sizes.items()}
    while True:
        try:
            program = whole_program(code, types, largest, {})
            if not (switches := _switches(program) & examples.keys() - code.constants.keys()):
                break
            code.constants.update({name: examples[name] for name in sorted(switches)})
        except Cut as cut:
            needed = str(cut.needed)
            if needed in (*first, *code.constants) or any(needed == name for name, _ in axes):
                raise Error(f"it cannot be compiled in one piece: {cut}") from None
            code.constants[needed] = examples[needed]
        except Untraceable as error:
            raise Error(f"it cannot be compiled in one piece: {error}") from None
    for name in first:
        if (new := program.outputs[_NEXT + name].type) != types[name]:
            raise Error(f"the state {name!r} changes from {types[name]} to {new} in a call")
    program = dataclasses.replace(program, states={_NEXT + name: name for name in first})
    return Call(program, [*examples], code.results, first, sizes, code.constants, code.pulsed)


def _switches(program: Program) -> set[str]:
    """The inputs of one integer that choose between sets of weights, as a sample rate may."""
    names, found = [*program.inputs], set[str]()
    multiplying = {x.scope for x in program.nodes if isinstance(x.op, p.Matmul | p.Convolve)}
    for node in program.nodes:
        if isinstance(op := node.op, p.Cond) and multiplying & {op.if_true, op.if_false}:
            read = {x.op.index: x for x in walk(node.inputs) if isinstance(x.op, p.Input)}
            if all(x.size == 1 and x.dtype.kind in "iu" for x in read.values()):
                found.update(names[index] for index in read)
    return found


def _type(code: _Code, name: str, x: NDArray[Any], axes: Axes) -> ArrayType:
    """A pulsed sequence has its time axis as two, which changes nothing in memory."""
    shape: list[Dim] = [
        symbol(axes[name, i]) if (name, i) in axes else n for i, n in enumerate(x.shape)
    ]
    if code.pulsed and (axis := code.pulsed.axes.get(name)) is not None:
        pulses = shape[axis] if (name, axis) in axes else x.shape[axis] // code.pulsed.pulse
        shape[axis : axis + 1] = pulses, code.pulsed.pulse
    return ArrayType(tuple(shape), x.dtype)
