"""Finding the replay that fits a call, and deciding when to record."""

import logging
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.replay.blocks import Unreplayable, where
from netrt.torch.replay.kernels import CheckFailed, Kernels
from netrt.torch.replay.listener import current_recorder
from netrt.torch.replay.recording import Recording, without_collection
from netrt.torch.replay.replays import Replay
from netrt.torch.replay.stages import EAGER_COST
from netrt.torch.replay.states import Glance, State, Walk, first_difference
from netrt.torch.replay.watch import Watch

_LOG = logging.getLogger("netrt.torch")
MOST_STATES = 1024
MOST_MISSES = 4  # in a row. After that a call is recorded only if its state has come before
MOST_PATHS = 4  # for one state, where the values of tensors decide
_MOST_LOSSES = 12


@dataclass
class _Entry:
    """For one state. Without replays, its calls are eager."""

    replays: list[Replay] = field(default_factory=list)
    recordings: int = 0
    losses: int = 0  # replays that have failed, less those that have not


class Dispatcher:
    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        self.function, self.fullgraph = function, fullgraph
        self._watch, self._kernels, self._lock = Watch(), Kernels(), threading.RLock()
        self._entries: dict[Hashable, _Entry] = {}
        self._passed: deque[int] = deque(maxlen=256)  # hashes of the states that were not recorded
        self._glance: Glance | None = None
        self._assigns = False  # whether the last replay changed a container
        self._misses, self._last_missed, self._warned = 0, State((), (), []), False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], may_record: bool = True
    ) -> Any:
        if current_recorder():  # the outer call takes it in
            return self.function(*args, **kwargs)
        try:
            if mode := internals.transforming_mode():
                raise Unreplayable(f"it runs under {mode}")
            with self._lock:
                state = self._walk().state((args, kwargs))
                entry = self._entries.get(state[:2])
        except Unreplayable as error:
            self._leave(str(error))
            return self.function(*args, **kwargs)
        for replay in [*entry.replays] if entry else ():
            assert entry
            try:
                result = replay(state.objects)
            except Exception as error:  # the eager call raises it too, if it is the caller's fault
                self._note_loss(entry, error)
            else:
                self._assigns = bool(replay.script.outcome.changes)
                entry.replays.sort(key=lambda each: each is not replay)
                self._misses, entry.losses = 0, max(entry.losses - 1, -_MOST_LOSSES)
                return result
        if may_record and (
            entry.replays and entry.recordings < MOST_PATHS if entry else self._is_due(state)
        ):
            with without_collection():
                return self._record(args, kwargs, state)
        return self.function(*args, **kwargs)

    def _walk(self) -> Walk:
        glance, self._glance = self._glance, None
        if glance and glance.walk.watch is self._watch and glance.holds():
            self._glance = glance
            return glance.walk
        walk = Walk(self._watch, self.function)
        if not self._assigns:  # or it would never hold, and keep old tensors alive
            self._glance = Glance(walk)
        return walk

    def _is_due(self, state: State) -> bool:
        self._misses += 1
        last, self._last_missed = self._last_missed, state._replace(objects=[])
        if self._misses <= MOST_MISSES or hash(state[:2]) in self._passed:
            return True
        self._passed.append(hash(state[:2]))
        if last.tensors == state.tensors or len(last.tensors) != len(state.tensors):
            self._leave(f"{first_difference(last, state)} differs in every call")
        return self.fullgraph

    def _note_loss(self, entry: _Entry, error: Exception) -> None:
        entry.losses += 1
        if not isinstance(error, CheckFailed):
            _LOG.info("a replay failed", exc_info=error)
        if entry.losses > _MOST_LOSSES:
            entry.replays = []
            cause = error.args[0]() if isinstance(error, CheckFailed) else repr(error)
            self._leave(f"most calls differ from their recordings: {cause}")
        elif self.fullgraph and not isinstance(error, CheckFailed):
            raise Error(f"netrt failed to compute it: {error!r}") from error

    def _record(self, args: Sequence[Any], kwargs: Mapping[str, Any], state: State) -> Any:
        """Checkpointing calls it again in the backward pass, and both must save alike."""
        if not internals.has_saved_tensor_hooks():
            return self._learn(args, kwargs, state).result
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x):
            recording = self._learn(args, kwargs, state)
        return self(args, kwargs, may_record=False) if recording.undo() else recording.result

    def _learn(self, args: Sequence[Any], kwargs: Mapping[str, Any], state: State) -> Recording:
        with self._lock:
            recording, replay = Recording(self._watch, self.function, args, kwargs), None
            try:
                state, self._watch = recording.state(), recording.watch
                replay = Replay(
                    recording.script(state, self.fullgraph),
                    state.objects,
                    self._kernels,
                    self.fullgraph,
                )
                replay = replay if self._pays(replay, recording.operations) else None
            except Unreplayable as error:
                self._leave(str(error))
            if len(self._entries) >= MOST_STATES:
                del self._entries[next(iter(self._entries))]
            entry = self._entries.setdefault(state[:2], _Entry())
            entry.replays[:0], entry.recordings = [replay] if replay else [], entry.recordings + 1
        return recording

    def _pays(self, replay: Replay, operations: int) -> bool:
        for node, reason in replay.plan.left.items() if self.fullgraph else ():
            raise Unreplayable(f"{reason}, at {where(node.source)}")
        return self.fullgraph or pays(replay, operations)

    def _leave(self, reason: str) -> None:
        name = getattr(self.function, "__qualname__", type(self.function).__name__)
        if self.fullgraph:
            raise Error(f"netrt cannot compile all of {name}: {reason}") from None
        if not self._warned:
            self._warned = True
            warnings.warn(f"netrt leaves {name} to PyTorch: {reason}", stacklevel=1)


def pays(replay: Replay, operations: int) -> bool:
    """Whether it would be quicker than an eager call of so many operations."""
    return bool(replay.plan.native) and replay.plan.cost < 0.8 * EAGER_COST * operations
