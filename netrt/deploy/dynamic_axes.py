"""The axes of examples that a user lets vary."""

from collections.abc import Mapping, Sequence
from typing import Any

from netrt.errors import Error, did_you_mean

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


def named_axes(examples: Mapping[str, Any], given: DynamicAxes) -> dict[tuple[str, int], str]:
    """The name of each input's axis, which is counted from the first."""
    axes: dict[tuple[str, int], str] = {}
    for name, own in given.items():
        if name not in examples:
            raise Error(f"dynamic_axes has no input {name!r}{did_you_mean(name, examples)}")
        for axis in own:
            if not -(ndim := examples[name].ndim) <= axis < ndim or not examples[name].shape[axis]:
                raise Error(f"expected an axis of {name!r}, with some size, got {axis}")
            symbol = own[axis] if isinstance(own, Mapping) else f"axis{len(axes)}"
            if not (symbol.isidentifier() and symbol.isascii()):
                raise Error(f"expected a plain word as the name of an axis, got {symbol!r}")
            axes[name, axis % ndim] = symbol
    return axes
