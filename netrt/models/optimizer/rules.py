"""The update rules. Further keywords are the learning-rate policy's: `stepsize`, `gamma`, ..."""

from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import GradientSlice
from netrt.graph.net import Net
from netrt.models.optimizer.base import Optimizer, constant
from netrt.models.parameters import ParameterInfo

# Options of Caffe2's optimizers that netrt lacks, each with the value that turns it off.
_LACKING = {
    "counter_halflife": -1,
    "ema_options": None,
    "enableRAdam": False,
    "lars": None,
    "output_effective_lr": False,
    "output_effective_lr_and_update": False,
    "pruning_options": None,
    "rowWise": False,
    "swa_options": None,
    "use_lr_adaption": False,
    "use_smart_decay": False,
    "weight_scale": None,
}
# The last two only tune `use_lr_adaption`.
_WITHOUT_EFFECT = ("engine", "lr_alpha", "normalized_lr_adaption")


class SgdOptimizer(Optimizer):
    """Gradient descent, with momentum if that is above zero.

    `stochastic_round` rounds a parameter up or down without bias, so that steps far below its
    precision, as in float16, still add up.
    """

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        *,
        stochastic_round: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.base_learning_rate = _checked_rate(base_learning_rate)
        self.policy = policy
        self.momentum = momentum
        self.nesterov = nesterov
        self.stochastic_round = stochastic_round
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.init_kwargs = _schedule(kwargs)

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate. It takes effect if no update has been added yet."""
        self.base_learning_rate *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        plain = not (self.momentum or self.stochastic_round)
        # The momentum operators subtract their step, where all the others add it.
        base = self.base_learning_rate if plain else -self.base_learning_rate
        rate, _ = self.build_lr(net, param_init_net, base, policy=self.policy, **self.init_kwargs)
        if isinstance(grad, GradientSlice):
            grad = self._rows(net, param, grad, self.sparse_dedup_aggregator)
        if plain:
            one = constant(param_init_net, 1)
            if isinstance(grad, GradientSlice):
                net.ScatterWeightedSum([param, one, grad.indices, grad.values, rate], param)
            else:
                net.WeightedSum([param, one, grad, rate], param)
            return

        velocity = self._state(param_init_net, param, "momentum")
        options = {"momentum": float(self.momentum), "nesterov": int(self.nesterov)}
        update = "StochasticMomentumSGDUpdate" if self.stochastic_round else "MomentumSGDUpdate"
        inputs = [grad, velocity, rate, param]
        if isinstance(grad, GradientSlice):
            update, inputs = f"Sparse{update}", [grad.values, velocity, rate, param, grad.indices]
        getattr(net, update)(inputs, [param + "_step", velocity, param], **options)


class _AdaptiveOptimizer(Optimizer):
    """Gives each element a rate of its own. Caffe2 calls the base rate of these `alpha`."""

    def __init__(self, alpha: float, policy: str, schedule: dict[str, Any]) -> None:
        super().__init__()
        self.alpha = _checked_rate(alpha)
        self.policy = policy
        self.init_kwargs = _schedule(schedule)

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate. It takes effect if no update has been added yet."""
        self.alpha *= scale


class AdagradOptimizer(_AdaptiveOptimizer):
    """Divides each step by the root of the sum of that element's squared gradients.

    `decay` shrinks the sum at each step, for dense gradients only. `weight_decay` spares vectors.
    `rowWise` keeps one sum, of mean squares, for each row of a parameter with a sparse gradient.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.rowWise = rowWise
        self.epsilon = epsilon
        self.decay = decay
        self.weight_decay = weight_decay
        self.sparse_dedup_aggregator = sparse_dedup_aggregator

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        if isinstance(grad, GradientSlice) and self.decay != 1:
            raise Error(f"Adagrad: {param_info.name!r} has a sparse gradient, so decay must be 1")
        if self.rowWise and not isinstance(grad, GradientSlice):
            raise Error(
                f"Adagrad: rowWise needs a sparse gradient, but {param_info.name!r} has none"
            )
        rate, _ = self.build_lr(
            net, param_init_net, self.alpha, policy=self.policy, **self.init_kwargs
        )
        role = "avg_squared_sum" if self.rowWise else "squared_sum"
        updated = [param, self._state(param_init_net, param, role, per_row=self.rowWise)]
        options = {"epsilon": float(self.epsilon)}
        is_vector = param_info.shape is not None and len(param_info.shape) == 1
        if self.weight_decay and not is_vector:
            options["weight_decay"] = float(self.weight_decay)
        if isinstance(grad, GradientSlice):
            rows, values = self._rows(net, param, grad, self.sparse_dedup_aggregator)
            update = net.RowWiseSparseAdagrad if self.rowWise else net.SparseAdagrad
            update([*updated, rows, values, rate], updated, **options)
        else:
            net.Adagrad([*updated, grad, rate], updated, decay=float(self.decay), **options)


class AdamOptimizer(_AdaptiveOptimizer):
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
        super().__init__(alpha, policy, kwargs)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon
        self.sparse_dedup_aggregator = sparse_dedup_aggregator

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
            rows, values = self._rows(net, param, grad, self.sparse_dedup_aggregator)
            net.SparseAdam([*updated, rows, values, rate, iteration], updated, **options)
        else:
            net.Adam([*updated, grad, rate, iteration], updated, **options)


class RmsPropOptimizer(_AdaptiveOptimizer):
    """Divides each step by the root of the running mean of that element's squared gradients.

    As in Caffe2, step = rate * (momentum * last step + gradient / root): the rate scales the
    momentum too. A sparse gradient updates each of its rows once, by their sum.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.decay = decay
        self.momentum = momentum
        self.epsilon = epsilon

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        rate, _ = self.build_lr(
            net, param_init_net, -self.alpha, policy=self.policy, **self.init_kwargs
        )
        squares = self._state(param_init_net, param, "mean_squares")
        last = self._state(param_init_net, param, "momentum")
        one, step = constant(param_init_net, 1), param + "_grad_o"
        options = {name: float(getattr(self, name)) for name in ("decay", "momentum", "epsilon")}
        if isinstance(grad, GradientSlice):
            rows, values = self._rows(net, param, grad, "sum")
            state = [net.Gather([blob, rows]) for blob in (squares, last)]
            net.RmsProp([values, *state, one], [step, *state], **options)
            zero = constant(param_init_net, 0)
            net.ScatterWeightedSum([squares, zero, rows, state[0], one], squares)
            net.SparseMomentumSGDUpdate([step, last, rate, param, rows], [step, last, param])
        else:
            net.RmsProp([grad, squares, last, one], [step, squares, last], **options)
            net.MomentumSGDUpdate([step, last, rate, param], [step, last, param])


def _schedule(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that are meant for the learning-rate policy."""
    for name, off in _LACKING.items():
        if keywords.get(name, off) not in (off, None):
            raise Error(f"netrt lacks this optimizer's option {name}={keywords[name]!r}")
    return {name: x for name, x in keywords.items() if name not in (*_LACKING, *_WITHOUT_EFFECT)}


def _checked_rate(rate: float) -> float:
    if not rate >= 0:
        raise Error(f"expected a learning rate of 0 or more, got {rate}")
    return rate
