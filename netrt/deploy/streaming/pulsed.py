"""A model for whole sequences as array code for chunks of them, with its states in and out."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from netrt.compiler.passes.constants import fold_constants
from netrt.deploy.model import TensorType
from netrt.deploy.streaming.flows import TIME, Chunks, Flow, Latest, period_of
from netrt.deploy.streaming.pulsing import Pulsing
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.whole import FixedSize, whole_program
from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import build, dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim
from netrt.ir.nesting import Nesting
from netrt.ir.primitives import ArrayType
from netrt.ir.program import Program
from netrt.ir.simplify import simplify
from netrt.ir.tracing.array_code import RANDOM_KEY, ArrayCode, Cut
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer

END = "/end"  # the input that has the whole sequence's steps, or `ENDLESS` until they are known
ENDLESS = 1 << 40
# Steps for the trace, which many strides divide, and more than any model's limit that matters.
_EXAMPLES, _MANY = (5040, 1 << 12, 4000, 4096 * 25), 1 << 29
_LONGEST_PERIOD = 1 << 16


class Timing(NamedTuple):
    """Of an output that is a sequence."""

    axis: int
    rate: int  # entries for each pulse
    delay: int
    length: Dim


class Pulsed:
    """An `ArrayCode`. A sequence comes with its time axis as two: pulses, and the steps of one.

    `unit` steps make the symbol `TIME`. That is 1, unless the model takes only multiples.
    """

    digest = None

    def __init__(
        self,
        code: ArrayCode,
        examples: Mapping[str, Any],
        axes: Mapping[str, int],
        fixed: Mapping[str, Any],
    ) -> None:
        """The `fixed` inputs are constants. Of the other examples only the types count."""
        if RANDOM_KEY in code.inputs:
            raise CannotStream("it draws random numbers, which would be others in every chunk")
        self.axes = {name: axis for name, axis in axes.items() if name in code.inputs}
        if not self.axes:
            raise CannotStream("its outputs do not depend on the sequences")
        given = {name: examples[name] for name in code.inputs if name not in fixed}
        self.program, self.unit = _over_time(code, given, self.axes, fixed)
        self._nesting = Nesting(self.program.roots)
        self._period = period_of(node.shape for node in self._nesting.order)
        self.pulse = self._period * self.unit  # in steps of the input
        if self.pulse > _LONGEST_PERIOD:
            raise CannotStream(f"its strides repeat only after {self.pulse:,} steps")
        self.states: dict[str, TensorType] = {}
        self.timings: dict[str, Timing] = {}
        self._rehearse()
        self.inputs = [*given, END, *self.states]
        self.outputs = [*code.outputs, *map(following, self.states)]

    def types(self, pulses: Dim) -> dict[str, ArrayType]:
        """Of the inputs that are not states."""
        types = dict(self.program.inputs)
        for name, axis in self.axes.items():
            shape, dtype = types[name]
            types[name] = ArrayType((*shape[:axis], pulses, self.pulse, *shape[axis + 1 :]), dtype)
        return types | {END: ArrayType((), p.INT64)}

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        states = (values[name] for name in self.states)
        return self._run(xp, values, lambda shape, dtype: next(states))

    def split(self, cut: Cut) -> Sequence[ArrayCode]:
        return [self]

    def _rehearse(self) -> None:
        """Find out what states there are."""
        xp: Any = Tracer(Guards({}))

        def state(shape: Sequence[int], dtype: p.DType) -> Array:
            self.states[f"/state_{len(self.states)}"] = TensorType(dtype, tuple(shape))
            return cast(Array, xp.full(shape, 0, dtype))

        types = self.types(1).items()
        self._run(xp, {name: xp.wrap(build.input_(0, *x)) for name, x in types}, state)

    def _run(self, xp: Arrays, values: Mapping[str, Any], state: Any) -> list[Any]:
        program, inputs, count = self.program, [], 0
        for name in program.inputs:
            inputs.append(x := values[name])
            if (axis := self.axes.get(name)) is not None:
                count = x.shape[axis]
                inputs[-1] = x.reshape((*x.shape[:axis], count * self.pulse, *x.shape[axis + 2 :]))
        chunks = Chunks(xp, self._period, count, values[END] // self.unit, state)
        pulsing = Pulsing(chunks, self._nesting)
        pulsing.run(inputs)
        flows = [x for x in pulsing.values.values() if isinstance(x, Flow)]
        waits = (((x.delay or 0) - chunks.lag(x.length)) / chunks.rate(x.length) for x in flows)
        self.settling = math.ceil(
            max(0, *waits)
        )  # pulses after the end, until all has come through
        results = []
        for name, node in program.outputs.items():
            y = pulsing.values[node]
            if isinstance(y, Flow):
                if y.outer != 1:
                    raise CannotStream(
                        f"the steps of the output {name!r} do not follow one another"
                    )
                delay = max(y.delay or 0, chunks.lag(y.length), 0)
                self.timings[name] = Timing(y.axis, chunks.rate(y.length), delay, y.length)
                y = chunks.aligned(y, delay)
            results.append(y.value if isinstance(y, Latest) else y)
        for message, failed in program.checks:
            flag = pulsing.values[failed]
            xp.require((flag.value if isinstance(flag, Latest) else flag) == 0, message)
        return [*results, *chunks.states]


def following(state: str) -> str:
    return f"{state}_next"


def _over_time(
    code: ArrayCode, examples: Mapping[str, Any], axes: Mapping[str, int], fixed: Mapping[str, Any]
) -> tuple[Program, int]:
    unit, failures = 1, []
    for steps in itertools.chain(_EXAMPLES, _EXAMPLES):
        time = unit * dims.symbol(TIME)
        types = {
            name: ArrayType(
                p.replaced(x.shape, axes[name], time) if name in axes else x.shape, x.dtype
            )
            for name, x in examples.items()
        }
        try:
            program = whole_program(code, types, {TIME: steps}, fixed)
        except FixedSize as error:
            if error.multiple == 1:
                raise CannotStream("an operator ties it to one number of steps") from None
            unit *= error.multiple
        except Untraceable as error:
            raise CannotStream(f"what cannot be traced may read any step: {error}") from None
        except Error as error:  # perhaps only at this length
            failures.append(error)
        else:
            if not all(guard.holds({TIME: _MANY}) for guard in program.guards):
                raise CannotStream("an operator treats short sequences otherwise than long ones")
            return program.transformed(lambda graph: fold_constants(simplify(graph))), unit
    reason = failures[0] if failures else "no length suits all its operators"
    raise CannotStream(f"it fails for a sequence of {_EXAMPLES[0]} steps: {reason}")
