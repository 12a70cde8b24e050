"""What a call returned, and left in Python's containers, to be made again of new tensors."""

import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from netrt.torch.replay.blocks import Unreplayable
from netrt.torch.replay.containers import Kind, kind_of, put
from netrt.torch.replay.snapshot import Snapshot


class Outcome:
    """It is kept as a pickle, which knows how to copy any object, and never leaves the process.

    `objects` are those of the call's state. `number` is asked about each new tensor.
    """

    def __init__(
        self,
        result: Any,
        snapshot: Snapshot,
        objects: Sequence[Any],
        number: Callable[[Tensor], int],
    ) -> None:
        places = {id(x): (0, at) for at, x in enumerate(objects)}
        self._constants: list[object] = []

        def place_of(x: Any) -> tuple[int, int] | None:
            if id(x) not in places and isinstance(x, Tensor):
                places[id(x)] = 1, number(x)
            elif id(x) not in places and _is_constant(x):
                places[id(x)] = 2, len(self._constants)
                self._constants.append(x)
            return places.get(id(x))

        changes = [(x, changed, removed) for x, _, changed, removed in snapshot.changes()]
        self.changes = [
            str(key)
            for _, new, _ in changes
            for key in (new if isinstance(new, dict) else ["a list"])
        ]
        pickler = _Pickler(file := io.BytesIO())
        pickler.place_of = place_of
        try:
            pickler.dump((result, changes))
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise Unreplayable(f"it returns or keeps what cannot be copied ({error})") from None
        finally:
            del pickler.place_of
        self._data = file.getvalue()

    def repeat(self, objects: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
        unpickler = _Unpickler(io.BytesIO(self._data))
        unpickler.pools = objects, tensors, self._constants
        result, changes = unpickler.load()
        for change in changes:
            put(*change)
        return result


def _is_constant(x: object) -> bool:
    if isinstance(x, types.FunctionType):
        return not x.__closure__
    return isinstance(x, type | types.ModuleType | types.BuiltinFunctionType) or (
        kind_of(type(x)) is Kind.ATOM and type(x).__module__ != "builtins"
    )


class _Pickler(pickle.Pickler):
    place_of: Callable[[Any], tuple[int, int] | None]

    def persistent_id(self, obj: Any) -> tuple[int, int] | None:
        return self.place_of(obj)


class _Unpickler(pickle.Unpickler):
    pools: Sequence[Sequence[Any]]

    def persistent_load(self, pid: tuple[int, int]) -> Any:
        return self.pools[pid[0]][pid[1]]
