"""One real call, and all that is needed to repeat it."""

import gc
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from netrt.torch import internals, probes
from netrt.torch.attributes import TRACING
from netrt.torch.replay.blocks import Block, TopK, Unreplayable, aten, closed
from netrt.torch.replay.bodies import pruned
from netrt.torch.replay.listener import listening
from netrt.torch.replay.outcome import Outcome
from netrt.torch.replay.recorder import Recorder, Storage
from netrt.torch.replay.rolling import rolled
from netrt.torch.replay.snapshot import Snapshot
from netrt.torch.replay.states import State, Walk
from netrt.torch.replay.views import Views
from netrt.torch.replay.watch import Watch

_SEEDING = frozenset(["manual_seed", "set_rng_state", "set_state"])


class Result(NamedTuple):
    """A new tensor: views of one of the block's outputs, or of one of the state's objects."""

    is_output: bool
    place: int
    views: Views
    requires_grad: bool


class Script(NamedTuple):
    """What a call does, in terms of the `objects` of its state."""

    block: Block
    inputs: Sequence[int | Tensor]  # a place among the objects, or a literal
    writes: Mapping[int, int]  # from an object's place to the output that it gets
    detached: Sequence[int]  # the objects that it detaches in place
    results: Sequence[Result]
    outcome: Outcome


class Recording:
    """Making one calls the function. Its `result` is the eager one, whatever happens next."""

    def __init__(
        self,
        watch: Watch,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        probes.require(*probes.FOR_REPLAYS)
        self.watch, self._roots = watch.copy(), (function, args, kwargs)
        self._snapshot = snapshot = Snapshot(self.watch, self._roots)
        self._recorder = recorder = Recorder(self._adopter(snapshot))
        before = _python_generators()

        def on_function(each: Any) -> None:
            for rule in each.backward, each.vjp:
                snapshot.add(rule.__code__, rule.__globals__)

        with TRACING, without_collection(), listening(recorder, on_function), snapshot.watching():
            self.result = function(*args, **kwargs)
        if _python_generators() != before:
            recorder.refuse("it draws from `random` or `numpy.random`")
        if any(not _SEEDING.isdisjoint(code.co_names) for code in snapshot.ran):
            recorder.refuse("it sets the state of a random generator")
        self.operations = recorder.operations

    @staticmethod
    def _adopter(snapshot: Snapshot) -> Callable[[Tensor], None]:
        def adopt(x: Tensor) -> None:
            if id(x) not in snapshot.tensors:
                raise Unreplayable("it uses a tensor that netrt cannot find again")

        return adopt

    def state(self) -> State:
        """As it was before the call."""
        walk = Walk(self.watch, self._roots[0], self._snapshot.contents_of)
        return walk.state(self._roots[1:], self._snapshot.type_of)

    def undo(self) -> bool:
        """Put back what the call has changed, if that can be done."""
        recorder = self._recorder
        if any(x.grad_fn for x, _ in recorder.originals) or any(
            x.is_detached for x in recorder.given
        ):
            return False
        try:
            self._snapshot.restore()
        except Unreplayable:
            return False
        for x, original in reversed(recorder.originals):
            x.data.copy_(original)
        return True

    def script(self, state: State, whole: bool) -> Script:
        """For netrt to compute it `whole`, a `topk` takes the first of equal elements."""
        recorder, places = self._recorder, {id(x): at for at, x in enumerate(state.objects)}
        if recorder.refusal:
            raise Unreplayable(recorder.refusal)
        own = getattr(self._roots[0], "__self__", None)  # whose hooks run around the replay
        for module in (
            None,
            *(x for x in state.objects if isinstance(x, nn.Module) and x is not own),
        ):
            if internals.has_backward_hooks(module):
                raise Unreplayable("a module has a backward hook")
        outputs: dict[Storage, int] = {}
        results: list[Result] = []

        def number(x: Tensor) -> int:
            if type(x) is not Tensor:
                raise Unreplayable(f"it makes a {type(x).__name__}")
            _, storage, views = recorder.alias(x)
            if (given := recorder.given.get(storage)) is not None:
                results.append(Result(False, places[id(given)], views, x.requires_grad))
            else:
                place = outputs.setdefault(storage, len(outputs))
                results.append(Result(True, place, views, x.requires_grad))
            return len(results) - 1

        outcome = Outcome(self.result, self._snapshot, state.objects, number)
        writes = {
            places[id(x)]: outputs.setdefault(storage, len(outputs))
            for storage, x in recorder.given.items()
            if storage.is_written
        }
        for node in () if whole else recorder.nodes:
            if node.op is aten.topk.default:
                node.op = TopK(recorder.has_ties)
        detached = {each: x for each, x in recorder.given.items() if each.is_detached}
        values = [
            recorder.read(detached[each]) if each in detached else each.read((), recorder.emit)
            for each in outputs
        ]
        loops = pruned(rolled(recorder.nodes, values, recorder.literal))
        block, read = closed(loops.nodes, loops.outputs)
        inputs = [
            recorder.literals[node]
            if node in recorder.literals
            else places[id(recorder.inputs[node])]
            for node, *_ in read
        ]
        return Script(
            block, inputs, writes, [places[id(x)] for x in detached.values()], results, outcome
        )


@contextmanager
def without_collection() -> Iterator[None]:
    """Finalizers are no part of a call. And its many nodes would set off slow, full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _python_generators() -> object:
    _, key, *position = np.random.get_state()
    return random.getstate(), bytes(np.asarray(key)), position
