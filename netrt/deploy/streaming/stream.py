"""What every kind of stream can do."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.runtime.blobs import to_blob


class Stream(abc.ABC):
    """The states between two chunks of a sequence, for one thread at a time.

    `Predictor.stream` makes one.
    """

    @abc.abstractmethod
    def run(self, inputs: Mapping[Any, object]) -> dict[str, Any]:
        """The outputs for the next chunk. After an error, the stream is as it was."""

    @property
    def delay(self) -> int:
        """By how many of their own steps the outputs come late, because the model looks ahead."""
        return 0

    def flush(self) -> dict[str, Any]:
        """End the sequence, and give the outputs that waited for look-ahead. Another may follow."""
        self.reset()
        return {}

    def prepare(self, *chunks: Mapping[Any, object]) -> None:
        """Compile now for chunks like these, as `Predictor.prepare` does. The states stay."""
        saved = self.snapshot()
        try:
            for chunk in chunks:
                self.reset()
                self.run(chunk)
                self.flush()
        finally:
            self.restore(saved)

    @abc.abstractmethod
    def reset(self, rows: ArrayLike | None = None) -> None:
        """Start again from the initial states: all rows, or those of these indices or booleans.

        After a reset of all, the next chunk may have another batch size.
        """

    @abc.abstractmethod
    def join(self, count: int = 1) -> None:
        """Add rows at the end of the batch, which start from the initial states."""

    @abc.abstractmethod
    def leave(self, rows: ArrayLike) -> None:
        """Take the rows of these indices or booleans out of the batch. The others move up."""

    @abc.abstractmethod
    def snapshot(self) -> dict[str, NDArray[Any]]:
        """A copy of the states, which `restore` takes on any stream of the same model."""

    @abc.abstractmethod
    def restore(self, snapshot: Mapping[str, ArrayLike]) -> None: ...


def chosen_rows(rows: ArrayLike, count: int) -> NDArray[np.bool_]:
    mask, chosen = np.zeros(count, bool), to_blob("rows", rows, HOST)
    try:
        mask[chosen if np.size(chosen) else []] = True
    except IndexError:
        raise Error(
            f"expected indices below {count}, or {count} booleans, as the rows, got {rows!r}"
        ) from None
    return mask


def check_count(count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 0:
        raise Error(f"expected a number of rows, got {count!r}")


def arrays_of(snapshot: Mapping[str, ArrayLike]) -> dict[str, Any]:
    if not isinstance(snapshot, Mapping):
        raise Error(f"expected the dict that snapshot gave, got a {type(snapshot).__name__}")
    return {name: to_blob(name, value, HOST) for name, value in snapshot.items()}
