"""The fake's devices, and its count of all that passes between them and the host."""

import threading
from collections import Counter
from contextlib import contextmanager


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


INSUFFICIENT_DRIVER, NO_DEVICE, INVALID_DEVICE = 35, 100, 101


class Machine(threading.local):
    """As in CUDA, each thread has its own current device."""

    devices = 2
    current = 0


MACHINE = Machine()
# "upload", "download" and "peer" are copies; "sync" is a wait for the device, as each download is.
TRAFFIC = Counter()
# Functions that see each event's kind first. A stream that is being captured refuses some kinds.
# Beside TRAFFIC's, there are "kernel", "cublas", "allocation" and "device": a wait for all.
WATCHERS = []


def note(*kinds):
    for kind in kinds:
        for watcher in WATCHERS:
            watcher(kind)
        if kind in ("upload", "download", "peer", "sync"):
            TRAFFIC[kind] += 1


@contextmanager
def traffic():
    """Gives a Counter, which after the block holds the copies and waits that happened in it."""
    before, during = TRAFFIC.copy(), Counter()
    yield during
    during.update(TRAFFIC - before)


def getDeviceCount():
    if not MACHINE.devices:
        raise CUDARuntimeError(NO_DEVICE)
    return MACHINE.devices


def getDevice():
    return MACHINE.current


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError(INVALID_DEVICE)
    MACHINE.current = device


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)
        self._previous = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        previous = getDevice()
        setDevice(self.id)
        self._previous.append(previous)
        return self

    def __exit__(self, *error):
        setDevice(self._previous.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        note("device", "sync")

    @property
    def mem_info(self):
        return 1 << 32, 1 << 32
