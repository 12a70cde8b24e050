"""What the runtime hands to the few operators that need more than their inputs."""

from collections.abc import MutableMapping, Sequence
from typing import Any, Protocol

from numpy.typing import DTypeLike

from netrt.devices import Array
from netrt.operators.random import RandomKey
from netrt.proto import NetDef, OperatorDef


class Context(Protocol):
    """An operator receives one by declaring the keyword `context`."""

    @property
    def op(self) -> OperatorDef:
        """The operator's own definition: its blobs' names, and how many outputs are wanted."""

    @property
    def blobs(self) -> MutableMapping[str, Any]:
        """The blobs around the operator, for nested nets to read. Traceable code adds none."""

    @property
    def key(self) -> RandomKey | None:
        """This call's random key; none unless it, or a net that it holds, draws numbers."""

    def uniform(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """Random floats in [0, 1). Each call draws new ones."""

    def run(self, net: NetDef, blobs: MutableMapping[str, Any], key: RandomKey | None) -> None:
        """Run one of the operator's nested nets on `blobs`."""
