"""A step net in the form that the recurrent operator needs, and its backward step net."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.graph.autodiff import BackwardPass
from netrt.graph.blobs import BlobReference
from netrt.graph.operator_def import CreateOperator
from netrt.operators.registry import find_operator
from netrt.proto import NetDef, OperatorDef


@dataclass
class StepNet:
    """A step net and the roles of its blobs.

    It writes to neither `inputs` nor `previous`, and it writes each of `next`, which all differ:
    those are views of the loop's buffers, so that nothing else would reach the right row.
    """

    net: NetDef
    inputs: list[str]
    previous: list[str]
    # The next states, and then any outputs that are no states.
    next: list[str]
    # Whatever else it reads: the same blobs at every step.
    outer: list[str]


@dataclass
class BackwardStep:
    """A backward step net. It reads `arriving` and writes `gradients`, all distinct blobs."""

    net: NetDef
    # The gradients of the step's `next`.
    arriving: list[str]
    # Dense gradients: of every previous state, and of the inputs and outer blobs that have one.
    gradients: dict[str, str]
    recomputed: list[str]


def make_step(
    cell: NetDef,
    inputs: Sequence[str],
    previous: Sequence[str],
    next_: Sequence[str],
    timestep: str,
) -> StepNet:
    """A copy of the cell, with the copies and renames that `StepNet` calls for."""
    linked = [*inputs, *previous]
    if len({*linked, timestep}) <= len(linked):
        raise Error(
            f"the input, states and timestep need distinct blobs, got {[*linked, timestep]}"
        )
    declared = dict.fromkeys([*cell.external_input, *rewrite.free_blobs(cell.op)])
    taken = rewrite.all_names(cell.op).union(declared, linked)
    for name in next_:
        if name not in taken:
            raise Error(f"the step net has no blob {name!r}{did_you_mean(name, sorted(taken))}")

    def fresh(name: str) -> str:
        taken.add(name := rewrite.unused_name(name, taken))
        return name

    ops = list(rewrite.clone(cell).op)
    results = list(next_)
    for name in linked:
        writers = [index for index, op in enumerate(ops) if name in rewrite.blobs_written(op)]
        if writers:
            private = fresh(f"{name}_updated")
            for op in ops[writers[0] :]:
                rewrite.rename_in_operator(op, {name: private})
            ops.insert(writers[0], _copy(name, private))
            results = [private if result == name else result for result in results]

    read = set(rewrite.free_blobs(ops))
    unlinked = {name for op in ops for name in op.output} - read
    outer = [name for name in declared if name not in {*linked, timestep, *unlinked}]
    for index, name in enumerate(results):
        if name not in unlinked:
            results[index] = fresh(f"{previous[index] if index < len(previous) else name}_next")
            ops.append(_copy(name, results[index]))
        unlinked.discard(name)

    net = rewrite.clone(cell, ops)
    net.type = cell.type or "simple"
    net.external_input[:] = dict.fromkeys([*declared, *rewrite.free_blobs(ops)])
    return StepNet(net, list(inputs), list(previous), results, outer)


def make_backward_step(
    step: StepNet, recompute: Sequence[str], taken: Collection[str], scope: str
) -> BackwardStep:
    """The backward step net, whose new blobs have no name in `taken`."""
    used = {*taken, *rewrite.all_names(step.net.op), *step.net.external_input}
    # The loop's buffers keep their shape, so no blob that may be linked to one is reused.
    backward = BackwardPass(step.net.op, in_place=False)
    arriving: list[str] = []
    for name in step.next:
        arriving.append(rewrite.unused_name(f"{name}_grad", used.union(arriving)))
        backward.seed(name, arriving[-1])
    backward.run()
    for name in step.previous:
        backward.make_dense(name, or_zero=True)
    for name in (*step.inputs, *step.outer):
        backward.make_dense(name)
    # In Caffe2 a step writes to an outer blob of the same name, such as a term of a gradient.
    ops, gradients = backward.finish(used, prefix=f"{scope}/")

    changing = {name for op in step.net.op for name in op.output}.intersection(step.outer)
    for name in sorted(changing.intersection([*rewrite.free_blobs(ops), *gradients])):
        raise Error(f"a gradient depends on {name!r}, which each step overwrites: make it a state")

    recomputed = _recomputable(step, recompute)
    replay = rewrite.clone(step.net, (op for op in step.net.op if recomputed & set(op.output)))
    needed = [name for name in rewrite.free_blobs(ops) if name in recomputed]
    ops = [*rewrite.prune(replay, [], needed).op, *ops]

    net = NetDef(name="RecurrentBackwardStep", type="simple", op=ops)
    net.external_input.extend(rewrite.free_blobs(ops))
    if step.net.HasField("device_option"):
        net.device_option.CopyFrom(step.net.device_option)
    names = [name for name in (*step.inputs, *step.previous, *step.outer) if name in gradients]
    return BackwardStep(
        net,
        arriving,
        {name: str(gradients[name]) for name in names},
        [name for name in dict.fromkeys(recompute) if name in recomputed],
    )


def _recomputable(step: StepNet, wanted: Collection[str]) -> set[str]:
    """Those of the blobs, and of the ones made with them, whose writers can simply run again."""
    ops = step.net.op
    last_write = {name: index for index, op in enumerate(ops) for name in op.output}
    blobs = {name for op in ops if not set(op.output).isdisjoint(wanted) for name in op.output}
    blobs -= {*step.next, *step.outer}

    def repeats(index: int, op: OperatorDef) -> bool:
        records = [find_operator(inner.type) for inner in rewrite.all_operators([op])]
        # Of a blob that is not recomputed, only the value at the end of the step is at hand.
        kept = [name for name in rewrite.blobs_read(op) if name not in blobs]
        return (
            blobs.issuperset(op.output)
            and all(record.traceable and not record.random for record in records)
            and all(last_write.get(name, -1) < index for name in kept)
            and not any(name in last_write for name in kept if name in step.outer)
        )

    while lost := blobs.intersection(
        name for index, op in enumerate(ops) if not repeats(index, op) for name in op.output
    ):
        blobs -= lost
    return blobs


def _copy(source: str, target: str) -> OperatorDef:
    return CreateOperator("Copy", BlobReference(source), BlobReference(target))
