"""Data-parallel training: every rank holds the whole model, and takes a part of each batch."""

from collections.abc import Sequence
from typing import NamedTuple

from netrt.devices.ranks import job
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference, GradientSlice
from netrt.graph.net import Net
from netrt.graph.operator_def import CreateOperator
from netrt.models.model_helper import ModelHelper
from netrt.proto import OperatorDef

__all__ = ["World", "data_parallel"]


class World(NamedTuple):
    """This process's number among the ranks, and how many there are."""

    rank: int
    size: int

    def part(self, count: int) -> slice:
        """This rank's part of `count` examples. The parts differ in size by at most one."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


def data_parallel(model: ModelHelper, *, average: bool = True) -> World:
    """Make the ranks that `mpiexec` started train this model together.

    The init net then ends by giving all ranks the parameters of rank 0, and the backward pass by
    combining their gradients. The nets are the same for any number of ranks.

    Args:
        average: true for a loss that is a mean over the batch, false for one that is a sum.
    """
    if not model.gradient_ops_added:
        raise Error(f"the model {model.name!r} has no gradients: call AddGradientOperators first")
    if model.net.get_attributes("data_parallel"):
        raise Error(f"the model {model.name!r} is data-parallel already")
    ranks = job()
    model.net.add_attribute("data_parallel", True)
    if state := _state(model):
        model.param_init_net.Broadcast(state, state)

    # What follows the backward pass, an optimizer say, is to see the combined gradients.
    net, end = model.net, model._end_of_backward
    later = rewrite.clone(net.Proto(), net.Proto().op[end:])
    del net.Proto().op[end:]
    gradients = model.param_to_grad
    _allreduce(net, [g for g in gradients.values() if not isinstance(g, GradientSlice)], average)
    written = {name for op in net.Proto().op for name in op.output}
    _allreduce(net, [p for p in model.GetComputedParams("") if p in written], average=True)
    net.extend_ops(_exchange_rows(model, later.op, average))
    return World(ranks.rank, ranks.size) if ranks else World(0, 1)


def _state(model: ModelHelper) -> list[BlobReference]:
    """The parameters, trained or computed, and their copies in other types."""
    params = model.GetAllParams("")
    infos = filter(None, map(model.get_param_info, params))
    return params + [copy for info in infos for copy in (info.blob_copy or {}).values()]


def _allreduce(net: Net, blobs: Sequence[Blob], average: bool) -> None:
    if blobs:
        net.Allreduce(blobs, blobs, average=average)


def _exchange_rows(
    model: ModelHelper, later: Sequence[OperatorDef], average: bool
) -> list[OperatorDef]:
    """The exchange of the sparse gradients, and then `later` on its results."""
    inputs: list[BlobReference] = []
    outputs: list[BlobReference] = []
    names: dict[str, str] = {}
    for param, gradient in model.param_to_grad.items():
        if isinstance(gradient, GradientSlice):
            # The indices are often the model's own input, so the longer ones get another blob.
            indices = names.setdefault(str(gradient.indices), f"{gradient.indices}_of_all_ranks")
            if indices in outputs:
                indices = f"{gradient.values}_indices"
            combined = GradientSlice(BlobReference(indices, model.net), gradient.values)
            inputs += gradient
            outputs += combined
            model._set_gradient(param, combined)
    if not inputs:
        return list(later)
    for op in later:
        rewrite.rename_in_operator(op, names)
    return [CreateOperator("SparseAllreduce", inputs, outputs, average=average), *later]
