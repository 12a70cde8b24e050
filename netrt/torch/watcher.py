"""What a cell does that a graph of its operations would not show."""

import inspect
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.internals import pytree
from netrt.torch.places import current_place, is_the_users
from netrt.torch.stacked import unstacked

_WRITING = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__imod__")
_READS_DATA = ("__bool__", "__float__", "__int__", "__array__", "item", "numpy", "tolist")


class Watcher(TorchFunctionMode):
    """Notes the line of each call, and writes what autograd would not record as `detach`."""

    def __init__(self) -> None:
        super().__init__()
        # Tensors that autograd does not follow. The borrowed share memory with one that it does.
        self._free: dict[int | None, Tensor] = {}
        self._borrowed: dict[int, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, place = getattr(func, "__name__", str(func)), current_place()
        caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
        if name in _READS_DATA:
            return _answer_without_data(name, caller, place)
        internals.label_next_nodes(f"{name} at {place}")
        if name == "register_hook":
            raise Error(f"netrt cannot call the gradient hook at {place}")
        is_smooth = name == "interpolate" and (kwargs or {}).get("mode") in ("bilinear", "bicubic")
        if is_smooth and not args[0].is_floating_point():
            raise Error(f"netrt cannot interpolate integers as PyTorch does, at {place}")
        if name == "detach_":
            raise Error(f"netrt cannot detach in place, at {place}: write `x = x.detach()`")
        attribute, kwargs = getattr(func, "__self__", None), kwargs or {}
        if attribute is Tensor.data:
            if name != "__get__":
                raise _unseen_change("an assignment to .data", place)
            func, name = Tensor.detach, "detach"
        if attribute is Tensor.requires_grad and is_the_users(caller):
            return args[0].is_floating_point()  # so that a hook behind this test is not missed

        is_recorded = torch.is_grad_enabled() and name != "detach"
        if not is_recorded:
            args, kwargs = (*args[:1], *_detached(args[1:])), _detached(kwargs)
        first = id(args[0]) if args else None
        is_borrowed = first in self._borrowed or not (is_recorded or first in self._free)
        if _writes(name) or kwargs.get("inplace"):
            if is_borrowed:
                raise _unseen_change(f"{name} after .data, detach or no_grad", place)
            if is_recorded:
                self._free.pop(first, None)
            return func(*args, **kwargs)

        def noted(y: Tensor) -> Tensor:
            is_alias = name == "detach" or id(y) == first or internals.is_view(y)
            y = y if is_recorded or name == "detach" else y.detach()
            if is_alias and is_borrowed:
                self._borrowed[id(y)] = y
            elif not is_recorded:
                self._free[id(y)] = y
            return y

        result = unstacked(func, args)(*args, **kwargs)
        if is_recorded and not is_borrowed:
            return result
        return pytree.tree_map_only(Tensor, noted, result)


def _answer_without_data(name: str, caller: Any, place: str) -> bool:
    if caller.f_code.co_name == "__bool__":  # a traced tensor's, which calls `item`
        name, caller = "__bool__", caller.f_back
    asking_module = caller.f_globals.get("__name__", "")
    if name == "__bool__" and asking_module == Distribution.__module__:
        return True  # it only ever asks whether its arguments are valid
    if asking_module.startswith("torch.distributions."):
        raise Error(
            f"{asking_module} reads a tensor's values at {place}, but the cell is traced without "
            "data; if that is to check its arguments, pass validate_args=False"
        )
    raise depends_on_data(place)


def _detached(values: Any) -> Any:
    return pytree.tree_map_only(Tensor, Tensor.detach, values)


def _writes(name: str) -> bool:
    if name.startswith("__"):
        return name in _WRITING
    return name.endswith("_") and name != "requires_grad_"


def depends_on_data(place: str) -> Error:
    return Error(
        f"control flow or a shape depends on a tensor's values at {place}; the cell is traced "
        "once, without data, so choose with torch.where"
    )


def _unseen_change(what: str, place: str) -> Error:
    return Error(
        f"netrt cannot change a tensor behind autograd's back: {what} at {place}; make a new "
        "tensor, or constrain a weight after the optimizer's step"
    )


@contextmanager
def watching_generators(cell: nn.Module) -> Iterator[None]:
    """Only a warning, because another thread may have drawn the numbers."""

    def states() -> object:
        _, key, *position = np.random.get_state()
        return random.getstate(), bytes(np.asarray(key)), position, torch.initial_seed()

    before = states()
    yield
    if states() != before:
        warnings.warn(
            f"{type(cell).__name__} seems to draw from `random` or `numpy.random`, or to set a "
            "seed. It is traced once, so all steps get the same numbers: draw them with PyTorch",
            stacklevel=1,
        )
