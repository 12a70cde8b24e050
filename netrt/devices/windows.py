"""The geometry of a window that slides over the spatial axes of images [N, C, *extents]."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from netrt.errors import Error


class Window(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        """How many times the window fits."""
        room = self.before + extent + self.after - self.span
        if room < 0:
            raise Error(f"expected a padded extent of {self.span} or more, got {room + self.span}")
        return room // self.stride + 1

    def taps(self, positions: int) -> list[slice]:
        """For each element of the kernel, the entries of the padded axis that it meets."""
        reach = (positions - 1) * self.stride + 1
        return [slice(k, k + reach, self.stride) for k in range(0, self.span, self.dilation)]


Windows: TypeAlias = Sequence[Window]


def positions_in(extents: Sequence[int], sweeps: Windows) -> tuple[int, ...]:
    return tuple(map(Window.positions, sweeps, extents))
