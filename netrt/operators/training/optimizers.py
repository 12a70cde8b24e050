"""One step of an optimizer. A sparse step is the dense one, on the rows that it touches.

The learning rate may be of any float type, since LearningRate gives float32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.context import Context
from netrt.operators.dtypes import as_scalar, converted, expect_kind, of_one_type, widened
from netrt.operators.math.arithmetic import weighted_sum
from netrt.operators.registry import MANY, operator
from netrt.operators.shapes import as_matrix
from netrt.operators.training.counters import iteration_count


def _operands(lr: Array, first: Array, *others: Array) -> list[Array]:
    """The rate as a scalar, and the arrays in the first one's shape, all fit for arithmetic."""
    if any(x.size != first.size for x in others):
        sizes = [x.size for x in (first, *others)]
        raise Error(f"expected a parameter, moments and gradient of one size, got {sizes}")
    arrays = [widened(x).reshape(first.shape) for x in of_one_type(first, *others)]
    expect_kind("floats", lr, what="the learning rate")
    return [converted(as_scalar("the learning rate", lr), arrays[0]), *arrays]


def _like(parameter: Array, *results: Array) -> tuple[Array, ...]:
    return tuple(converted(result, parameter) for result in results)


@dataclass(frozen=True)
class Momentum:
    momentum: float = 0.0
    nesterov: bool = False

    def step(self, lr: Array, moment: Array, grad: Array) -> tuple[Array, Array]:
        """What to subtract from the parameter, and the new moment."""
        new = self.momentum * moment + lr * grad
        return (1 + self.momentum) * new - self.momentum * moment if self.nesterov else new, new

    def update(self, grad: Array, moment: Array, lr: Array, param: Array) -> tuple[Array, ...]:
        # A float16 parameter may have a float32 moment.
        lr, wide, *others = _operands(lr, widened(param), widened(moment), widened(grad))
        step, new = self.step(lr, *others)
        return converted(step, param), converted(new, moment), converted(wide - step, param)


@operator("MomentumSGD", outputs=2, mixed_floats=True)
def momentum_sgd(
    xp: Arrays, grad: Array, moment: Array, lr: Array, *, rule: Momentum
) -> tuple[Array, ...]:
    """The step, momentum * moment + lr * grad or Nesterov's, and the new moment."""
    return _like(grad, *rule.step(*_operands(lr, moment, grad)))


@operator("MomentumSGDUpdate", outputs=3, mixed_floats=True)
def momentum_sgd_update(
    xp: Arrays, grad: Array, moment: Array, lr: Array, param: Array, *, rule: Momentum
) -> tuple[Array, ...]:
    """MomentumSGD's step and moment, and the parameter less that step."""
    return rule.update(grad, moment, lr, param)


def _rounded_at_random(xp: Arrays, exact: Array, like: Array, context: Context) -> Array:
    """One of the two values of `like`'s type around each number, with that number as their mean."""
    info = np.finfo(like.dtype)
    nearest = converted(exact, like)
    near = converted(nearest, exact)
    # Gaps are 1/2 to 1 times eps * |near|, so this step always rounds to the next value.
    step = xp.maximum(xp.abs(near) * (0.625 * float(info.eps)), float(info.smallest_subnormal))
    other = converted(near + xp.where(exact < near, -step, step), like)
    chance = (exact - near) / (converted(other, exact) - near)
    return xp.where(context.uniform(exact.shape, exact.dtype) < chance, other, nearest)


@operator("StochasticMomentumSGDUpdate", outputs=3, random=True, mixed_floats=True)
def stochastic_momentum_sgd_update(
    xp: Arrays,
    grad: Array,
    moment: Array,
    lr: Array,
    param: Array,
    *,
    rule: Momentum,
    context: Context,
) -> tuple[Array, ...]:
    """MomentumSGDUpdate that rounds the parameter up or down without bias, so tiny steps add up.

    Each input may have a float type of its own, and keeps it.
    """
    expect_kind("floats", grad, moment, param)
    exact = [x.astype(np.float64) for x in (grad, moment, lr, param)]
    step, new_moment, new_param = rule.update(*exact)
    rounded = _rounded_at_random(xp, new_param, param, context)
    return converted(step, grad), converted(new_moment, moment), rounded


@operator("RmsProp", outputs=3, mixed_floats=True)
def rms_prop(
    xp: Arrays,
    grad: Array,
    square: Array,
    moment: Array,
    lr: Array,
    *,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> tuple[Array, ...]:
    """The step, the new mean square, and the new moment, which is that step."""
    lr, wide, square, moment = _operands(lr, grad, square, moment)
    square = square + (1 - decay) * (wide * wide - square)
    moment = momentum * moment + lr * wide / xp.sqrt(epsilon + square)
    return _like(grad, moment, square, moment)


@operator("ClipTensorByScaling", mixed_floats=True)
def clip_by_scaling(
    xp: Arrays, x: Array, norm: Array, factor: Array | None = None, *, threshold: float
) -> Array:
    """X * threshold / norm if the norm is above the threshold, which a third input multiplies."""
    if not threshold > 0:
        raise Error(f"expected a positive threshold, got {threshold}")
    wide = widened(x)
    norm = converted(as_scalar("the norm", norm), wide)
    limit = threshold * (1 if factor is None else converted(as_scalar("the factor", factor), wide))
    return converted(wide * xp.where(norm > limit, limit / norm, 1), x)


@operator("Adagrad", outputs=(2, 4), mixed_floats=True)
def adagrad(
    xp: Arrays,
    param: Array,
    moment: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> tuple[Array, ...]:
    """The new parameter and sum of squares, each element's rate, and the step that was added."""
    lr, wide, moment, grad = _operands(lr, param, moment, grad)
    if weight_decay:
        grad = grad + weight_decay * wide
    moment = decay * moment + grad * grad
    rate = lr / (xp.sqrt(moment) + epsilon)
    step = rate * grad
    return _like(param, wide + step, moment, rate, step)


@dataclass(frozen=True)
class Adam:
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5

    def update(
        self, xp: Arrays, arrays: Sequence[Array], lr: Array, counter: Array, rectified: bool
    ) -> tuple[Array, ...]:
        """From the parameter, its moments and its gradient: the first three anew, and the step."""
        lr, param, mean, square, grad = _operands(lr, *arrays)
        mean = self.beta1 * mean + (1 - self.beta1) * grad
        square = self.beta2 * square + (1 - self.beta2) * grad * grad
        t = iteration_count(counter) + 1
        seen1, seen2 = 1 - xp.power(self.beta1, t), 1 - xp.power(self.beta2, t)
        step = converted(xp.sqrt(seen2) / seen1, mean) * mean / (xp.sqrt(square) + self.epsilon)
        if rectified:  # Liu et al., 2020: plain momentum until the variance can be estimated
            limit = 2 / (1 - xp.full((), self.beta2, t.dtype)) - 1
            rho = limit - 2 * t * (1 - seen2) / seen2
            trust = xp.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
            step = xp.where(rho >= 5, converted(trust, mean) * step, mean / converted(seen1, mean))
        return _like(arrays[0], param + lr * step, mean, square, step)


@operator("Adam", outputs=(3, 4), mixed_floats=True, moves=(5,))
def adam(
    xp: Arrays,
    param: Array,
    mean: Array,
    square: Array,
    grad: Array,
    lr: Array,
    counter: Array,
    *,
    rule: Adam,
) -> tuple[Array, ...]:
    """The new parameter and its two moments, and the step that was added, before scaling by lr."""
    return rule.update(xp, [param, mean, square, grad], lr, counter, rectified=False)


def _checked_rows(xp: Arrays, indices: Array, table: Array, values: Array) -> NDArray[Any]:
    """The indices as a vector on the host, if they are rows of `table` and `values` has as many."""
    expect_kind("integers", indices, what="indices")
    if table.ndim == 0 or values.size != indices.size * math.prod(table.shape[1:]):
        raise Error(
            f"expected a row of {list(table.shape)} for each of {indices.size} indices, "
            f"got {list(values.shape)}"
        )
    rows = np.array(xp.to_extents(indices), np.int64)
    if (outside := rows[(rows < 0) | (rows >= table.shape[0])]).size:
        raise Error(f"expected indices below {table.shape[0]}, got {outside[0]}")
    return rows


def _rounds(rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The positions of each row's first mention, then of its second, and so on."""
    order = np.argsort(rows, kind="stable")
    mention = np.arange(rows.size) - np.searchsorted(rows[order], rows[order])
    by_mention = order[np.argsort(mention, kind="stable")]
    yield from np.split(by_mention, np.cumsum(np.bincount(mention))[:-1])


def _as_floats(moment: Array, param: Array) -> Array:
    """Caffe2 lets a program feed integer zeros as a first moment."""
    return converted(moment, param) if moment.dtype.kind == "i" else moment


def _update_rows(
    xp: Arrays,
    tables: Sequence[Any],
    indices: Array,
    grad: Array,
    update: Callable[..., Sequence[Array]],
    row_wise: bool = False,
) -> Array:
    """Write `update(*rows of tables, rows of grad)` into the tables; return its last results.

    A repeated index is updated once for each mention, in order.
    """
    axes = 1 if row_wise else None
    if any(table.shape != tables[0].shape[:axes] for table in tables[1:]):
        shapes = [list(table.shape) for table in tables]
        expected = "one moment for each row" if row_wise else "a parameter and moments of one shape"
        raise Error(f"expected {expected}, got {shapes}")
    rows = _checked_rows(xp, indices, tables[0], grad)
    grads: Any = grad.reshape((rows.size, *tables[0].shape[1:]))
    steps: Any = xp.full(grads.shape, 0, grad.dtype)
    for mentions in _rounds(rows):
        at, touched = xp.constant(mentions, np.int64), xp.constant(rows[mentions], np.int64)
        results = update(*(table[touched] for table in tables), grads[at])
        for table, result in zip(tables, results, strict=False):
            table[touched] = result
        steps[at] = results[-1]
    step: Array = steps.reshape(grad.shape)
    return step


@operator("SparseMomentumSGDUpdate", outputs=3, mixed_floats=True, updates=(1, 3))
def sparse_momentum_sgd_update(
    xp: Arrays,
    grad: Array,
    moment: Array,
    lr: Array,
    param: Array,
    indices: Array,
    *,
    rule: Momentum,
) -> tuple[Array, Array, Array]:
    """MomentumSGDUpdate on the rows `indices`."""

    def update(param: Array, moment: Array, grad: Array) -> Sequence[Array]:
        return rule.update(grad, moment, lr, param)[::-1]

    return _update_rows(xp, [param, moment], indices, grad, update), moment, param


@operator(
    "SparseStochasticMomentumSGDUpdate", outputs=3, random=True, mixed_floats=True, updates=(1, 3)
)
def sparse_stochastic_momentum_sgd_update(
    xp: Arrays,
    grad: Array,
    moment: Array,
    lr: Array,
    param: Array,
    indices: Array,
    *,
    rule: Momentum,
    context: Context,
) -> tuple[Array, Array, Array]:
    """StochasticMomentumSGDUpdate on the rows `indices`."""

    def update(param: Array, moment: Array, grad: Array) -> Sequence[Array]:
        results = stochastic_momentum_sgd_update(
            xp, grad, moment, lr, param, rule=rule, context=context
        )
        return results[::-1]

    return _update_rows(xp, [param, moment], indices, grad, update), moment, param


@operator(
    "SparseAdagrad", outputs=2, ignores=("counter_halflife",), mixed_floats=True, updates=(0, 1)
)
def sparse_adagrad(
    xp: Arrays,
    param: Array,
    moment: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> tuple[Array, Array]:
    """Adagrad on the rows `indices`. `decay` must be 1, since the other rows would not decay.

    A float16 parameter and moment may have a float32 gradient.
    """
    if decay != 1:
        raise Error(f"expected decay=1 in a sparse update, got {decay}")
    moment = _as_floats(moment, param)

    def update(*rows: Array) -> Sequence[Array]:
        param, moment, grad = map(widened, rows)
        return adagrad(xp, param, moment, grad, lr, epsilon=epsilon, weight_decay=weight_decay)

    _update_rows(xp, [param, moment], indices, grad, update)
    return param, moment


@operator(
    "RowWiseSparseAdagrad",
    outputs=2,
    ignores=("counter_halflife",),
    mixed_floats=True,
    updates=(0, 1),
)
def row_wise_sparse_adagrad(
    xp: Arrays,
    param: Array,
    moment: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
) -> tuple[Array, Array]:
    """SparseAdagrad with one moment for each row: the sum of its mean squared gradients."""
    moment = _as_floats(moment, param)
    expect_kind("floats", param, moment, grad, lr)

    def update(*rows: Array) -> Sequence[Array]:
        param, moment, grad = map(widened, rows)
        if weight_decay:
            grad = grad + weight_decay * param
        squares = as_matrix(grad * grad, 1)
        moment = moment + xp.sum(squares, 1) / max(squares.shape[1], 1)
        rate = converted(as_scalar("the learning rate", lr), param) / (xp.sqrt(moment) + epsilon)
        step = rate.reshape(rate.shape + (1,) * (grad.ndim - 1)) * grad
        return param + step, moment, step

    _update_rows(xp, [param, moment], indices, grad, update, row_wise=True)
    return param, moment


@operator("SparseAdam", outputs=(3, 4), mixed_floats=True, updates=(0, 1, 2), moves=(6,))
def sparse_adam(
    xp: Arrays,
    param: Array,
    mean: Array,
    square: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    counter: Array,
    *,
    enableRAdam: bool = False,
    rule: Adam,
) -> tuple[Array, Array, Array, Array]:
    """Adam on the rows `indices`; with `enableRAdam`, rectified Adam."""

    def update(*arrays: Array) -> Sequence[Array]:
        return rule.update(xp, arrays, lr, counter, rectified=enableRAdam)

    return param, mean, square, _update_rows(xp, [param, mean, square], indices, grad, update)


@operator("ScatterWeightedSum", inputs=(5, MANY), mixed_floats=True, updates=(0,))
def scatter_weighted_sum(
    xp: Arrays, table: Any, weight: Array, indices: Array, *pairs: Array
) -> Any:
    """X0 with its rows `indices` scaled by w0, once per mention, plus X1 * w1 + X2 * w2 + ..."""
    added = weighted_sum(xp, *pairs)
    of_one_type(table, added)
    rows = _checked_rows(xp, indices, table, added)
    distinct, places, mentions = np.unique(rows, return_inverse=True, return_counts=True)
    touched, row = xp.constant(distinct, np.int64), table.shape[1:]
    factors = xp.power(
        converted(as_scalar("a weight", weight), table), xp.constant(mentions, table.dtype)
    )
    scaled = table[touched] * factors.reshape((distinct.size,) + (1,) * len(row))
    table[touched] = xp.scatter_add(
        scaled, xp.constant(places, np.int64), added.reshape((rows.size, *row))
    )
    return table
