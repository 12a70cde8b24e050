"""Learning rates that follow the iteration counter."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import argument_value
from netrt.ir.primitives import cos
from netrt.operators.context import Context
from netrt.operators.definition import read_arguments, unknown_arguments
from netrt.operators.registry import no_gradient, operator
from netrt.operators.training.counters import iteration_count
from netrt.proto import OperatorDef

_STAGE = "sub_policy_"


@dataclass(frozen=True)
class RateSchedule:
    """The arguments of all policies. Each reads a few."""

    base_lr: float
    policy: str
    gamma: float = 0.0
    power: float = 0.0
    stepsize: int = 0
    max_iter: int = -1
    num_iter: int = 0
    start_multiplier: float = 0.0
    end_multiplier: float = 0.0
    multiplier: float = 0.5
    multiplier_1: float = 1.0
    multiplier_2: float = 1.0
    num_iter_1: int = 0
    num_iter_2: int = 0
    active_first: bool = True
    active_period: int = -1
    inactive_period: int = -1
    max_lr: float | None = None  # its default depends on the policy
    decay: float = 1.0
    m1: float = 0.5
    n1: int = 0
    m2: float = 0.5
    n2: int = 0
    m3: float = 0.5
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000
    min_lr: float = 0.1
    period: int = 50
    t_mult: float = 1.0
    lr_shrink: float = 0.99
    cosine_min_lr: float = 0.1
    cosine_max_lr: float = 0.5
    cosine_period: int = 50
    cosine_t_mult: float = 1.0
    cosine_lr_shrink: float = 0.99
    cyclical_max_lr: float = 0.05
    cyclical_step_size: int = 1_000_000
    cyclical_decay: float = 1.0

    def positive(self, name: str) -> float:
        value: float = getattr(self, name)
        if not value > 0:
            raise Error(f"the policy {self.policy!r} needs a positive {name}, got {value}")
        return value


_Policy = Callable[[Arrays, Array, RateSchedule], Array]


def _until(xp: Arrays, i: Array, end: float, before: float, after: Array | float) -> Array:
    return xp.where(i < end, xp.full((), before, i.dtype), after)


def _ramp(xp: Arrays, i: Array, start: float, length: int) -> Array:
    return xp.where(i < length, start + (1 - start) * i / max(length, 1), 1)


def _inverse(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    return xp.power(1 + s.gamma * i, -s.power)


def _hill(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    descent = xp.maximum(_inverse(xp, i - s.num_iter, s), s.end_multiplier)
    return xp.where(i < s.num_iter, _ramp(xp, i, s.start_multiplier, s.num_iter), descent)


def _slope(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    if not s.positive("num_iter_1") < s.num_iter_2:
        raise Error(f"expected num_iter_1 < num_iter_2, got {s.num_iter_1} and {s.num_iter_2}")
    progress = (i - s.num_iter_1) / (s.num_iter_2 - s.num_iter_1)
    line = s.multiplier_1 + (s.multiplier_2 - s.multiplier_1) * progress
    return _until(xp, i, s.num_iter_1, s.multiplier_1, xp.maximum(line, s.multiplier_2))


def _alternating(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    period = s.positive("active_period") + s.positive("inactive_period")
    phase = i - xp.floor(i / period) * period
    active = phase < s.active_period if s.active_first else phase >= s.inactive_period
    return active.astype(i.dtype)


def _cyclical(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    halves = i / s.positive("stepsize")
    cycle = xp.floor(halves / 2)
    height = (1 - xp.abs(halves - 2 * cycle - 1)) * xp.power(s.decay, cycle)
    return 1 + (abs(0.005 if s.max_lr is None else s.max_lr) - abs(s.base_lr)) * height / abs(
        s.base_lr
    )


def _constant_then_linear(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    start, wait = s.start_warmup_multiplier, s.constant_warmup_num_iter
    return _until(xp, i, wait, start, _ramp(xp, i - wait, start, s.linear_warmup_num_iter))


def _cosine(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    """Half a wave down, again and again: each `t_mult` times as long, `lr_shrink` times as high."""
    periods, growth = i / s.positive("period"), s.positive("t_mult")
    if growth == 1:
        cycle = xp.floor(periods)
        phase = periods - cycle
    else:  # the nudge keeps a cycle's first iteration from being rounded into the one before
        cycle = xp.floor(xp.log1p(periods * (growth - 1)) / math.log(growth) + 1e-12)
        length = xp.power(growth, cycle)
        phase = (periods - (length - 1) / (growth - 1)) / length
    height = (0.5 if s.max_lr is None else s.max_lr) - s.min_lr
    wave = (1 + cos(xp, phase * math.pi)) / 2
    return xp.power(s.lr_shrink, cycle) * (s.min_lr + height * wave)


def _after_warmup(xp: Arrays, i: Array, s: RateSchedule, policy: _Policy, **renamed: Any) -> Array:
    start = s.constant_warmup_num_iter + s.linear_warmup_num_iter
    later = policy(xp, xp.maximum(i - start, 0), replace(s, **renamed))
    return xp.where(i < start, _constant_then_linear(xp, i, s), later)


def _warm_cosine(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    names = ("min_lr", "max_lr", "period", "t_mult", "lr_shrink")
    return _after_warmup(xp, i, s, _cosine, **{n: getattr(s, f"cosine_{n}") for n in names})


def _warm_cyclical(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    top, half, decay = s.cyclical_max_lr, s.cyclical_step_size, s.cyclical_decay
    return _after_warmup(xp, i, s, _cyclical, max_lr=top, stepsize=half, decay=decay)


# What each policy multiplies base_lr by, at iteration i.
_POLICIES: dict[str, _Policy] = {
    "fixed": lambda xp, i, s: xp.full((), 1, i.dtype),
    "step": lambda xp, i, s: xp.power(s.gamma, xp.floor(i / s.positive("stepsize"))),
    "exp": lambda xp, i, s: xp.power(s.gamma, i),
    "inv": _inverse,
    "poly": lambda xp, i, s: xp.power(1 - i / s.positive("max_iter"), s.power),
    "gate": lambda xp, i, s: _until(xp, i, s.num_iter, s.multiplier_1, s.multiplier_2),
    "constantWarmup": lambda xp, i, s: _until(xp, i, s.num_iter, s.multiplier, 1),
    "linearWarmup": lambda xp, i, s: _ramp(xp, i, s.start_multiplier, s.num_iter),
    "pieceWarmup": lambda xp, i, s: _until(xp, i, s.n1, s.m1, _until(xp, i, s.n2, s.m2, s.m3)),
    "constantThenLinearWarmup": _constant_then_linear,
    "hill": _hill,
    "slope": _slope,
    "alter": _alternating,
    "cyclical": _cyclical,
    "cosine": _cosine,
    "compositeCosine": _warm_cosine,
    "compositeCyclical": _warm_cyclical,
}


def _factor(xp: Arrays, i: Array, s: RateSchedule) -> Array:
    if s.policy not in _POLICIES:
        raise Error(
            f"expected one of the policies {', '.join(_POLICIES)}, got {s.policy!r}"
            f"{did_you_mean(s.policy, _POLICIES)}"
        )
    return _POLICIES[s.policy](xp, i, s)


def _stage(xp: Arrays, i: Array, op: OperatorDef, index: int) -> Array:
    """The factor that the arguments `sub_policy_<index>_*` give, read like the plain ones."""
    prefix, stage, scale = f"{_STAGE}{index}_", OperatorDef(type=op.type), 1.0
    for argument in op.arg:
        if argument.name == f"{prefix}lr_scale":
            scale = argument_value(argument)
        elif argument.name == "base_lr" or argument.name.startswith(prefix):
            stage.arg.append(argument)
            stage.arg[-1].name = argument.name.removeprefix(prefix)
    try:
        for message in unknown_arguments(stage):
            raise Error(message)
        return scale * _factor(xp, i, read_arguments(stage)["schedule"])
    except Error as error:
        raise Error(f"in {prefix}*: {error}") from None


def _composite(xp: Arrays, i: Array, op: OperatorDef, lengths: tuple[int, ...]) -> Array:
    """A stage sees the overall iteration and includes its end. The last stage never ends."""
    if not lengths or min(lengths) < 1:
        raise Error(f"expected positive sub_policy_num_iters, got {list(lengths)}")
    factor, *later = (_stage(xp, i, op, index) for index in range(len(lengths)))
    for start, following in zip(itertools.accumulate(lengths), later, strict=False):
        factor = xp.where(i > start, following, factor)
    return factor


@operator("LearningRate", prefixes=(_STAGE,), moves=(0,))
def learning_rate(
    xp: Arrays,
    counter: Array,
    *,
    sub_policy_num_iters: tuple[int, ...] = (),
    schedule: RateSchedule,
    context: Context,
) -> Array:
    """`base_lr` times the policy's factor at this iteration, as a float32 scalar.

    The policy "composite" follows `sub_policy_0_policy` for `sub_policy_num_iters[0]` iterations,
    and so on.
    """
    i = iteration_count(counter)
    if schedule.policy == "composite":
        factor = _composite(xp, i, context.op, sub_policy_num_iters)
    else:
        factor = _factor(xp, i, schedule)
    return (schedule.base_lr * factor).astype(np.float32)


no_gradient("LearningRate")
