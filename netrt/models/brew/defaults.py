"""Where a helper's arguments come from: the call, then `arg_scope`, then the model."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar

from netrt.errors import Error

P = ParamSpec("P")
R = TypeVar("R")
Helper = Callable[..., Any]
Defaults = Mapping[str, Mapping[str, Any]]  # helper name -> argument name -> value

_defaults: ContextVar[Defaults] = ContextVar("brew_defaults", default=MappingProxyType({}))


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Let `arg_scope` and the model's `arg_scope` fill in the arguments that a call leaves out.

    The model's apply to every helper, so each takes only those that its signature names.
    """
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def with_defaults(*args: Any, **kwargs: Any) -> R:
        model = args[0] if args else kwargs.get("model")
        of_model = getattr(model, "arg_scope", {})
        defaults = {name: of_model[name] for name in names if name in of_model}
        defaults.update(_defaults.get().get(function.__name__, {}))
        for positional in names[: len(args)]:
            defaults.pop(positional, None)
        return function(*args, **{**defaults, **kwargs})

    vars(with_defaults)["takes_arg_scope"] = True
    return with_defaults


def is_helper(candidate: object) -> bool:
    return hasattr(candidate, "takes_arg_scope")


@contextmanager
def arg_scope(
    single_helper_or_list: Helper | Sequence[Helper] | Defaults, **kwargs: Any
) -> Iterator[Defaults]:
    """Within the block, call these helpers with these keyword arguments by default.

    Scopes nest. What the block yields may be passed in place of the helpers, to enter it again.
    """
    if isinstance(single_helper_or_list, Mapping):
        if kwargs:
            raise Error("arg_scope: a scope that is entered again takes no further arguments")
        defaults = dict(single_helper_or_list)
    else:
        defaults = dict(_defaults.get())
        helpers = single_helper_or_list
        for each in helpers if isinstance(helpers, Sequence) else [helpers]:
            if not callable(each):
                raise Error(f"arg_scope: expected helpers such as brew.fc, got {helpers!r}")
            defaults[each.__name__] = {**defaults.get(each.__name__, {}), **kwargs}
    token = _defaults.set(defaults)
    try:
        yield defaults
    finally:
        _defaults.reset(token)
