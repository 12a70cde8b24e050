"""The Python values that a call can read, as they were before it."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from netrt.torch import internals
from netrt.torch.replay.blocks import Unreplayable
from netrt.torch.replay.containers import (
    LARGEST_ARRAY,
    Kind,
    classes_of,
    contents,
    is_foreign,
    kind_of,
    members,
    put,
    tensor_type,
)
from netrt.torch.replay.watch import OWN_FOLDER, Watch

MOST_VALUES = 100_000


class Snapshot:
    """Each container as it was before a call. An attribute is followed once some code names it."""

    def __init__(self, watch: Watch, roots: Any) -> None:
        self._watch = watch
        self.ran: set[CodeType] = set()
        self.tensors: dict[int, Tensor] = {}
        self._types: dict[int, Hashable] = {}
        defaults = torch.default_generator, *torch.cuda.default_generators
        self.generators = {generator: generator.get_state() for generator in defaults}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._unnamed: dict[str, list[tuple[Any, Any]]] = defaultdict(list)  # owners and values
        self._follow([roots])
        self._follow_names()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Imports are no part of the call. A debugger goes on working."""
        ran, outer = self.ran, sys.gettrace()

        def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
            if frame.f_code not in ran and not _is_importing(frame):
                self.add(frame.f_code, frame.f_globals)
            if outer is None:
                return None
            local = outer(frame, event, argument)
            sys.settrace(on_call)
            return local

        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(outer)

    def add(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.ran.add(code)
        if code not in self._watch.codes:
            self._watch.add(code, scope)
            self._follow_names()

    def contents_of(self, x: Any) -> Any:
        if id(x) not in self._copies:
            raise Unreplayable(f"it can reach over {MOST_VALUES:,} Python values")
        return self._copies[id(x)][1]

    def type_of(self, x: Tensor) -> Hashable:
        """A call may change it in place, as `detach_` does."""
        return self._types.get(id(x)) or tensor_type(x)

    def changes(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each container that differs now: it, its old contents, and the arguments of `put`."""
        for x, old in self._copies.values():
            new = contents(x)
            if isinstance(old, dict):
                changed = {k: v for k, v in new.items() if k not in old or old[k] is not v}
                changed.pop("__warningregistry__", None)
                removed = [key for key in old if key not in new]
                if changed or removed:
                    yield x, old, changed, removed
            elif isinstance(old, list):
                if [*map(id, old)] != [*map(id, new)]:
                    yield x, old, [*new], ()
            elif old.tobytes() != new.tobytes():
                raise Unreplayable("it writes to a NumPy array")

    def restore(self) -> None:
        for x, old, changed, _ in [*self.changes()]:
            put(x, old, [key for key in changed if key not in old] if isinstance(old, dict) else ())
        for generator, state in self.generators.items():
            generator.set_state(state)

    def _follow_names(self) -> None:
        watch = self._watch
        for scope, names in watch.globals.values():
            if id(scope) not in self._copies:
                self._copies[id(scope)] = scope, dict(scope)
            table = self._copies[id(scope)][1]
            self._follow(table[name] for name in names if name in table)
        for name in (
            [*self._unnamed] if watch.every_attribute else self._unnamed.keys() & watch.names
        ):
            waiting = self._unnamed.pop(name)
            self._follow(x for owner, x in waiting if self._counts(owner, name, x))

    def _counts(self, owner: Any, name: str, value: Any) -> bool:
        """If not, it waits."""
        if name in self._watch.names or self._watch.has_all_of(owner):
            return True
        if kind_of(type(value)) is not Kind.ATOM:
            self._unnamed[name].append((owner, value))
        return False

    def _follow(self, values: Iterable[Any]) -> None:
        pending, budget = [*values], MOST_VALUES
        while pending and (budget := budget - 1):
            kind = kind_of(type(x := pending.pop()))
            if kind is Kind.FROZEN:
                pending += members(x)
            elif kind is Kind.TENSOR:
                self.tensors[id(x)] = x
                if internals.is_plain(x):
                    self._types.setdefault(id(x), tensor_type(x))
            elif isinstance(x, torch.Generator):
                self.generators.setdefault(x, x.get_state())
            elif id(x) in self._copies or is_foreign(x):
                pass
            elif kind is Kind.ARRAY:
                self._copies[id(x)] = x, x.copy() if x.nbytes <= LARGEST_ARRAY else x
            elif kind is Kind.ITEMS:
                self._copies[id(x)] = x, (items := [*x])
                pending += items
            elif kind is Kind.TABLE:
                self._copies[id(x)] = x, (table := dict(contents(x)))
                pending += (*table, *table.values())
            elif kind is Kind.OBJECT:
                self._copies[id(x)] = x, (table := dict(contents(x)))
                pending += (value for name, value in table.items() if self._counts(x, name, value))
                pending += classes_of(x)


def _is_importing(frame: Any) -> bool:
    """Within the recorded call, which may itself come from an import."""
    while frame and frame.f_code.co_filename != f"{OWN_FOLDER}recording.py":
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False
