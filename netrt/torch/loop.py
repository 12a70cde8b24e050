"""The net that repeats a traced step over a sequence."""

from dataclasses import dataclass
from typing import NamedTuple

from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference
from netrt.graph.net import Net
from netrt.graph.scope import EmptyDeviceScope, EmptyNameScope
from netrt.models.options import Options, Traversal, valid_steps
from netrt.models.recurrent import recurrent_net
from netrt.proto import NetDef
from netrt.torch.builder import Builder, Supplies
from netrt.torch.lowering import lower
from netrt.torch.saving import recomputed_blobs
from netrt.torch.trace import Trace

CONTROLS = ("lengths", "mask", "resets")
_SCOPE = "loop"


class Layout(NamedTuple):
    """How the sequence is passed through."""

    batch_first: bool
    go_backwards: bool
    controls: tuple[str, ...]  # those of CONTROLS that are given


@dataclass
class Loop:
    """The net reads "x", `state_names`, the controls, the trace's `operands` and its supplies."""

    net: NetDef
    supplies: Supplies
    outputs: list[str]


def state_names(count: int) -> list[str]:
    return [f"state_{index}" for index in range(count)]


def build_loop(step: Trace, layout: Layout, forward_only: bool) -> Loop:
    with EmptyNameScope(), EmptyDeviceScope():
        return _build(step, layout, forward_only)


def _build(step: Trace, layout: Layout, forward_only: bool) -> Loop:
    net, inner, supplies = Net("recurrent"), Net("cell"), Supplies()
    net.Proto().name, inner.Proto().name = "recurrent", "cell"  # whatever other nets there are
    names = state_names(len(step.states))
    # The loop would take a `[1, N]` for one row of N features.
    axes = [[0] if node.meta["val"].ndim > 1 else [0, 2] for node in step.states]

    def swapped(sequence: Blob, rank: int) -> BlobReference:
        if not layout.batch_first:
            return BlobReference(sequence)
        result: BlobReference = net.Transpose(
            sequence, f"{sequence}_swapped", axes=[1, 0, *range(2, rank)]
        )
        return result

    x = swapped("x", step.x.meta["val"].ndim + 1)
    mask, resets = (swapped(n, 2) if n in layout.controls else None for n in ("mask", "resets"))
    if "lengths" in layout.controls:
        mask, _ = valid_steps(net, x, BlobReference("lengths"), mask, f"{_SCOPE}/")
    options = Options(mask=mask, resets=resets, go_backwards=layout.go_backwards)
    traversal = Traversal(net, x, None, options, _SCOPE)
    x = traversal.arrange(x)
    initial = [
        net.ExpandDims(n, f"{n}_row", dims=dims) for n, dims in zip(names, axes, strict=True)
    ]
    traversal.start(initial, None)

    x_t, *before = (BlobReference(f"step/{name}_t") for name in ("x", *names))
    rows = [
        inner.Squeeze(blob, blob + "_squeezed", dims=dims)
        for blob, dims in zip([x_t, *traversal.enter(inner, before)], [[0], *axes], strict=True)
    ]
    results = lower(step, rows, Builder(inner, "step/", rows[0], supplies))
    separate, results = results[: -len(names)], results[-len(names) :]
    step_outputs = [inner.ExpandDims(blob, "step/output_t", dims=[0]) for blob in separate]
    if not step.results[0].meta["val"].is_floating_point():
        step_outputs = [inner.StopGradient(blob, blob + "_constant") for blob in step_outputs]
    after = [
        inner.ExpandDims(blob, f"step/{name}_next", dims=dims)
        for blob, name, dims in zip(results, names, axes, strict=True)
    ]
    following = traversal.leave(inner, after, 0)
    used = rewrite.prune(inner.Proto(), [], [str(blob) for blob in (*following, *step_outputs)])
    inner.Proto().CopyFrom(used)

    sequences = [(x_t, x), *traversal.controls.items()]
    sequences += [(noise.row, BlobReference(name)) for name, noise in supplies.noises.items()]
    for row, table in supplies.lookups.items():
        rows_of_table = net.Gather(
            [table, x], row + "_all", wrap_indices=False, dense_gradient=True
        )
        sequences.append((row, rows_of_table))
    blobs = recurrent_net(
        net,
        inner,
        sequences,
        list(zip(before, initial, strict=True)),
        dict(zip(before, following, strict=True)),
        timestep=BlobReference("step/timestep"),
        scope=_SCOPE,
        recompute_blobs_on_backward=None if forward_only else recomputed_blobs(used),
        forward_only=forward_only,
        step_outputs=step_outputs,
    )
    every, *others = traversal.finish(blobs[: 2 * len(names)])
    if step_outputs:
        every = traversal.finish_output(blobs[-1])
    elif axes[0] != [0]:
        every = net.Squeeze(every, every + "_squeezed", dims=[2])
    net.Alias(swapped(every, step.results[0].meta["val"].ndim + 1), "output")
    for name, last, dims in zip(names, others[::2], axes, strict=True):
        net.Squeeze(last, f"final_{name}", dims=dims)
    outputs = ["output", *(f"final_{name}" for name in names)]
    return Loop(rewrite.prune(net.Proto(), [], outputs), supplies, outputs)
