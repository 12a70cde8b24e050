"""A plain function as a cell."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from torch import nn


class FunctionCell(nn.Module):
    """It holds what the function names, so that a change to any of that is noticed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def refreshed(self) -> "FunctionCell":
        named = dict(_named_by(self.function))
        modules = {name: x for name, x in named.items() if isinstance(x, nn.Module)}
        for name, module in modules.items():
            self.add_module(f"its_{name}", module)
        # A tensor cannot be swapped inside a closure, so the trace holds that very tensor.
        self.closure = SimpleNamespace(
            **{name: x for name, x in named.items() if name not in modules}
        )
        return self

    def forward(self, x: Any, state: Any) -> Any:
        return self.function(x, state)


def _named_by(function: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        yield from ((str(index), value) for index, value in enumerate(function.args))
        yield from function.keywords.items()
        yield from _named_by(function.func)
    elif inspect.ismethod(function):
        yield "self", function.__self__
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        yield from {**variables.globals, **variables.nonlocals}.items()
