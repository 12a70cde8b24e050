"""Importing a package's names at their first use. Serving an ONNX file needs few of them."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any


def on_demand(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. A name without a home may be a submodule."""
    own = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name in homes:
            return own.setdefault(name, getattr(importlib.import_module(homes[name]), name))
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*own, *own["__all__"]})
