"""Running a step net over a sequence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netrt.errors import Error
from netrt.formats.arguments import set_argument
from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference, ScopedName, scoped_blob
from netrt.graph.net import Net
from netrt.graph.operator_def import CreateOperator
from netrt.models.step import StepNet, make_backward_step, make_step
from netrt.proto import OperatorDef
from netrt.runtime.current import current_workspace

__all__ = ["recurrent_net", "retrieve_step_blobs", "set_rnn_executor_config"]


def recurrent_net(
    net: Net,
    cell_net: Net,
    inputs: Sequence[tuple[Blob, Blob]],
    initial_cell_inputs: Sequence[tuple[Blob, Blob]],
    links: Mapping[Any, Blob],
    timestep: Blob | None = None,
    scope: str | None = None,
    outputs_with_grads: Iterable[int] = (0,),
    recompute_blobs_on_backward: Iterable[Blob] | None = None,
    forward_only: bool = False,
    *,
    step_outputs: Sequence[Blob] = (),
) -> tuple[BlobReference, ...]:
    """Add to `net` a RecurrentNetwork that runs `cell_net` once for each step of a sequence.

    Whatever else `cell_net` reads comes from `net`, and gets a gradient summed over the steps.

    Args:
        inputs: for each sequence, the cell's blob for a step, `[1, N, D]`, and the sequence,
            `[T, N, D]`. The first one sets the number of steps.
        initial_cell_inputs: for each state, the cell's blob for its previous value, and the blob
            with its initial value.
        links: from each state's previous value to the cell's blob with its next value.
        timestep: the cell's blob for the step's number.
        scope: the prefix of the loop's own blobs.
        outputs_with_grads: stored for Caffe2. In netrt every output with a gradient contributes.
        recompute_blobs_on_backward: the cell's blobs to compute again and not keep. One is kept all
            the same where that could give another value, as with a random operator's.
        forward_only: build no backward step net.
        step_outputs: further blobs of the cell, each `[1, ...]`, to return for all steps.

    Returns:
        For each state, its values after all steps, `[T, N, D]`, and after the last, `[1, N, D]`.
        Then `[T, ...]` for each of `step_outputs`.
    """
    if not inputs:
        raise Error("recurrent_net: expected at least one sequence")
    sequences: list[str] = []
    for _, blob in inputs:
        blob = scoped_blob(blob)
        if blob in sequences:  # its gradient is found by name, so each link needs its own
            blob = net.Alias(blob, net.NextBlob(blob + "_again"))
        sequences.append(str(blob))
    initial = [str(scoped_blob(blob)) for _, blob in initial_cell_inputs]
    previous = [str(blob) for blob, _ in initial_cell_inputs]
    next_by_previous = {str(old): str(new) for old, new in links.items()}
    if next_by_previous.keys() != set(previous):
        raise Error(f"recurrent_net: expected links from {previous}, got {list(next_by_previous)}")
    following = [next_by_previous[name] for name in previous]
    clock = str(timestep or "timestep")
    scope = scope or net.NextName("recurrent")

    # A cell may be used twice in one net: the second loop must not overwrite the first one's blobs.
    ops = net.Proto().op
    taken = rewrite.all_names(op for op in ops if op.type == "RecurrentNetwork")
    taken = (taken - set(net.Proto().external_input)).union(*(op.output for op in ops))

    def fresh(name: str) -> str:
        taken.add(name := rewrite.unused_name(name, taken))
        return name

    buffers = [fresh(f"{scope}/{name}_states") for name in previous]
    outputs = [fresh(f"{name}_{part}") for name in following for part in ("all", "last")]
    outputs += [fresh(f"{blob}_all") for blob in step_outputs]
    workspaces = fresh(ScopedName(f"{scope}/step_workspaces"))

    try:
        rows, results = [str(blob) for blob, _ in inputs], [*following, *map(str, step_outputs)]
        step = make_step(cell_net.Proto(), rows, previous, results, clock)
        _avoid_outer_names(step, {*sequences, *initial, *outputs})
        next_, stacked = step.next[: len(previous)], step.next[len(previous) :]
        row_of = [buffer for buffer in buffers for _ in range(2)]
        arguments: dict[str, Any] = {
            "alias_src": [*row_of, *stacked],
            "alias_dst": outputs,
            "alias_offset": [1, -1] * len(buffers) + [0] * len(stacked),
            "recurrent_states": buffers,
            "initial_recurrent_state_ids": range(len(sequences), len(sequences) + len(buffers)),
            "link_internal": [*_interleaved(step.previous, next_), *step.inputs],
            "link_external": [*row_of, *sequences],
            "link_offset": [0, 1] * len(buffers) + [0] * len(sequences),
            "enable_rnn_executor": 1,
            "step_net": step.net,
            "timestep": clock,
        }
        if not forward_only:
            recompute = [str(blob) for blob in recompute_blobs_on_backward or ()]
            arguments |= _backward_arguments(step, buffers, sequences, recompute, scope)
            arguments["outputs_with_grads"] = list(outputs_with_grads)
    except Error as error:
        raise Error(f"recurrent_net: step net {cell_net.Name()!r}: {error}") from None

    net.RecurrentNetwork(
        [BlobReference(name) for name in (*sequences, *initial, *step.outer)],
        [BlobReference(name) for name in (*outputs, workspaces)],
        **arguments,
    )
    return tuple(BlobReference(name, net) for name in outputs)


def retrieve_step_blobs(net: Net, prefix: str = "rnn") -> list[bytes]:
    """Copy the blobs of each step of the net's last run into the current workspace.

    They are named `<prefix>_<blob><step>`. Returns those names.
    """
    workspace = current_workspace()
    loops = [op for op in net.Proto().op if op.type == "RecurrentNetwork"]
    names: list[bytes] = []
    for number, loop in enumerate(loops, start=1):
        listing = f"{prefix}_{number}"
        blobs = BlobReference(loop.output[-1]), BlobReference(listing)
        workspace.run(CreateOperator("RecurrentNetworkBlobFetcher", *blobs, prefix=prefix))
        names.extend(workspace.fetch(listing))
    return names


def set_rnn_executor_config(
    rnn_op: OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Store settings for Caffe2's recurrent executor. They change nothing in netrt."""
    for name, value in (("num_threads", num_threads), ("max_cuda_streams", max_cuda_streams)):
        if value is not None:
            set_argument(rnn_op, f"rnn_executor.{name}", value)


def _backward_arguments(
    step: StepNet, buffers: list[str], sequences: list[str], recompute: list[str], scope: str
) -> dict[str, Any]:
    count = len(buffers)
    stacked = step.next[count:]
    taken = {name + end for name in (*buffers, *sequences, *stacked) for end in ("", "_grad")}
    backward = make_backward_step(step, recompute, taken, scope)
    gradients = backward.gradients
    links = []  # the step's blob, the buffer whose gradient it is a row of, and that row
    for arriving, previous, buffer in zip(backward.arriving, step.previous, buffers, strict=False):
        links += [(arriving, buffer, 1), (gradients[previous], buffer, 0)]
    for name, sequence in zip(step.inputs, sequences, strict=True):
        if name in gradients:  # a sequence of integers has none
            links.append((gradients[name], sequence, 0))
    for arriving, name in zip(backward.arriving[count:], stacked, strict=True):
        links.append((arriving, name, 0))
    positions = enumerate(step.outer, start=len(sequences) + count)
    params = {position: gradients[name] for position, name in positions if name in gradients}
    return {
        "param": list(params),
        "param_grads": list(params.values()),
        "backward_link_internal": [name for name, _, _ in links],
        "backward_link_external": [f"{buffer}_grad" for _, buffer, _ in links],
        "backward_link_offset": [offset for _, _, offset in links],
        "recompute_blobs_on_backward": backward.recomputed,
        "backward_step_net": backward.net,
    }


def _avoid_outer_names(step: StepNet, outer: set[str]) -> None:
    """Rename the step's linked blobs where they have the name of one of the loop's own operands."""
    taken = rewrite.all_names(step.net.op) | outer
    linked = (*step.inputs, *step.previous, *step.next)
    names = {name: rewrite.unused_name(f"{name}_t", taken) for name in linked if name in outer}
    step.net = rewrite.rename(step.net, names)
    step.inputs = [names.get(name, name) for name in step.inputs]
    step.previous = [names.get(name, name) for name in step.previous]
    step.next = [names.get(name, name) for name in step.next]


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    return [name for pair in zip(first, second, strict=True) for name in pair]
