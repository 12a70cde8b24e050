"""What a cell holds, alone or in containers: tensors, and settings, which a trace freezes."""

import threading
from argparse import Namespace
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from netrt.torch import internals
from netrt.torch.internals import pytree
from netrt.torch.parametrized import cached_tensors, replacing_cached

_BOOKKEEPING = frozenset(vars(nn.Module()))
_CALLABLES = (FunctionType, BuiltinFunctionType, MethodType, partial)
_PLAIN = (int, float, str, NoneType, np.number, np.bool_, Enum, torch.dtype, *_CALLABLES)
_DEEPEST = 4
_BATCH_SIZE = object()
# `make_fx` is not thread-safe, and no other thread may see a cell while it holds stand-ins.
TRACING = threading.RLock()


class _Slot(NamedTuple):
    table: dict[str, Any]
    key: str
    tensors: dict[str, Tensor]  # those in `table[key]`


def tensors_of(cell: nn.Module) -> dict[str, Tensor]:
    """By name, of which a shared one has several."""
    with TRACING:
        cached = cached_tensors(cell)
        return {name: x for slot in _slots(cell) for name, x in slot.tensors.items()} | cached


def settings_of(cell: nn.Module) -> dict[str, Hashable]:
    """Each attribute that is no tensor, in a form that tells whether it has changed."""
    with TRACING:
        return {
            f"{name and name + '.'}{key}": _frozen(value, _DEEPEST)
            for name, module in cell.named_modules()
            for key, value in vars(module).items()
            if key not in _BOOKKEEPING and not isinstance(value, Tensor)
        }


def _frozen(value: Any, depth: int, is_swapped: bool = True) -> Hashable:
    """`holding` swaps the tensors in containers. Those in other objects become part of a trace."""
    if isinstance(value, _PLAIN):
        return value
    sizes = value if isinstance(value, torch.Size) else [value]
    if any(isinstance(size, torch.SymInt) for size in sizes):
        return _BATCH_SIZE
    if isinstance(value, Tensor):
        return Tensor if is_swapped else id(value)
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if depth and isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return tuple((key, _frozen(item, depth - 1, is_swapped)) for key, item in items)
    if depth and (is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)):
        return _frozen(dict(getattr(value, "__dict__", {})), depth, is_swapped=False)
    return id(type(value))


@dataclass
class Changes:
    """The names of the tensors that a step has assigned or written to, and of changed settings."""

    assigned: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)


@contextmanager
def holding(cell: nn.Module, stand_ins: Mapping[str, Tensor], changes: Changes) -> Iterator[None]:
    """Swap the cell's tensors for a while, note what it does to its attributes, and undo that."""
    with TRACING, replacing_cached(cell, stand_ins):
        originals = [(table, dict(table.items())) for _, table in _tables(cell)]
        settings = settings_of(cell)
        for table, key, tensors in list(_slots(cell)):
            leaves, nesting = pytree.tree_flatten(table[key], _is_size)
            names = iter(tensors)
            others = [stand_ins[next(names)] if isinstance(x, Tensor) else x for x in leaves]
            table[key] = pytree.tree_unflatten(others, nesting)
        try:
            yield
        finally:
            changes.assigned += [
                n for n, x in tensors_of(cell).items() if x is not stand_ins.get(n)
            ]
            changes.written += [name for name, x in stand_ins.items() if internals.was_written(x)]
            # To note the batch size, or to make an attribute, is the same in every step.
            changes.settings += [
                name
                for name, now in settings_of(cell).items()
                if now is not _BATCH_SIZE and (now,) != (settings.get(name, now),)
            ]
            for table, original in originals:
                for key, value in list(table.items()):
                    if key not in original:
                        del table[key]
                    elif value is not original[key]:
                        table[key] = original[key]


@contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


def _is_size(value: object) -> bool:
    return isinstance(value, torch.Size)  # which would be rebuilt as a plain tuple


def _tables(cell: nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in cell.named_modules():
        for table in (*internals.tensor_tables(module), vars(module)):
            yield name and f"{name}.", table


def _slots(cell: nn.Module) -> Iterator[_Slot]:
    for prefix, table in _tables(cell):
        for key, value in table.items():
            if isinstance(value, Tensor):
                yield _Slot(table, key, {prefix + key: value})
            elif key not in _BOOKKEEPING and isinstance(value, list | tuple | dict):
                leaves = enumerate(pytree.tree_leaves(value, _is_size))
                found = {f"{prefix}{key}.{i}": x for i, x in leaves if isinstance(x, Tensor)}
                yield _Slot(table, key, found)  # even without any, since a step may add some
