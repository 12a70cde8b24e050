"""Operators on a parameter's gradient, dense or sparse, for clipping, decay and updates."""

from contextlib import AbstractContextManager, nullcontext

from netrt.graph.blobs import BlobReference, GradientSlice
from netrt.graph.net import Net
from netrt.graph.operator_def import DeviceOption
from netrt.graph.scope import DeviceScope

Gradient = BlobReference | GradientSlice


def values_of(gradient: Gradient) -> BlobReference:
    return BlobReference(gradient.values if isinstance(gradient, GradientSlice) else gradient)


def beside(net: Net, gradient: Gradient) -> AbstractContextManager[None]:
    """The device scope of the operator that makes a gradient."""
    name = str(values_of(gradient))
    for op in reversed(net.Proto().op):
        if name in op.output and op.HasField("device_option"):
            device = op.device_option
            return DeviceScope(DeviceOption(device.device_type, device.device_id))
    return nullcontext()


def copied(net: Net, gradient: Gradient, name: BlobReference) -> Gradient:
    """The same gradient with its values in the blob `name`."""
    with beside(net, gradient):
        net.Copy(values_of(gradient), name)
    return gradient._replace(values=name) if isinstance(gradient, GradientSlice) else name


def flattened(net: Net, param: BlobReference, gradient: GradientSlice) -> GradientSlice:
    """The same gradient with a vector as its indices."""
    indices = net.FlattenToVec(gradient.indices)
    return GradientSlice(indices, net.ResizeLike([gradient.values, net.Gather([param, indices])]))


class Mentions:
    """The places in a sparse gradient. Several may mention one row, whose gradient is their sum.

    No shape here depends on how many rows are distinct, so compiled code serves every batch.
    """

    def __init__(self, net: Net, gradient: GradientSlice) -> None:
        self._net, self._values = net, gradient.values
        self._flat = net.FlattenToVec(gradient.indices)
        self._slots = net.ResizeLike([net.Unique(self._flat, 2)[1], gradient.indices])

    def sums(self) -> BlobReference:
        """The gradient of each distinct row, followed by rows of zeros."""
        return self._summed(self._values)

    def spread(self, sums: BlobReference) -> BlobReference:
        """For each mention, its row among `sums`."""
        rows: BlobReference = self._net.Gather([sums, self._slots])
        return rows

    def share(self, rows: BlobReference) -> BlobReference:
        """Each mention's row divided by that row's count of mentions, so that they add up to it."""
        net = self._net
        counts = self.spread(self._summed(net.ConstantFill(self._values, value=1.0)))
        shares: BlobReference = net.Div([rows, counts])
        return shares

    def _summed(self, values: BlobReference) -> BlobReference:
        sums: BlobReference = self._net.SparseToDense([self._slots, values, self._flat])
        return sums


def elements(net: Net, gradient: Gradient) -> BlobReference:
    """A blob with the gradient's norms: it lacks only rows that are zero."""
    return Mentions(net, gradient).sums() if isinstance(gradient, GradientSlice) else gradient
