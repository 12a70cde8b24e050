from functools import partial

import numpy as np

from tests.operators.sample import int32, int64, normal, positive, sample

RATE = np.float32([-0.25])
PARAM, MOMENT, SQUARE = normal(4, 3), normal(4, 3, seed=1), positive(4, 3)
GRAD = normal(4, 3, seed=2)

WARMUP = {
    "start_warmup_multiplier": 0.5,
    "constant_warmup_num_iter": 1,
    "linear_warmup_num_iter": 2,
}

# Each policy's arguments, and its factor at some iterations.
POLICIES = {
    "fixed": ({}, {5: 1}),
    "step": ({"stepsize": 3, "gamma": 0.5}, {2: 1, 6: 0.25}),
    "exp": ({"gamma": 0.5}, {3: 0.125}),
    "inv": ({"gamma": 0.5, "power": 2.0}, {6: 1 / 16}),
    "poly": ({"max_iter": 10, "power": 2.0}, {5: 0.25}),
    "gate": ({"num_iter": 3, "multiplier_1": 0.25, "multiplier_2": 2.0}, {2: 0.25, 3: 2}),
    "constantWarmup": ({"num_iter": 3, "multiplier": 0.25}, {2: 0.25, 3: 1}),
    "linearWarmup": ({"num_iter": 4, "start_multiplier": 0.5}, {1: 0.625, 9: 1}),
    "pieceWarmup": ({"m1": 1.0, "n1": 2, "m2": 2.0, "n2": 5, "m3": 3.0}, {1: 1, 2: 2, 5: 3}),
    "constantThenLinearWarmup": (
        {
            "start_warmup_multiplier": 0.5,
            "constant_warmup_num_iter": 2,
            "linear_warmup_num_iter": 4,
        },
        {1: 0.5, 4: 0.75, 7: 1},
    ),
    "hill": (
        {"num_iter": 4, "gamma": 0.5, "power": 2.0, "end_multiplier": 0.125},
        {1: 0.25, 6: 0.25, 50: 0.125},
    ),
    "slope": (
        {"num_iter_1": 2, "multiplier_1": 1.0, "num_iter_2": 6, "multiplier_2": 0.5},
        {1: 1, 4: 0.75, 9: 0.5},
    ),
    "alter": ({"active_period": 2, "inactive_period": 3}, {6: 1, 7: 0}),
    "cyclical": ({"max_lr": -6.0, "stepsize": 2, "decay": 0.5}, {1: 2, 6: 2, 8: 1}),
    "cosine": (
        {"min_lr": 1.0, "max_lr": 5.0, "period": 3, "t_mult": 2.0, "lr_shrink": 0.5},
        {1: 4, 7: 1, 9: 1.25},
    ),
    "compositeCosine": (
        {**WARMUP, "cosine_min_lr": 1.0, "cosine_max_lr": 5.0, "cosine_period": 3},
        {2: 0.75, 5: 2, 6: 4.95},
    ),
    "compositeCyclical": ({**WARMUP, "cyclical_max_lr": -6.0, "cyclical_step_size": 2}, {4: 2}),
    "composite": (
        {
            "sub_policy_num_iters": [3, 1],
            "sub_policy_0_policy": "fixed",
            "sub_policy_0_lr_scale": 3.0,
            "sub_policy_1_policy": "exp",
            "sub_policy_1_gamma": 0.5,
        },
        {3: 3, 5: 1 / 32},
    ),
}


def schedules():
    yield sample("Iter", [int64(4)], lambda i: i + 1, outputs=["x0"])
    yield sample("AtomicIter", [int32(0), int64(4)], lambda _, i: i + 1, outputs=["x1"])
    yield sample("CreateMutex", [], lambda: True).but(statistics=lambda y: ["mutex" in str(y)])
    for policy, (arguments, factors) in POLICIES.items():
        for iteration, factor in factors.items():
            yield sample(
                "LearningRate",
                [int64(iteration)],
                lambda _, factor=factor: -2.0 * factor,
                base_lr=-2.0,
                policy=policy,
                **arguments,
            ).but(result_type=np.float32)


def momentum_sgd(grad, moment, lr, param, momentum, nesterov):
    moment = momentum * moment + lr * grad
    step = momentum * moment + lr * grad if nesterov else moment
    return step, moment, param - step


def adagrad(param, square, grad, lr, epsilon=1e-5, decay=1, weight_decay=0):
    grad = grad + weight_decay * param
    square = decay * square + grad**2
    rate = lr / (square**0.5 + epsilon)
    return param + rate * grad, square, rate, rate * grad


def adam(param, mean, square, grad, lr, i, beta1=0.9, beta2=0.999, epsilon=1e-5, enableRAdam=0):
    t = i.item() + 1
    mean, square = mean + (1 - beta1) * (grad - mean), square + (1 - beta2) * (grad**2 - square)
    step = mean / (1 - beta1**t)
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * beta2**t / (1 - beta2**t)
    if not enableRAdam or rho >= 5:
        step *= (1 - beta2**t) ** 0.5 / (square**0.5 + epsilon)
    if enableRAdam and rho >= 5:
        step *= ((rho - 4) * (rho - 2) * limit / (limit - 4) / (limit - 2) / rho) ** 0.5
    return param + lr * step, mean, square, step


def rms_prop(grad, square, moment, lr, decay, momentum, epsilon):
    square = decay * square + (1 - decay) * grad**2
    step = momentum * moment + lr * grad / (square + epsilon) ** 0.5
    return step, square, step


def clip_by_scaling(x, norm, factor=1, *, threshold):
    return x * min(1, threshold * factor / norm)


def update(name, inputs, reference, outputs, **arguments):
    reference = partial(reference, **arguments)
    return sample(name, inputs, reference, outputs=outputs.split(), wrt=(), **arguments)


def dense():
    for nesterov in (0, 1):
        arguments = {"momentum": 0.75, "nesterov": nesterov}
        inputs = [GRAD, MOMENT, RATE, PARAM]
        yield update("MomentumSGDUpdate", inputs, momentum_sgd, "x0 x1 x3", **arguments)
        yield update("StochasticMomentumSGDUpdate", inputs, momentum_sgd, "x0 x1 x3", **arguments)
        yield update(
            "MomentumSGD",
            inputs[:3],
            lambda *x, **a: momentum_sgd(*x, 0, **a)[:2],
            "x0 x1",
            **arguments,
        )
    for arguments in ({}, {"epsilon": 0.125, "decay": 0.5, "weight_decay": 0.25}):
        yield update("Adagrad", [PARAM, SQUARE, GRAD, RATE], adagrad, "x0 x1 y2 y3", **arguments)
    for arguments in ({}, {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.125}):
        inputs = [PARAM, MOMENT, SQUARE, GRAD, RATE, int64(2)]
        yield update("Adam", inputs, adam, "x0 x1 x2 y3", **arguments)
    arguments = {"decay": 0.75, "momentum": 0.5, "epsilon": 0.125}
    yield update("RmsProp", [GRAD, SQUARE, MOMENT, RATE], rms_prop, "y0 x1 x2", **arguments)
    for norms in ([8], [1], [8, 3]):
        inputs = [GRAD, *np.float32(norms)]
        yield update("ClipTensorByScaling", inputs, clip_by_scaling, "x0", threshold=2.0)


def mentions(indices):
    return [(at, indices[at]) for at in np.ndindex(indices.shape)]


def sparse_momentum_sgd(grad, moment, lr, param, indices, **arguments):
    for at, k in mentions(indices):
        grad[at], moment[k], param[k] = momentum_sgd(grad[at], moment[k], lr, param[k], **arguments)
    return grad, moment, param


def sparse_adagrad(param, square, indices, grad, lr, **arguments):
    for at, k in mentions(indices):
        param[k], square[k], *_ = adagrad(param[k], square[k], grad[at], lr, **arguments)
    return param, square


def row_wise(param, square, indices, grad, lr):
    for at, k in mentions(indices):
        square[k] += np.mean(grad[at] ** 2)
        param[k] += lr * grad[at] / (square[k] ** 0.5 + 1e-5)
    return param, square


def sparse_adam(param, mean, square, indices, grad, lr, i, **arguments):
    for at, k in mentions(indices):
        rows = param[k], mean[k], square[k], grad[at]
        param[k], mean[k], square[k], grad[at] = adam(*rows, lr, i, **arguments)
    return param, mean, square, grad


def scatter_weighted_sum(table, weight, indices, x, v, y, w):
    for _, k in mentions(indices):
        table[k] *= weight
    for at, k in mentions(indices):
        table[k] += v * x[at] + w * y[at]
    return table


def sparse():
    for indices in (int32(3, 0, 3, 1, 3, 0), int64([2, 1], [1, 3]), int32()):
        grad = normal(*indices.shape, 3)
        inputs = [grad, MOMENT, RATE, PARAM, indices]
        arguments = {"momentum": 0.75, "nesterov": indices.ndim - 1}
        for name in ("SparseMomentumSGDUpdate", "SparseStochasticMomentumSGDUpdate"):
            yield update(name, inputs, sparse_momentum_sgd, "x0 x1 x3", **arguments)
        inputs = [PARAM, SQUARE, indices, grad, RATE]
        yield update("SparseAdagrad", inputs, sparse_adagrad, "x0 x1", weight_decay=0.25)
        inputs = [PARAM, SQUARE[:, 0], indices, grad, RATE]
        yield update("RowWiseSparseAdagrad", inputs, row_wise, "x0 x1")
        inputs = [PARAM, np.float32([0.5]), indices, grad, RATE, grad**2, np.float32([2])]
        yield update("ScatterWeightedSum", inputs, scatter_weighted_sum, "x0")
        for iteration, rectified in [(2, 0), (2, 1), (40, 1)]:
            inputs = [PARAM, MOMENT, SQUARE, indices, grad, RATE, int64(iteration)]
            arguments = {"beta2": 0.875, "enableRAdam": rectified}
            yield update("SparseAdam", inputs, sparse_adam, "x0 x1 x2 y3", **arguments)


def samples():
    for family in (schedules, dense, sparse):
        yield from family()
