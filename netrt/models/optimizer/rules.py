"""The update rules. Further keywords are the learning-rate policy's: `stepsize`, `gamma`, ..."""

from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import BlobReference, GradientSlice
from netrt.graph.net import Net
from netrt.models.optimizer.base import Optimizer
from netrt.models.parameters import ParameterInfo

__all__: list[str] = []


class SgdOptimizer(Optimizer):
    """Gradient descent, with momentum if that is above zero."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.base_learning_rate = _checked_rate(base_learning_rate)
        self.policy = policy
        self.momentum = momentum
        self.nesterov = nesterov
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.init_kwargs = kwargs

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate. It takes effect if no update has been added yet."""
        self.base_learning_rate *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        # The momentum operators subtract their step, where all the others add it.
        base = -self.base_learning_rate if self.momentum else self.base_learning_rate
        rate, _ = self.build_lr(net, param_init_net, base, policy=self.policy, **self.init_kwargs)
        if isinstance(grad, GradientSlice):
            grad = self.dedup(net, self.sparse_dedup_aggregator, grad)
        if not self.momentum:
            one = BlobReference("ONE_0_0")
            if not param_init_net.BlobIsDefined(one):
                param_init_net.ConstantFill([], one, shape=[1], value=1.0)
            if isinstance(grad, GradientSlice):
                net.ScatterWeightedSum([param, one, grad.indices, grad.values, rate], param)
            else:
                net.WeightedSum([param, one, grad, rate], param)
            return

        velocity = self._state(param_init_net, param, "momentum")
        options = {"momentum": float(self.momentum), "nesterov": int(self.nesterov)}
        # Not over the gradient: two parameters that are added to each other share theirs.
        outputs = [param + "_step", velocity, param]
        if isinstance(grad, GradientSlice):
            inputs = [grad.values, velocity, rate, param, grad.indices]
            net.SparseMomentumSGDUpdate(inputs, outputs, **options)
        else:
            net.MomentumSGDUpdate([grad, velocity, rate, param], outputs, **options)


class AdagradOptimizer(Optimizer):
    """Divides each step by the root of the sum of that element's squared gradients.

    `decay` shrinks the sum at each step, for dense gradients only. `weight_decay` spares vectors.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.alpha = _checked_rate(alpha)
        self.epsilon = epsilon
        self.decay = decay
        self.weight_decay = weight_decay
        self.policy = policy
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.init_kwargs = kwargs

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate. It takes effect if no update has been added yet."""
        self.alpha *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        if isinstance(grad, GradientSlice) and self.decay != 1:
            raise Error(f"Adagrad: {param_info.name!r} has a sparse gradient, so decay must be 1")
        rate, _ = self.build_lr(
            net, param_init_net, self.alpha, policy=self.policy, **self.init_kwargs
        )
        updated = [param, self._state(param_init_net, param, "squared_sum")]
        options = {"epsilon": float(self.epsilon)}
        is_vector = param_info.shape is not None and len(param_info.shape) == 1
        if self.weight_decay and not is_vector:
            options["weight_decay"] = float(self.weight_decay)
        if isinstance(grad, GradientSlice):
            rows, values = self.dedup(net, self.sparse_dedup_aggregator, grad)
            net.SparseAdagrad([*updated, rows, values, rate], updated, **options)
        else:
            net.Adagrad([*updated, grad, rate], updated, decay=float(self.decay), **options)


class AdamOptimizer(Optimizer):
    """Steps by the running mean of the gradient over the root of that of its square."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        *,
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.alpha = _checked_rate(alpha)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon
        self.policy = policy
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.init_kwargs = kwargs

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate. It takes effect if no update has been added yet."""
        self.alpha *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        rate, iteration = self.build_lr(
            net, param_init_net, self.alpha, policy=self.policy, **self.init_kwargs
        )
        moments = [self._state(param_init_net, param, f"{n}_moment") for n in ("first", "second")]
        updated = [param, *moments]
        options = {
            "beta1": float(self.beta1),
            "beta2": float(self.beta2),
            "epsilon": float(self.epsilon),
        }
        if isinstance(grad, GradientSlice):
            rows, values = self.dedup(net, self.sparse_dedup_aggregator, grad)
            net.SparseAdam([*updated, rows, values, rate, iteration], updated, **options)
        else:
            net.Adam([*updated, grad, rate, iteration], updated, **options)


def _checked_rate(rate: float) -> float:
    if not rate >= 0:
        raise Error(f"expected a learning rate of 0 or more, got {rate}")
    return rate
