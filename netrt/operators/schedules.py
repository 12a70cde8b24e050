"""The iteration counter, and learning rates that follow it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error, did_you_mean
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.registry import no_gradient, operator

__all__: list[str] = []


def iteration_count(counter: Array) -> Array:
    """The counter as a float64 scalar."""
    expect_kind("integers", counter, what="the iteration")
    return as_scalar("the iteration", counter).astype(np.float64)


@operator("Iter", any_device=(0,))
def iterate(xp: Arrays, counter: Array) -> Array:
    """The counter plus one."""
    xp.require(iteration_count(counter) >= 0, "expected an iteration that is not negative")
    return counter + 1


class Mutex:
    """Stands where Caffe2's nets have a lock. Nothing waits on it: operators run one by one."""

    def __repr__(self) -> str:
        return "a mutex"


@operator("CreateMutex", traceable=False)
def create_mutex(xp: Arrays) -> Mutex:
    """The first input of AtomicIter."""
    return Mutex()


@operator("AtomicIter", any_device=(0, 1))
def atomic_iterate(xp: Arrays, mutex: object, counter: Array) -> Array:
    """The counter, which is the second input, plus one."""
    return iterate(xp, counter)


@dataclass(frozen=True)
class Schedule:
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
    max_lr: float = 0.005
    decay: float = 1.0
    m1: float = 0.5
    n1: int = 0
    m2: float = 0.5
    n2: int = 0
    m3: float = 0.5
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000

    def positive(self, name: str) -> float:
        value: float = getattr(self, name)
        if not value > 0:
            raise Error(f"the policy {self.policy!r} needs a positive {name}, got {value}")
        return value


def _until(xp: Arrays, i: Array, end: float, before: float, after: Array | float) -> Array:
    return xp.where(i < end, xp.full((), before, i.dtype), after)


def _ramp(xp: Arrays, i: Array, start: float, length: int) -> Array:
    return xp.where(i < length, start + (1 - start) * i / max(length, 1), 1)


def _inverse(xp: Arrays, i: Array, s: Schedule) -> Array:
    return xp.power(1 + s.gamma * i, -s.power)


def _hill(xp: Arrays, i: Array, s: Schedule) -> Array:
    descent = xp.maximum(_inverse(xp, i - s.num_iter, s), s.end_multiplier)
    return xp.where(i < s.num_iter, _ramp(xp, i, s.start_multiplier, s.num_iter), descent)


def _slope(xp: Arrays, i: Array, s: Schedule) -> Array:
    if not s.positive("num_iter_1") < s.num_iter_2:
        raise Error(f"expected num_iter_1 < num_iter_2, got {s.num_iter_1} and {s.num_iter_2}")
    progress = (i - s.num_iter_1) / (s.num_iter_2 - s.num_iter_1)
    line = s.multiplier_1 + (s.multiplier_2 - s.multiplier_1) * progress
    return _until(xp, i, s.num_iter_1, s.multiplier_1, xp.maximum(line, s.multiplier_2))


def _alternating(xp: Arrays, i: Array, s: Schedule) -> Array:
    period = s.positive("active_period") + s.positive("inactive_period")
    phase = i - xp.floor(i / period) * period
    active = phase < s.active_period if s.active_first else phase >= s.inactive_period
    return active.astype(i.dtype)


def _cyclical(xp: Arrays, i: Array, s: Schedule) -> Array:
    halves = i / s.positive("stepsize")
    cycle = xp.floor(halves / 2)
    height = (1 - xp.abs(halves - 2 * cycle - 1)) * xp.power(s.decay, cycle)
    return 1 + (abs(s.max_lr) - abs(s.base_lr)) * height / abs(s.base_lr)


def _constant_then_linear(xp: Arrays, i: Array, s: Schedule) -> Array:
    start, wait = s.start_warmup_multiplier, s.constant_warmup_num_iter
    return _until(xp, i, wait, start, _ramp(xp, i - wait, start, s.linear_warmup_num_iter))


# What each policy multiplies base_lr by, at iteration i.
_POLICIES: dict[str, Callable[[Arrays, Array, Schedule], Array]] = {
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
}


@operator("LearningRate", any_device=(0,))
def learning_rate(xp: Arrays, counter: Array, *, schedule: Schedule) -> Array:
    """`base_lr` times the policy's factor at this iteration, as a float32 scalar."""
    if schedule.policy not in _POLICIES:
        raise Error(
            f"expected one of the policies {', '.join(_POLICIES)}, got {schedule.policy!r}"
            f"{did_you_mean(schedule.policy, _POLICIES)}"
        )
    factor = _POLICIES[schedule.policy](xp, iteration_count(counter), schedule)
    return (schedule.base_lr * factor).astype(np.float32)


no_gradient("AtomicIter", "CreateMutex", "Iter", "LearningRate")
