"""A cumulative sum from other primitives: a logarithmic number of shifted additions."""

from netrt.devices.arrays import Array, Arrays

__all__: list[str] = []


def running_total(xp: Arrays, x: Array) -> Array:
    shift = 1
    while shift < x.size:
        x = xp.concatenate([x[:shift], x[shift:] + x[:-shift]])
        shift *= 2
    return x
