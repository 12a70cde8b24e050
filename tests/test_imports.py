import importlib
import inspect

import pytest

import netrt

MODULES = [name for name in netrt.__all__ if inspect.ismodule(getattr(netrt, name))]


@pytest.mark.parametrize("name", MODULES)
def test_a_public_module_can_be_imported_from(name):
    assert importlib.import_module(f"netrt.{name}") is getattr(netrt, name)
