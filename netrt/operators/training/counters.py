"""The iteration counter."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.registry import no_gradient, operator


def iteration_count(counter: Array) -> Array:
    """The counter as a float64 scalar."""
    expect_kind("integers", counter, what="the iteration")
    return as_scalar("the iteration", counter).astype(np.float64)


@operator("Iter", moves=(0,), on_host=True)
def iterate(xp: Arrays, counter: Array) -> Array:
    """The counter plus one."""
    xp.require(iteration_count(counter) >= 0, "expected an iteration that is not negative")
    return counter + 1


class Mutex:
    """Stands where Caffe2's nets have a lock. Nothing waits on it: a plan's steps take turns."""

    def __repr__(self) -> str:
        return "a mutex"


@operator("CreateMutex", traceable=False)
def create_mutex(xp: Arrays) -> Mutex:
    """The first input of AtomicIter."""
    return Mutex()


@operator("AtomicIter", any_device=(0,), moves=(1,), on_host=True)
def atomic_iterate(xp: Arrays, mutex: object, counter: Array) -> Array:
    """The counter, which is the second input, plus one."""
    return iterate(xp, counter)


no_gradient("AtomicIter", "CreateMutex", "Iter")
