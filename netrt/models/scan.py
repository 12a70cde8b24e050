"""A recurrent cell as a plain Python function."""

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, Blobs, ScopedName, scoped_blob, scoped_blobs
from netrt.graph.net import Net
from netrt.graph.values import Value, next_state, returned_values, row_value, value_row
from netrt.models.model_helper import ModelHelper
from netrt.models.options import Options, Traversal, valid_steps
from netrt.models.recurrent import recurrent_net
from netrt.proto import TensorProto


def scan(
    model: ModelHelper | Net,
    step: Callable[..., Value | Sequence[Value]],
    sequences: Blobs,
    states: Blob | int | Sequence[Blob | int | tuple[int, ...]],
    constants: Blobs = (),
    *,
    seq_lengths: Blob | None = None,
    name: str | None = None,
    forward_only: bool = False,
    **options: Any,
) -> tuple[BlobReference, ...]:
    """Add a RecurrentNetwork that runs `step` over time-major sequences.

        h_all, h_last = scan(model, lambda x, h: tanh(x @ w + h @ u + b), "x", "h0")

    Args:
        step: gets a row `[N, ...]` of each sequence, then the states, then the constants. Returns
            the next states, then any further outputs. It is called once, now, to build the step
            net with arithmetic and `netrt.functions`.
        sequences: each `[T, N, ...]`, with the same T.
        states: initial values, each `[D]`, `[N, ...]` or `[1, N, ...]`; or for zeros a width D,
            or within the list of states a shape such as `(A, B)`.
        constants: blobs to hand to `step` whole. It may also use blobs as operands directly.
        seq_lengths: `[N]`. From its length on, a row's steps are masked.
        name: the scope of the loop's blobs; by default the function's name.
        forward_only: build no backward step net.
        options: `mask`, `masked_output`, `resets`, `go_backwards`, `truncate_gradient`,
            `carry_state` and `last_step_only`, as for `RNNCell.apply_over_sequence`. The output
            state is the first one.

    Returns:
        For each state, all steps `[T, N, ...]` and the last step `[1, N, ...]`. Then each further
        output for all steps, with zeros at the masked ones.
    """
    _check_roles(model, step)
    chosen = Options.of(options)
    net, init_net = (model, None) if isinstance(model, Net) else (model.net, model.param_init_net)
    scope = name or getattr(step, "__name__", "scan").replace("<lambda>", "scan")
    inputs, outer = scoped_blobs(sequences), scoped_blobs(constants)
    listed = [states] if isinstance(states, str) or not isinstance(states, Sequence) else states
    if not inputs:
        raise Error("scan: expected at least one sequence")
    names = _argument_names(step, len(inputs), len(listed), len(outer))
    input_names, state_names = names[: len(inputs)], names[len(inputs) :][: len(listed)]

    if len(inputs) > 1:
        inputs = _of_equal_steps(net, inputs, input_names, scope)
    if seq_lengths is not None:
        mask, _ = valid_steps(net, inputs[0], seq_lengths, chosen.mask, f"{scope}/")
        chosen = dataclasses.replace(chosen, mask=mask)
    traversal = Traversal(net, inputs[0], None, chosen, scope)
    inputs = [traversal.arrange(sequence, forward_only) for sequence in inputs]
    initial = [
        _initial(net, state, f"{scope}/{name}")
        for state, name in zip(listed, state_names, strict=True)
    ]
    start = traversal.start(initial, init_net)

    inner, prefix = Net(scope), ScopedName(f"{scope}/step/")
    rows = [inner.NextBlob(f"{prefix}{name}_t") for name in input_names]
    before = [inner.NextBlob(f"{prefix}{name}_prev") for name in state_names]
    entered = traversal.enter(inner, before)
    arguments = [
        row_value(inner, row, name, prefix)
        for row, name in zip([*rows, *entered], names, strict=False)
    ]
    results = returned_values(
        step(*arguments, *(Value(inner, blob, prefix) for blob in outer)), inner, step
    )
    if len(results) < max(len(before), 1):
        wanted = f"the next {', '.join(state_names)}" if before else "an output"
        raise Error(f"scan: expected the step to return {wanted}, got {len(results)} values")
    after = [next_state(*each) for each in zip(results, before, state_names, strict=False)]
    outputs = [value_row(value, "output") for value in results[len(before) :]]
    links = dict(zip(before, traversal.leave(inner, after, 0), strict=True))

    blobs = recurrent_net(
        net,
        inner,
        [*zip(rows, inputs, strict=True), *traversal.controls.items()],
        list(zip(before, start, strict=True)),
        links,
        timestep=BlobReference(f"{prefix}timestep"),
        scope=scope,
        forward_only=forward_only,
        step_outputs=outputs,
    )
    traversal.annotate(blobs[0], single_rows=1)
    count = 2 * len(before)
    return *traversal.finish(blobs[:count]), *map(traversal.finish_output, blobs[count:])


def _check_roles(model: object, step: object) -> None:
    if not isinstance(model, ModelHelper | Net):
        raise Error(f"scan: expected a ModelHelper or a Net first, got {type(model).__name__}")
    if not callable(step):
        raise Error(
            f"scan: expected a function as the step, got {type(step).__name__}; "
            "an RNNCell runs with its own apply_over_sequence"
        )


def _of_equal_steps(
    net: Net, sequences: Sequence[BlobReference], names: Sequence[str], scope: str
) -> list[BlobReference]:
    """RecurrentNetwork would ignore the end of a longer one. A Split into one piece does not."""
    first, *others = sequences
    shape = net.Shape(first, net.NextScopedBlob(f"{scope}/steps_int64"), axes=[0])
    steps = net.Cast(shape, net.NextScopedBlob(f"{scope}/steps"), to=TensorProto.INT32)
    checked = [first]
    for other, name in zip(others, names[1:], strict=True):
        rule = f"the sequences {first}, {other} must have the same number of steps"
        whole = net.NextScopedBlob(f"{scope}/{name}_checked")
        checked.append(net.Split([other, steps], whole, axis=0, debug_info=rule))
    return checked


def _initial(net: Net, state: Any, name: str) -> BlobReference:
    if isinstance(state, str | BlobReference):
        return scoped_blob(state)
    shape = state if isinstance(state, tuple) else (state,)
    if not shape or not all(isinstance(dim, numbers.Integral) and int(dim) > 0 for dim in shape):
        raise Error(
            f"scan: expected a blob or a positive width as the state {name!r}, got {state!r}"
        )
    zeros = net.NextScopedBlob(f"{name}_initial")
    net.ConstantFill([], zeros, shape=[1, 1] * (len(shape) > 1) + [*map(int, shape)], value=0.0)
    return zeros


def _argument_names(
    step: Callable[..., Any], sequences: int, states: int, constants: int
) -> list[str]:
    """What the function calls each of its arguments, for the names of blobs and for errors."""
    signature = inspect.signature(step)
    try:
        bound = signature.bind(*range(sequences + states + constants)).arguments
    except TypeError:
        raise Error(
            f"scan: expected a step that takes {sequences} sequences, {states} states and "
            f"{constants} constants, got one that takes {signature}"
        ) from None
    names = []
    for name, given in bound.items():
        names += [f"{name}_{i}" for i in range(len(given))] if isinstance(given, tuple) else [name]
    return names
