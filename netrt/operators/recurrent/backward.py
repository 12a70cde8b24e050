"""RecurrentNetworkGradient: the backward loop, and the rule that emits it."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from netrt.devices.arrays import Array, Arrays, Step
from netrt.errors import Error
from netrt.ir.pytree import flatten, is_array, unflatten
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.definition import read_arguments
from netrt.operators.recurrent.forward import (
    count_steps,
    expect_tape,
    initial_rows,
    linked_sequences,
    rows_over_time,
    run_forward,
    zero_rows,
)
from netrt.operators.recurrent.links import Links, StepBlobs, check_link
from netrt.operators.recurrent.loop import EXECUTOR_ARGUMENTS, Recurrence, Row, picked
from netrt.operators.recurrent.tape import Tape
from netrt.operators.registry import MANY, gradient, operator


@gradient("RecurrentNetwork")
def _(g: Backward) -> None:
    loop: Recurrence = read_arguments(g.op)["loop"]
    if not loop.backward_step_net.op and not loop.backward_links:
        raise Error(
            f"the loop over {g.x[0]!r} has no backward step net: it was built with forward_only, "
            "or extracted as a predictor"
        )
    # Whatever outputs_with_grads said when the loop was built, no gradient is left out.
    graded = [i for i, given in enumerate(g.output_gradients[:-1]) if given is not None]
    sequences = list(_graded_sequences(loop, g.x).values())
    indices = [*loop.param, *loop.initial_recurrent_state_ids, *(i for i in sequences if i != 0)]
    picked("param or initial_recurrent_state_ids", indices, g.x)
    g.emit_like(
        "RecurrentNetworkGradient",
        [*(g.dy(i) for i in graded), *g.x, *g.y],
        [g.dx(0) if 0 in sequences else f"_{g.x[0]}_unused_grad", *(g.dx(i) for i in indices)],
        outputs_with_grads=graded,
    )


@operator(
    "RecurrentNetworkGradient",
    inputs=(2, MANY),
    outputs=(1, MANY),
    ignores=EXECUTOR_ARGUMENTS,
    loops=True,
    mixed_floats=True,
)
def recurrent_network_gradient(
    xp: Arrays, *inputs: Any, loop: Recurrence, context: Context
) -> tuple[Array, ...]:
    """Run `backward_step_net` from the last step to the first.

    The inputs are the gradients of `outputs_with_grads`, then RecurrentNetwork's inputs and
    outputs. The outputs are the gradients of the sequence, of each `param`, of each initial state,
    and of any further sequences.
    """
    tape = expect_tape(inputs[-1])
    values = [tape.blobs[name] for name in tape.inputs]
    first_output = len(loop.outputs_with_grads) + len(tape.inputs)
    graded = picked(
        "outputs_with_grads", loop.outputs_with_grads, context.op.input[first_output:-1]
    )
    _relate_extents(xp, tape, dict(zip(context.op.input, inputs, strict=True)))
    states = {
        state: _StateGradient(xp, rows, count_steps(tape))
        for state, rows in initial_rows(xp, tape).items()
    }
    started = list(states.values())
    for name, output in zip(context.op.input[first_output:-1], inputs[first_output:], strict=False):
        if name in loop.aliases and (source := loop.aliases[name].state) in loop.stacked:
            states[source] = _StateGradient(xp, output[:0], count_steps(tape))
    for name, given in zip(graded, inputs, strict=False):
        if name not in loop.aliases or loop.aliases[name].state not in states:
            raise Error(f"the output {name!r} is not an alias of one of the loop's states")
        states[loop.aliases[name].state].add_output(name, loop.aliases[name].offset, given)

    sequence_ids = _graded_sequences(loop, tape.inputs)
    sequences = {buffer: values[index] for buffer, index in sequence_ids.items()}
    params = picked("param", loop.param, values)
    stacks: dict[Row, Array] = {}
    if count_steps(tape) == 0:
        totals = [_zeros_like(xp, param) for param in params]
    else:
        totals, stacks = _run_backward(xp, context, loop, tape, states, sequences)

    sequence_gradients = {0: _zeros_like(xp, values[0])}
    for buffer, index in sequence_ids.items():
        rows = {row: stack for (name, row), stack in stacks.items() if name == buffer}
        sequence_gradients[index] = _sequence_gradient(xp, values[index], rows)
    starts = [values[index] for index in tape.loop.initial_recurrent_state_ids]
    return (
        sequence_gradients.pop(0),
        *totals,
        *(state.of_input(start) for state, start in zip(started, starts, strict=True)),
        *sequence_gradients.values(),
    )


def _relate_extents(xp: Arrays, tape: Tape, inputs: dict[str, Any]) -> None:
    """Compare the inputs' shapes with the tape's, although only the tape is read.

    From that the tracer learns which extents vary together. A gradient that is compiled without
    its forward run would otherwise be compiled again for other steps or rows.
    """
    steps = count_steps(tape)
    buffers = {s: (steps + x.shape[0], *x.shape[1:]) for s, x in initial_rows(xp, tape).items()}
    shapes = {name: value.shape for name, value in tape.blobs.items() if is_array(value)}
    for name, (state, offset) in tape.loop.aliases.items():
        if state in buffers:
            shapes[name] = (
                -offset if offset < 0 else buffers[state][0] - offset,
                *buffers[state][1:],
            )
    recorded = tape.recording.buffers if tape.recording else {}
    for expected, values in ((shapes, inputs), (buffers, recorded)):
        for name, shape in expected.items():
            _ = is_array(values.get(name)) and values[name].shape == shape


class _StateGradient:
    """The gradient of one state's `[T + k, ...]` buffer."""

    def __init__(self, xp: Arrays, initial: Array, steps: int) -> None:
        self._xp, self._steps = xp, steps
        self.initial, self.depth = initial, int(initial.shape[0])
        self.outside = self._zeros(steps + self.depth)  # what the outputs bring to each row
        # What the steps still to run will find in their k newest rows: at first, the last rows.
        self.carried = [self._zeros(1)[0, ...]] * self.depth

    def add_output(self, name: str, offset: int, given: Array) -> None:
        rows = -offset if offset < 0 else self._steps + self.depth - offset
        zeros = self._zeros(rows)
        # Equal shapes tell the tracer more than equal sizes do.
        if given.dtype != zeros.dtype or (given.shape != zeros.shape and given.size != zeros.size):
            raise Error(
                f"expected the gradient of {name!r} as {zeros.dtype}{list(zeros.shape)}, "
                f"got {given.dtype}{list(given.shape)}"
            )
        given = given.reshape(zeros.shape)
        if -self.depth <= offset < 0:  # spares a sequence of zeros
            for row in range(offset, 0):
                self.carried[row] = self.carried[row] + given[row, ...]
        else:
            before = self._zeros(self._steps + self.depth - rows)
            self.outside = self.outside + self._xp.concatenate([before, given])

    def of_input(self, start: Array) -> Array:
        """The gradient of the input that the first rows came from, once all steps have run."""
        rows = self.outside[: self.depth]
        if self.carried:
            rows = rows + self._xp.concatenate([row[None] for row in self.carried])
        is_shared = start.ndim == 1 or start.size != rows.size
        return (self._xp.sum(rows, (0, 1)) if is_shared else rows).reshape(start.shape)

    def _zeros(self, rows: int) -> Array:
        return self._xp.full((rows, *self.initial.shape[1:]), 0, self.initial.dtype)


def _run_backward(
    xp: Arrays,
    context: Context,
    loop: Recurrence,
    tape: Tape,
    states: dict[str, _StateGradient],
    sequences: dict[str, Array],
) -> tuple[list[Array], dict[Row, Array]]:
    """Returns the parameters' gradients, and the stack of each linked row of `sequences`."""
    steps = count_steps(tape)
    recording = tape.recording or run_forward(xp, context, tape, lambda _: loop.saved_blobs)
    states = {f"{name}_grad": state for name, state in states.items()}
    for link in loop.backward_links:
        state = states.get(link.buffer)
        check_link(link, state.depth if state else sequences[link.buffer].shape[0] - steps)

    forward = recording.buffers | linked_sequences(tape)
    given = rows_over_time(tape.loop.links, forward, steps)
    given |= {(name, state.depth): state.outside[state.depth :] for name, state in states.items()}
    buffers = forward | sequences | {name: state.initial for name, state in states.items()}
    # A state of integers hands on no gradient, whatever the step writes for it.
    inert = {(name, 0) for name, state in states.items() if state.initial.dtype.kind != "f"}
    live = [link for link in loop.backward_links if (link.buffer, link.offset) not in inert]
    links = Links(xp, [*tape.loop.links, *live], zero_rows(xp, buffers))
    carried_rows = [(name, row + 1) for name, state in states.items() for row in range(state.depth)]
    emitted_rows = [row for row in links.readers if row[0] in sequences]
    params = _parameter_gradients(loop, tape)
    saved = list(recording.saved.values())
    outer = ChainMap(tape.blobs, context.blobs)

    limit = loop.gradient_steps
    skipped = steps - limit if limit and 0 < limit < steps else 0

    def step(t: Array, carried: list[Array], current: list[Array]) -> Step:
        t = t + xp.full((), skipped, t.dtype) if skipped else t
        rows = dict(zip(given, current, strict=False))
        for row, value in zip(carried_rows, carried, strict=True):
            rows[row] = value + rows[row] if row in rows else value
        own = dict(zip(recording.saved, unflatten(saved, iter(current[len(given) :])), strict=True))
        blobs = StepBlobs(links, rows, own | {loop.timestep: t.reshape((1,))}, outer)
        context.run(loop.backward_step_net, blobs, context.key and context.key.within(t))
        blobs.check_fit()
        return Step(
            [blobs.row((name, row - 1)) for name, row in carried_rows],
            [blobs.row(row) for row in emitted_rows],
            [_step_gradient(xp, blobs, name, param) for name, param in params],
        )

    last = [row for state in states.values() for row in state.carried]
    inputs = [x[skipped:] if skipped else x for x in (*given.values(), *flatten(saved))]
    histories, stacks, totals = xp.scan(
        step, limit if skipped and limit else steps, last, inputs, reverse=True
    )
    for (name, row), history in zip(carried_rows, histories, strict=True):
        states[name].carried[row - 1] = (
            _zeros_like(xp, history[0, ...]) if skipped else history[0, ...]
        )
    if skipped:
        stacks = [xp.concatenate([xp.full((skipped, *x.shape[1:]), 0, x.dtype), x]) for x in stacks]
    return list(totals), dict(zip(emitted_rows, stacks, strict=True))


def _graded_sequences(loop: Recurrence, inputs: Sequence[str]) -> dict[str, int]:
    """The backward links' buffers that belong to no state, each with the index of its input."""
    states = {f"{state}_grad" for state in (*loop.recurrent_states, *loop.stacked)}
    names = [f"{name}_grad" for name in inputs]
    # A net that was renamed may still have the sequence's old name here.
    return {
        buffer: names.index(buffer) if buffer in names else 0
        for buffer in loop.backward_link_external
        if buffer not in states
    }


def _parameter_gradients(loop: Recurrence, tape: Tape) -> list[tuple[str, Array]]:
    """For each parameter, its gradient's name in the backward step net, and its value."""
    params = picked("param", loop.param, tape.inputs)
    names = loop.param_grads or [f"{param}_grad" for param in params]
    if len(names) != len(params):
        raise Error(f"expected {len(params)} names in param_grads, got {len(names)}")
    return [(name, tape.blobs[param]) for name, param in zip(names, params, strict=True)]


def _step_gradient(xp: Arrays, blobs: StepBlobs, name: str, param: Array) -> Array:
    if not blobs.is_inner(name):  # no gradient reaches this parameter
        return _zeros_like(xp, param)
    value: Array = blobs[name]
    if value.size != param.size:
        raise Error(f"expected {name!r} of shape {list(param.shape)}, got {list(value.shape)}")
    return value.reshape(param.shape)


def _sequence_gradient(xp: Arrays, sequence: Array, stacks: dict[int, Array]) -> Array:
    """The sum of stacks that each start at some row of the sequence."""
    total = _zeros_like(xp, sequence)
    for row, stack in stacks.items():
        zeros = _zeros_like(xp, sequence)
        total = total + xp.concatenate([zeros[:row], stack, zeros[row + stack.shape[0] :]])
    return total


def _zeros_like(xp: Arrays, x: Array) -> Array:
    return xp.full(x.shape, 0, x.dtype)
