"""Comparing two arrays, and saying where and by how much they differ."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * |expected|`; an integer only by `atol`."""

    rtol: float
    atol: float
    equal_nan: bool = True

    def check(self, what: str, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        if difference := self.difference(actual, expected):
            raise AssertionError(f"{what}: {difference}")

    def difference(self, actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
        """How the arrays differ, in words; none if they agree."""
        if actual.shape != expected.shape:
            return f"expected the shape {list(expected.shape)}, got {list(actual.shape)}"
        if actual.dtype.kind in "biuf" and expected.dtype.kind in "biuf":
            wrong, distance = self._compare_numbers(actual, expected)
        else:
            wrong, distance = _as_bytes(actual) != _as_bytes(expected), None
        if not wrong.any():
            return None
        # argmax takes NaN for the largest.
        worst = np.argmax(wrong if distance is None else np.where(wrong, distance, -1))
        index = np.unravel_index(worst, actual.shape)
        report = (
            f"{wrong.sum()} of {wrong.size} elements differ; at {[int(i) for i in index]} "
            f"expected {expected[index]!s}, got {actual[index]!s}"
        )
        if distance is None:
            return report
        return f"{report}, off by {distance[index]:.3g} (rtol {self.rtol:g}, atol {self.atol:g})"

    def _compare_numbers(
        self, actual: NDArray[Any], expected: NDArray[Any]
    ) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        with np.errstate(all="ignore"):
            if actual.dtype.kind != "f" and expected.dtype.kind != "f":
                # Python's integers neither overflow nor round.
                distance = np.asarray(abs(actual.astype(object) - expected.astype(object)), float)
                return distance > self.atol, distance
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            close = np.isclose(actual, expected, self.rtol, self.atol, self.equal_nan)
            return ~close, np.abs(actual - expected)


def _as_bytes(strings: NDArray[Any]) -> NDArray[Any]:
    encoded = [item.encode() if isinstance(item, str) else item for item in strings.flat]
    return np.array(encoded, dtype=object).reshape(strings.shape)
