"""What Python values hold, and putting something else there."""

import functools
import logging
import random
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netrt.torch import internals
from netrt.torch.places import is_library_module
from netrt.torch.replay.blocks import Unreplayable

LARGEST_ARRAY = 1 << 20  # in bytes, which are compared at each call


class Kind(Enum):
    ATOM = 1  # compared by value
    OPAQUE = 2  # compared by identity
    TENSOR = 3
    ARRAY = 4
    FROZEN = 5  # it holds values that cannot be replaced
    ITEMS = 6  # a list, or the like
    TABLE = 7  # a dict
    OBJECT = 8  # it has attributes, of which only those count that some code names
    STREAM = 9  # reading it changes it


_ATOMS = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, Enum)
_ATOMS += (torch.dtype, torch.device, torch.Size, types.CodeType)  # type: ignore[assignment]
_FROZEN = (tuple, frozenset, slice, types.FunctionType, types.MethodType, functools.partial)
_STREAMS = (Iterator, random.Random, np.random.Generator, np.random.RandomState)


def _kind_of(cls: type) -> Kind:
    kinds = {
        Kind.ATOM: _ATOMS,
        Kind.TENSOR: Tensor,
        Kind.ARRAY: np.ndarray,
        Kind.FROZEN: _FROZEN,
        Kind.ITEMS: (list, deque, set, bytearray),
        Kind.TABLE: (dict, types.CellType),
        Kind.OBJECT: (nn.Module, type, types.ModuleType),
        Kind.STREAM: _STREAMS,
        Kind.OPAQUE: (logging.Logger, torch.fx.Graph),
    }
    if kind := next((kind for kind, bases in kinds.items() if issubclass(cls, bases)), None):  # type: ignore[arg-type]
        return kind
    is_own = str(cls.__module__).startswith(("netrt.", "torch._ops"))
    return Kind.OBJECT if (cls.__dictoffset__ or slots_of(cls)) and not is_own else Kind.OPAQUE


kind_of: Callable[[type], Kind] = functools.lru_cache(4096)(_kind_of)


def is_foreign(x: Any) -> bool:
    """Whether it is a class or a module of a library, and so taken not to change."""
    if isinstance(x, type):
        return is_library_module(str(x.__module__))
    return isinstance(x, types.ModuleType) and is_library_module(x.__name__)


def classes_of(x: Any) -> Iterable[type]:
    """Those in which its attributes are looked up next, unless they are a library's."""
    return _own_bases(x) if isinstance(x, type) else _own_bases(x.__class__, True)


@functools.lru_cache(4096)
def _own_bases(cls: type, itself: bool = False) -> list[type]:
    return [base for base in ([cls] if itself else cls.__bases__) if not is_foreign(base)]


def tensor_type(x: Tensor) -> Hashable:
    if not internals.is_plain(x):
        raise Unreplayable(f"it takes a sparse, nested or subclassed tensor, a {type(x).__name__}")
    return x.shape, x.stride(), x.dtype, x.requires_grad, x.device


def members(x: Any) -> tuple[Any, ...]:
    """Of a `FROZEN` value."""
    if isinstance(x, types.FunctionType):
        return x.__code__, x.__defaults__, x.__kwdefaults__, x.__closure__
    if isinstance(x, types.MethodType):
        return x.__func__, x.__self__
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    return (x.start, x.stop, x.step) if isinstance(x, slice) else tuple(x)


def contents(x: Any) -> Any:
    """A mapping, or for `ITEMS` a collection. It may be the value's own, and so change with it."""
    cls = type(x)
    if cls is types.CellType:
        return {} if x == types.CellType() else {"": x.cell_contents}
    if kind_of(cls) is not Kind.OBJECT:
        return x
    own = object.__getattribute__(x, "__dict__") if cls.__dictoffset__ else {}
    if not (slots := slots_of(cls)):
        return own
    return {**own, **{name: getattr(x, name) for name in slots if hasattr(x, name)}}


def put(x: Any, changed: Any, removed: Any = ()) -> None:
    """`changed` has some keys' new values, or for `ITEMS` all."""
    if kind_of(type(x)) is Kind.ITEMS:
        x.clear()
        (x.update if isinstance(x, set) else x.extend)(changed)
    elif type(x) is types.CellType:
        x.cell_contents = changed.get("")
    elif isinstance(x, type) or slots_of(type(x)):
        base: Any = type if isinstance(x, type) else object
        for name in removed:
            base.__delattr__(x, name)
        for name, value in changed.items():
            base.__setattr__(x, name, value)
    else:
        table = contents(x)
        for key in removed:
            del table[key]
        for key, value in changed.items():
            table[key] = value


def _slots_of(cls: type) -> list[str]:
    declaring = (base for base in cls.__mro__ if "__slots__" in vars(base) and not is_foreign(base))
    every = (item for base in declaring for item in vars(base).items())
    return [name for name, x in every if isinstance(x, types.MemberDescriptorType)]


slots_of: Callable[[type], list[str]] = functools.lru_cache(4096)(_slots_of)
