"""RecurrentNetwork: the forward loop."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from netrt.devices.arrays import Array, Arrays, Step
from netrt.errors import Error, did_you_mean
from netrt.ir.primitives import is_one
from netrt.ir.pytree import flatten, is_array, unflatten
from netrt.operators.context import Context
from netrt.operators.recurrent.links import Links, StepBlobs, check_link
from netrt.operators.recurrent.loop import EXECUTOR_ARGUMENTS, Link, Recurrence, Row, picked
from netrt.operators.recurrent.tape import Recording, Tape
from netrt.operators.registry import MANY, operator

_Key = TypeVar("_Key")


@operator(
    "RecurrentNetwork", outputs=(1, MANY), ignores=EXECUTOR_ARGUMENTS, loops=True, mixed_floats=True
)
def recurrent_network(
    xp: Arrays, sequence: Array, *others: Array, loop: Recurrence, context: Context
) -> tuple[Any, ...]:
    """Run `step_net` once for each row of the time-major sequence.

    Each state is a buffer whose first rows come from an input. Links give the step net views of
    those buffers and of sequences. The outputs are the states' rows from some offset on, and last
    an opaque blob for the gradient operator.
    """
    names = [*context.op.input, *loop.link_external, *loop.outer_blobs]
    read = {name: context.blobs[name] for name in names if name in context.blobs}
    tape = Tape.of(loop, tuple(context.op.input), read, context.key)
    tape.recording = run_forward(xp, context, tape, lambda _: loop.saved_blobs)
    outputs = []
    for name in context.op.output[:-1]:
        if name not in loop.aliases:
            raise Error(
                f"the output {name!r} is not in alias_dst{did_you_mean(name, loop.aliases)}"
            )
        state, offset = loop.aliases[name]
        buffer = tape.recording.buffers[state]
        if not -buffer.shape[0] <= offset <= buffer.shape[0]:
            raise Error(f"the alias {name!r} starts at row {offset} of {buffer.shape[0]}")
        outputs.append(buffer[offset:])
    return (*outputs, tape)


@operator("RecurrentNetworkBlobFetcher", traceable=False, effectful=True)
def fetch_step_blobs(xp: Arrays, tape: Any, *, prefix: str = "rnn", context: Context) -> Any:
    """Repeat a forward run, store each blob of step t as `<prefix>_<name><t>`, and list them."""
    tape = expect_tape(tape)
    saved = run_forward(xp, context, tape, StepBlobs.inner_names).saved
    blobs = {
        f"{prefix}_{name}{t}": unflatten([value], (x[t, ...] for x in flatten([value])))[0]
        for t in range(count_steps(tape))
        for name, value in saved.items()
    }
    context.blobs.update(blobs)
    return np.array([name.encode() for name in blobs], dtype=object)


def run_forward(
    xp: Arrays, context: Context, tape: Tape, to_save: Callable[[StepBlobs], list[str]]
) -> Recording:
    loop, steps = tape.loop, count_steps(tape)
    initial = initial_rows(xp, tape)
    sequences = linked_sequences(tape)
    for link in loop.links:
        if link.buffer in initial:
            check_link(link, initial[link.buffer].shape[0])
    if steps == 0 and not loop.stacked:
        return Recording(initial, {})

    # A state with k initial rows carries k rows. Each step adds one and is done with the oldest.
    depth = {state: int(rows.shape[0]) for state, rows in initial.items()}
    carried_rows = [(state, row) for state in initial for row in range(depth[state])]
    given = rows_over_time(loop.links, sequences, steps)
    links = Links(xp, loop.links, zero_rows(xp, initial | sequences))
    saved: dict[str, Any] = {}

    def step(t: Array, carried: list[Array], current: list[Array]) -> Step:
        rows = dict(zip([*carried_rows, *given], [*carried, *current], strict=True))
        blobs = StepBlobs(links, rows, {loop.timestep: t.reshape((1,))}, tape.blobs)
        context.run(loop.step_net, blobs, tape.key and tape.key.within(t))
        blobs.check_fit()
        saved.update({name: blobs[name] for name in to_save(blobs)})
        finished = [blobs.row((state, 0)) for state in initial]
        following = [blobs.row((state, row + 1)) for state, row in carried_rows]
        finished += [_only_row(name, blobs[name]) for name in loop.stacked]
        return Step(following, [*finished, *flatten(list(saved.values()))])

    start = [initial[state][row, ...] for state, row in carried_rows]
    names = [*initial, *loop.stacked]
    if steps == 0:  # only a step can tell the shapes of what is stacked
        zeros = list(zero_rows(xp, given).values())
        rows = step(xp.full((), 0, np.int32), start, zeros).stacked
        return Recording(
            {n: row[None][:0] for n, row in zip(names, rows, strict=False)} | initial, {}
        )
    histories, stacks, _ = xp.scan(step, steps, start, list(given.values()))
    parts = {state: [stack] for state, stack in zip(names, stacks, strict=False)}
    for (state, _), history in zip(carried_rows, histories, strict=True):
        parts[state].append(history[-1:])
    saved_stacks = unflatten(list(saved.values()), iter(stacks[len(names) :]))
    return Recording(
        {state: xp.concatenate(rows) for state, rows in parts.items()},
        dict(zip(saved, saved_stacks, strict=True)),
    )


def _only_row(name: str, value: Any) -> Array:
    if not is_array(value) or value.shape[:1] != (1,):
        raise Error(f"expected the step's output {name!r} as an array of shape [1, ...]")
    row: Array = value[0, ...]
    return row


def expect_tape(value: object) -> Tape:
    if not isinstance(value, Tape):
        raise Error("expected the last output of a RecurrentNetwork as step_workspaces")
    return value


def count_steps(tape: Tape) -> int:
    sequence: Array = tape.blobs[tape.inputs[0]]
    if sequence.ndim == 0:
        raise Error(f"expected a time axis in the sequence {tape.inputs[0]!r}")
    return sequence.shape[0]


def initial_rows(xp: Arrays, tape: Tape) -> dict[str, Array]:
    """The first rows of each state's buffer, as `[k, N, D]`."""
    loop, sequence = tape.loop, tape.blobs[tape.inputs[0]]
    names = picked("initial_recurrent_state_ids", loop.initial_recurrent_state_ids, tape.inputs)
    batch = sequence.shape[1] if sequence.ndim > 1 else 1
    initial = {}
    for state, name in zip(loop.recurrent_states, names, strict=True):
        rows = as_rows(xp, tape.blobs[name], batch, loop.single_rows)
        if rows.ndim == 0 or rows.shape[1] != batch:
            raise Error(
                f"expected the initial state {name!r} as [D], [{batch}, D] or [k, {batch}, D], "
                f"got {list(tape.blobs[name].shape)}"
            )
        initial[state] = rows
    return initial


def as_rows(xp: Arrays, initial: Array, batch: int, is_single: bool) -> Array:
    """An initial state as `[k, N, ...]`, if it has one of the shapes that stand for that."""
    if initial.ndim == 1:
        return xp.broadcast_to(initial, (1, batch, *initial.shape))
    if initial.ndim == 2:
        return initial[None]
    if not is_single or not initial.ndim:
        return initial
    first, second = map(is_one, initial.shape[:2])
    if first and second:
        return xp.broadcast_to(initial, (1, batch, *initial.shape[2:]))
    return initial[None] if (is_one(batch) if first else initial.shape[0] == batch) else initial


def linked_sequences(tape: Tape) -> dict[str, Array]:
    """The linked buffers that are not states."""
    sequences = {}
    for link in tape.loop.links:
        if link.buffer in tape.loop.initial_ids:
            continue
        if link.buffer not in tape.blobs or tape.blobs[link.buffer].ndim == 0:
            hint = did_you_mean(link.buffer, [*tape.inputs, *tape.loop.initial_ids])
            raise Error(
                f"expected a state or a sequence in link_external, got {link.buffer!r}{hint}"
            )
        sequences[link.buffer] = tape.blobs[link.buffer]
        spare = sequences[link.buffer].shape[0] - count_steps(tape)
        check_link(link, 0 if spare == 0 else spare)  # so the tracer learns that both vary together
    return sequences


def rows_over_time(
    links: Sequence[Link], buffers: dict[str, Array], steps: int
) -> dict[Row, Array]:
    """For each linked row of these buffers, the sequence of what it is at every step."""
    return {
        (buffer, row): buffers[buffer][row : row + steps]
        for link in links
        if link.buffer in buffers
        for buffer, row in link.rows
    }


def zero_rows(xp: Arrays, buffers: dict[_Key, Array]) -> dict[_Key, Array]:
    return {name: xp.full(rows.shape[1:], 0, rows.dtype) for name, rows in buffers.items()}
