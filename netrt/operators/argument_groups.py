"""Arguments that several operators share, declared once as the fields of a dataclass."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar

__all__: list[str] = []

_Result = TypeVar("_Result")


def grouped(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Replace, in the signature, the one keyword whose type is a dataclass by that class's fields."""
    hints = typing.get_type_hints(function)
    keyword, group = next(
        (name, hint)
        for name, hint in hints.items()
        if isinstance(hint, type) and dataclasses.is_dataclass(hint)
    )
    fields = inspect.signature(group).parameters

    @functools.wraps(function)
    def with_fields(*inputs: Any, **arguments: Any) -> _Result:
        values = {name: arguments.pop(name) for name in list(arguments) if name in fields}
        return function(*inputs, **arguments, **{keyword: group(**values)})

    own = [p for p in inspect.signature(function).parameters.values() if p.name != keyword]
    added = [field.replace(kind=field.KEYWORD_ONLY) for field in fields.values()]
    with_fields.__dict__["__signature__"] = inspect.Signature(own + added)
    with_fields.__annotations__ = hints | typing.get_type_hints(group)
    return with_fields
