"""A cell's step net, and the two ways to repeat it: as a loop, or as copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netrt.graph import rewrite
from netrt.graph.blobs import BlobReference
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.graph.scope import CurrentNameScope
from netrt.models.model_helper import ModelHelper
from netrt.models.recurrent import recurrent_net
from netrt.proto import CPU


@dataclass(frozen=True)
class CellStep:
    """A net that takes a row of each sequence, `timestep` and the states `before` to those `after`.

    `loop` and `unroll` both return two blobs for each state: all steps, and the last.
    """

    net: Net
    sequences: Mapping[BlobReference, BlobReference]  # by the net's blob for a row
    timestep: BlobReference
    before: Sequence[BlobReference]
    after: Sequence[BlobReference]
    recomputed: Sequence[BlobReference]

    def loop(
        self,
        model: ModelHelper,
        initial_states: Sequence[BlobReference],
        scope: str | None,
        outputs_with_grads: Sequence[int],
        forward_only: bool,
    ) -> tuple[BlobReference, ...]:
        """Add one RecurrentNetwork operator."""
        return recurrent_net(
            model.net,
            self.net,
            inputs=list(self.sequences.items()),
            initial_cell_inputs=list(zip(self.before, initial_states, strict=True)),
            links=dict(zip(self.before, self.after, strict=True)),
            timestep=self.timestep,
            scope=scope,
            outputs_with_grads=outputs_with_grads,
            recompute_blobs_on_backward=self.recomputed,
            forward_only=forward_only,
        )

    def unroll(
        self, model: ModelHelper, initial_states: Sequence[BlobReference], steps: int
    ) -> tuple[BlobReference, ...]:
        """Add a copy of the operators for each step. The copies share their parameters."""
        net = model.net
        slices = [_split(net, sequence, steps) for sequence in self.sequences.values()]
        first = slices[0][0]
        # An initial state may lack the axes of time and batch: add zeros of shape [1, N, 1].
        rows = net.ReduceBackSum(first, first + "_rows")
        rows = net.ExpandDims(net.StopGradient(rows, rows + "_frozen"), rows + "_3d", dims=[2])
        # This masks everything. Unlike ConstantFill it keeps float16, and unlike ZerosLike it runs
        # on Caffe2's CPU.
        zeros = net.SequenceMask(rows, first + "_zeros", mode="upperdiag", axis=0, fill_val=0.0)
        states = [
            net.Add([initial, zeros], _at(net, 0, state))
            for initial, state in zip(initial_states, self.before, strict=True)
        ]
        history = []
        for t, inputs in enumerate(zip(*slices, strict=True)):
            states = self._copy(model, t, [*inputs, *states])
            history.append(states)
        results: list[BlobReference] = []
        for state, values in zip(self.after, zip(*history, strict=True), strict=True):
            joined = net.NextBlob(state + "_concat")
            net.Concat(values, [joined, joined + "_info"], axis=0)
            results += [joined, values[-1]]
        return tuple(results)

    def _copy(
        self, model: ModelHelper, t: int, operands: Sequence[BlobReference]
    ) -> list[BlobReference]:
        """Add step `t` on the sequences' rows and the states, and return its states."""
        step = self.net.Proto()
        timestep = self.constant_timestep(model, _at(model.net, t, self.timestep), t)
        given = zip(
            [self.timestep, *self.sequences, *self.before], [timestep, *operands], strict=True
        )
        written = dict.fromkeys(name for op in step.op for name in op.output)
        names = {name: str(_at(model.net, t, name)) for name in written}
        names.update((str(inner), str(outer)) for inner, outer in given)
        copy = rewrite.rename(step, names)
        outer = [name for name in copy.external_input if not model.net.BlobIsDefined(name)]
        model.net.AddExternalInputs(*outer)
        model.net.extend_ops(copy.op)
        return [BlobReference(names.get(str(state), state), model.net) for state in self.after]

    @staticmethod
    def constant_timestep(model: ModelHelper, blob: BlobReference, t: int) -> BlobReference:
        model.param_init_net.ConstantFill(
            [], blob, shape=[1], value=t, dtype=DataType.INT32, device_option=DeviceOption(CPU)
        )
        return blob


def _split(net: Net, sequence: BlobReference, steps: int) -> list[BlobReference]:
    rows = [net.NextBlob(sequence + f"_timestep_{t}") for t in range(steps)]
    net.Split(sequence, rows, axis=0, split=[1] * steps)
    return rows


def _at(net: Net, t: int, blob: str | BlobReference) -> BlobReference:
    """An unused name for a step's blob in its copy for time `t`."""
    return net.NextScopedBlob(f"timestep_{t}/{str(blob).removeprefix(CurrentNameScope())}")
