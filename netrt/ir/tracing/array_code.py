"""What a front end hands over for deployment: a model as array code with named inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from netrt.devices import Arrays
from netrt.ir.tracing.traced import Untraceable

# The input of code that draws numbers: a seed and the number of the call, as uint64 [2].
RANDOM_KEY = "/random_key"


class Cut(Untraceable):
    """Tracing cannot go past a place in the code without the value of the array `needed`.

    If that is None, what is at the place cannot be traced at all.
    """

    def __init__(self, reason: str, place: int, needed: str | None) -> None:
        super().__init__(reason)
        self.place, self.needed = place, needed


class ArrayCode(Protocol):
    """Its weights are constants in it."""

    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def digest(self) -> str | None:
        """Equal only for code that computes the same, in any process. None if that is not known."""

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        """The outputs. A tracer's inputs may be NumPy arrays too, and then they are constants."""

    def split(self, cut: Cut) -> Sequence["ArrayCode"]:
        """Parts that do the same, one after the other, for a `Cut` that `run` has raised."""
