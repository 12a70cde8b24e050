"""What all optimizers share: the iteration count, the learning rate and their own state."""

from itertools import count
from typing import Any, NamedTuple

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, GradientSlice, scoped_blob
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.graph.scope import CurrentDeviceScope
from netrt.models.gradient_rows import Gradient, flattened
from netrt.models.parameters import ParameterInfo
from netrt.proto import CPU

_ITERATION = BlobReference("optimizer_iteration")


class AuxOptimizerParams(NamedTuple):
    """The blobs to save, besides the parameters, to resume training."""

    local: list[BlobReference]  # each belongs to one parameter
    shared: list[BlobReference]


class Optimizer:
    """Called once for each parameter, to add its update. A subclass defines `_run`."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._lr_multiplier: BlobReference | None = None
        self._name: str | None = None

    def __call__(
        self,
        net: Net,
        param_init_net: Net,
        param: ParameterInfo | Blob,
        grad: Gradient | Blob | None = None,
    ) -> None:
        if not isinstance(param, ParameterInfo):
            gradient = scoped_blob(grad) if isinstance(grad, str) else grad
            param = ParameterInfo(None, scoped_blob(param), grad=gradient)
        if param.grad is None:
            raise Error(f"{type(self).__name__}: the parameter {param.name!r} has no gradient")
        if self._name is None:
            self._name = _unused_name(type(self).__name__, net)
        self._run(net, param_init_net, param)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _run")

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def add_lr_multiplier(self, lr_multiplier: Blob | None) -> None:
        """Scale the learning rate of the updates added from now on by this blob's one value."""
        self._lr_multiplier = None if lr_multiplier is None else scoped_blob(lr_multiplier)

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name for a blob of this optimizer's on the current device."""
        return f"{self._name or type(self).__name__}_{base_str}_{_place()}"

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Blob | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """This run's learning rate, negated, and the count of runs. Each is computed once."""
        iteration = self._iteration(net, param_init_net, iter_val)
        rate = BlobReference(learning_rate_blob or self.make_unique_blob_name("lr"), net)
        if not net.BlobIsDefined(rate):
            base = -float(base_learning_rate)
            net.LearningRate(iteration, rate, base_lr=base, policy=policy, **kwargs)
        if self._lr_multiplier is None:
            return rate, iteration
        scaled = BlobReference(self.make_unique_blob_name("scaled_lr"), net)
        if (scaled, self._lr_multiplier) not in net.get_attributes("scaled_learning_rates")[-1:]:
            local = BlobReference(self.make_unique_blob_name("lr_multiplier"))
            net.CopyFromCPUInput(self._lr_multiplier, local)
            net.Mul([rate, local], scaled, broadcast=1)
            net.add_attribute("scaled_learning_rates", (scaled, self._lr_multiplier))
        return scaled, iteration

    def _iteration(self, net: Net, param_init_net: Net, start: int) -> BlobReference:
        cpu = DeviceOption(CPU)
        if not param_init_net.BlobIsDefined(_ITERATION):
            param_init_net.ConstantFill(
                [], _ITERATION, shape=[1], value=start, dtype=DataType.INT64, device_option=cpu
            )
        if not net.BlobIsDefined(_ITERATION):
            net.Iter(_ITERATION, _ITERATION, device_option=cpu)
        if _ITERATION not in self._aux_params.shared:
            self._aux_params.shared.append(_ITERATION)
        return _ITERATION

    def _state(
        self, param_init_net: Net, param: BlobReference, role: str, per_row: bool = False
    ) -> BlobReference:
        """A zero for each element or row of the parameter, in a blob that lasts from run to run."""
        like, options = param, {}
        if per_row:
            shape = param_init_net.Shape(param, param + "_shape")
            like = param_init_net.Slice(shape, param + "_rows", starts=[0], ends=[1])
            options = {"input_as_shape": True}
        name = param + f"_{role}"
        state: BlobReference = param_init_net.ConstantFill(like, name, value=0.0, **options)
        self._aux_params.local.append(state)
        return state

    def _rows(
        self, net: Net, param: BlobReference, grad: GradientSlice, aggregator: str | None
    ) -> GradientSlice:
        """`dedup`, for indices of any shape."""
        return self.dedup(net, aggregator, flattened(net, param, grad)) if aggregator else grad

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: GradientSlice) -> GradientSlice:
        """A sparse gradient with the "sum" or "mean" of repeated rows; for None, as it is."""
        if not sparse_dedup_aggregator:
            return grad
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator)


def constant(param_init_net: Net, value: float) -> BlobReference:
    """A blob on the current device that holds this one number."""
    blob = BlobReference(f"optimizer_constant_{float(value)}_{_place()}")
    if not param_init_net.BlobIsDefined(blob):
        param_init_net.ConstantFill([], blob, shape=[1], value=float(value))
    return blob


def _place() -> str:
    device = CurrentDeviceScope()
    return "cpu" if device is None or device.device_type == CPU else f"gpu{device.device_id}"


def _unused_name(kind: str, net: Net) -> str:
    """`<kind>_<n>`, with the first n that no other optimizer of this net has."""
    blobs = net.UsedBlobNames()
    names = (f"{kind}_{number}" for number in count())
    return next(name for name in names if not any(b.startswith(f"{name}_") for b in blobs))
