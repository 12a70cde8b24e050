"""The Python values of a call as a key. A recording serves the calls that have its key."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any, NamedTuple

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
    slots_of,
    tensor_type,
)
from netrt.torch.replay.watch import Watch

_PARTS = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
_CELL = operator.attrgetter("cell_contents")


class State(NamedTuple):
    values: tuple[Hashable, ...]  # all but the tensors
    tensors: tuple[Hashable, ...]  # their types and shapes
    objects: list[Any]  # tensors and containers, in an order that equal `values` share


class Walk:
    """Goes through a function's own values, which `state` then joins with a call's arguments."""

    def __init__(
        self, watch: Watch, function: Any, contents_of: Callable[[Any], Any] = contents
    ) -> None:
        self.watch, self._contents_of = watch, contents_of
        self.values: list[Any] = []
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.functions: list[FunctionType] = []
        self._numbers: dict[int, int] = {}
        self._start(function, watch.globals.values())

    def state(self, arguments: Any, type_of: Callable[[Tensor], Hashable] = tensor_type) -> State:
        rest = object.__new__(Walk)
        vars(rest).update(
            {name: x.copy() if type(x) in (list, dict) else x for name, x in vars(self).items()}
        )
        rest._start(arguments)
        return State((*rest.values, *_modes()), tuple(map(type_of, rest.tensors)), rest.objects)

    def _start(
        self, root: Any, scopes: Iterable[tuple[dict[str, Any], Iterable[str]]] = ()
    ) -> None:
        try:
            self._visit(root)
            for scope, names in scopes:
                self.values.append(id(scope))
                self.objects.append(scope)
                table = self._contents_of(scope)
                self._named(table, filter(table.__contains__, names))
        except RecursionError:
            raise Unreplayable("its Python values nest too deeply") from None

    def _visit(self, x: Any) -> None:
        values = self.values
        values.append(cls := type(x))
        if (kind := kind_of(cls)) is Kind.ATOM:
            values.append(x if x else repr(x))  # 0.0 equals -0.0
        elif kind is Kind.FROZEN:
            values.append(len(parts := members(x)))
            self.functions += [x] * (cls is FunctionType)
            for part in parts:
                self._visit(part)
        elif (number := self._numbers.setdefault(id(x), len(self.objects))) < len(self.objects):
            values.append(~number)
        else:
            self.objects.append(x)
            self._first_visit(x, kind)

    def _first_visit(self, x: Any, kind: Kind) -> None:
        note = self.values.append
        if kind is Kind.TENSOR:
            self.tensors.append(x)
        elif kind is Kind.ITEMS or kind is Kind.TABLE:
            note(len(items := self._contents_of(x)))
            for item in items if kind is Kind.ITEMS else itertools.chain(*items.items()):
                self._visit(item)
        elif kind is Kind.ARRAY:
            note((x.shape, x.dtype, _bytes_of(self._contents_of(x))))
        elif kind is Kind.STREAM:
            raise Unreplayable(f"it uses a {type(x).__name__}, whose state netrt cannot see")
        elif kind is Kind.OPAQUE or is_foreign(x):
            note(_Same(x))
        else:
            table, watch = self._contents_of(x), self.watch
            self._named(
                table, table if watch.has_all_of(x) else filter(watch.names.__contains__, table)
            )
            note(x if isinstance(x, type) else None)
            for base in classes_of(x):
                self._visit(base)

    def _named(self, table: Any, names: Iterable[str]) -> None:
        for name in names:
            self.values.append(name)
            self._visit(table[name])


class Glance:
    """Tells, at the speed of C, that a walk would go just as it went: every member is the same."""

    def __init__(self, walk: Walk) -> None:
        self.walk, scopes = walk, walk.watch.globals
        every = [(x, kind_of(type(x))) for x in walk.objects if id(x) not in scopes]
        self._owners = [x for x, kind in every if kind is Kind.OBJECT and not is_foreign(x)]
        self._cells = [x for x, _ in every if type(x) is CellType]
        tables = [
            contents(x)
            for x in (
                *self._owners,
                *(x for x, kind in every if kind is Kind.TABLE and type(x) is not CellType),
            )
        ]
        self._instances = [x for x in self._owners if not isinstance(x, type)]
        self._sized = [*tables, *(x for x, kind in every if kind is Kind.ITEMS)]
        self._live = [*filter(None, self._sized), *(table.values() for table in tables if table)]
        self._globals = [
            *zip(
                *((scope, name) for scope, names in scopes.values() for name in names), strict=True
            )
        ] or [(), ()]
        self._lengths, self._members = [*map(len, self._sized)], None
        is_blind = any(kind is Kind.ARRAY for _, kind in every) or any(
            slots_of(type(x)) for x in self._owners
        )
        if not is_blind and all(map(contents, self._cells)):
            self._members = [*self._now()]

    def _now(self) -> Iterator[Any]:
        return itertools.chain(
            *self._live,
            *map(_PARTS, self.walk.functions),
            map(_CELL, self._cells),
            map(type, self._instances),
            map(object.__getattribute__, self._instances, itertools.repeat("__dict__")),
            map(dict.get, *self._globals),
        )

    def holds(self) -> bool:
        if self._members is None or [*map(len, self._sized)] != self._lengths:
            return False
        try:
            return all(map(operator.is_, self._now(), self._members))
        except (ValueError, RuntimeError):  # a cell has been emptied, or another thread is at work
            return False


class _Same:
    """Equal only for the same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def _bytes_of(array: Any) -> bytes:
    if array.nbytes > LARGEST_ARRAY or array.dtype.hasobject:
        raise Unreplayable("it reads a large NumPy array: make that a tensor")
    return bytes(array.tobytes())


def _modes() -> Iterator[Hashable]:
    yield torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
    for device in "cpu", "cuda":
        yield torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    yield *internals.forward_hooks(None), internals.has_backward_hooks(None)
    yield internals.validates_distributions()


def first_difference(old: State, new: State) -> str:
    """In words."""
    if old.values == new.values:
        return "a tensor's shape or type"
    at = next(
        (i for i, (a, b) in enumerate(zip(old.values, new.values, strict=False)) if a != b), 0
    )
    name = new.values[at - 2]
    return repr(name) if isinstance(name, str) and name.isidentifier() else "a Python value"
