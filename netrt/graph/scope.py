"""Name and device scopes. Each thread has its own."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from netrt.errors import Error
from netrt.proto import DeviceOption

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

SEPARATOR = "/"
_NAMESCOPE_SEPARATOR = SEPARATOR  # modules from Caffe2's source read this


class _Scopes(threading.local):
    name: str = ""
    device: DeviceOption | None = None


_scopes = _Scopes()


def CurrentNameScope() -> str:
    """The prefix that blob names get: empty, or ending in a slash."""
    return _scopes.name


def CurrentDeviceScope() -> DeviceOption | None:
    """The device that new operators get, if any."""
    return _scopes.device


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` before names given as strings; with `reset`, in place of the outer scopes."""
    if not isinstance(prefix, str):
        raise Error(f"NameScope: expected a string, got {type(prefix).__name__}")
    outer = _scopes.name
    _scopes.name = ("" if reset else outer) + (prefix + SEPARATOR if prefix else "")
    try:
        yield
    finally:
        _scopes.name = outer


def EmptyNameScope() -> AbstractContextManager[None]:
    """Leave names as they are given."""
    return NameScope("", reset=True)


@contextmanager
def DeviceScope(scope: DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Put new operators on this device. The node name and extra info are inherited."""
    if not isinstance(scope, DeviceOption) and not (scope is None and node_name):
        raise Error(f"DeviceScope: expected a DeviceOption, got {type(scope).__name__}")
    device = DeviceOption()
    if scope is not None:
        device.CopyFrom(scope)
    if node_name:
        device.node_name = node_name
    if outer := _scopes.device:
        if outer.HasField("node_name") and not device.HasField("node_name"):
            device.node_name = outer.node_name
        device.extra_info[:] = sorted({*device.extra_info, *outer.extra_info})
    with _on_device(device):
        yield


def EmptyDeviceScope() -> AbstractContextManager[None]:
    """Give new operators no device."""
    return _on_device(None)


@contextmanager
def _on_device(device: DeviceOption | None) -> Iterator[None]:
    outer, _scopes.device = _scopes.device, device
    try:
        yield
    finally:
        _scopes.device = outer
