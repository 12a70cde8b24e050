"""A module or a function whose calls are replayed as native code."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch
from torch import nn

from netrt.errors import Error
from netrt.torch.replay.dispatch import Dispatcher

_Model = TypeVar("_Model", bound=Callable[..., Any])


@overload
def compile(model: _Model, *, fullgraph: bool = False) -> _Model: ...
@overload
def compile(*, fullgraph: bool = False) -> Callable[[_Model], _Model]: ...
def compile(model: Any = None, *, fullgraph: bool = False) -> Any:
    """The same module or function, with its Python loops as native loops, forward and backward.

    The first call is PyTorch's own, and is recorded. Later calls like it are replayed. A module
    shares all its attributes with the original, which stays eager. It also works as a decorator.

    Args:
        fullgraph: raise `netrt.Error` instead of leaving anything to PyTorch.
    """
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph)
    model = original_of(model)
    if not callable(model) or isinstance(model, type | torch.jit.ScriptModule):
        raise Error(f"compile: expected a module or a function, written in Python, got {model!r}")
    if not isinstance(model, nn.Module):
        return _CompiledFunction(model, fullgraph)
    twin: Any = object.__new__(_compiled_class(type(model)))
    object.__setattr__(twin, "__dict__", vars(model))
    object.__setattr__(twin, "netrt_dispatcher", Dispatcher(model.forward, fullgraph))
    object.__setattr__(twin, "netrt_original", model)
    return twin


def original_of(model: Any) -> Any:
    if isinstance(model, _CompiledFunction):
        return model.__wrapped__
    return model.netrt_original if "netrt_original" in vars(type(model)) else model


def _compiled_class(base: type[nn.Module]) -> type:
    @functools.wraps(base.forward)  # libraries read its signature
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.netrt_dispatcher(args, kwargs)

    def reduce(self: Any, protocol: object) -> tuple[Any, ...]:
        return _unpickled, (self.netrt_original, self.netrt_dispatcher.fullgraph)

    slots = "netrt_original", "netrt_dispatcher"
    members = {"__slots__": slots, "forward": forward, "__reduce_ex__": reduce}
    # Not the base's own, if it has one, which would make a copy without the slots.
    members |= {"__deepcopy__": None, "__module__": __name__}
    return types.new_class(base.__name__, (base,), exec_body=lambda body: body.update(members))


class _CompiledFunction:
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._dispatcher = Dispatcher(function, fullgraph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        scope = getattr(self.__wrapped__, "__globals__", {})
        is_decorated = scope.get(name) is self
        return (
            name if is_decorated else (_unpickled, (self.__wrapped__, self._dispatcher.fullgraph))
        )


def _unpickled(model: Any, fullgraph: bool) -> Any:
    """Pickles name this."""
    return compile(model, fullgraph=fullgraph)
