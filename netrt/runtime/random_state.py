"""What a workspace's results follow from besides its blobs, and how a checkpoint holds it.

Each run of a random net takes the workspace's next seed, for its operators without a seed of their
own, and its own count of runs. Compiled code rounds differently, so it also matters how near a net
is to being compiled.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from netrt.errors import Error
from netrt.locks import ForkSafeLock
from netrt.runtime.segments import Compilable

_LOCK = ForkSafeLock()


@dataclass
class Seeds:
    """Shared by a workspace and those of its children that have no seed of their own."""

    seed: int
    drawn: int = 0
    is_given: bool = False  # by the user, so that no file replaces it


@dataclass
class Runs:
    """Of one net."""

    name: str
    digest: str  # of its operators' types and seeds; a net that is built again gets a new name
    segments: Sequence[Compilable] = ()
    count: int = 0  # of those that drew numbers

    def saved(self) -> "_SavedRuns":
        progress = [segment.progress() for segment in self.segments]
        return _SavedRuns(self.name, self.digest, self.count, progress)

    def resume(self, saved: "_SavedRuns") -> None:
        self.count = saved.runs
        for segment, progress in zip(self.segments, saved.progress, strict=False):
            segment.resume(progress)


class _SavedRuns(NamedTuple):
    name: str
    digest: str
    runs: int
    progress: list[float | None]


class RandomState:
    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self._created: dict[str, Runs] = {}
        self._awaited: list[
            _SavedRuns
        ] = []  # from a checkpoint, for the nets that are created later

    def draw(self, runs: Runs) -> tuple[int, int]:
        """The seed and the number of a net's next run."""
        with _LOCK:
            seed, run = ((self.seeds.seed + 1) << 32) + self.seeds.drawn, runs.count
            self.seeds.drawn += 1
            runs.count += 1
        return seed % 2**64, run

    def track(self, runs: Runs) -> None:
        """Note that a net was created."""
        self._created[runs.name] = runs
        self._resume([runs])

    def forget_nets(self) -> None:
        self._created.clear()
        self._awaited.clear()

    def saved(self) -> dict[str, Any]:
        nets = [*(runs.saved() for runs in self._created.values()), *self._awaited]
        return {"seed": self.seeds.seed, "drawn": self.seeds.drawn, "nets": nets}

    def restore(self, saved: Any) -> None:
        try:
            seed, drawn = int(saved["seed"]), _count(saved["drawn"])
            awaited = [_checked(*net) for net in saved["nets"]]
        except (TypeError, ValueError, KeyError, OverflowError):
            raise Error("the random state in the file is corrupt") from None
        if not self.seeds.is_given:
            self.seeds.seed = seed
        self.seeds.drawn, self._awaited = drawn, awaited
        for runs in self._created.values():
            runs.count = 0
        self._resume(self._created.values())

    def _resume(self, created: Iterable[Runs]) -> None:
        """Let each net go on from the saved one that is most like it."""
        waiting = list(created)
        for fields in (("name", "digest"), ("digest",), ("name",)):
            for runs in list(waiting):
                for saved in self._awaited:
                    if all(getattr(saved, field) == getattr(runs, field) for field in fields):
                        runs.resume(saved)
                        self._awaited.remove(saved)
                        waiting.remove(runs)
                        break


def _checked(name: object, digest: object, runs: object, progress: Any) -> _SavedRuns:
    efforts = [None if effort is None else float(effort) for effort in progress]
    return _SavedRuns(str(name), str(digest), _count(runs), efforts)


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(value)
    return value
