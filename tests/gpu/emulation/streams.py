"""Streams and graphs. Work runs at once, unless its stream is being captured."""

import threading
from collections import Counter

from tests.gpu.fake.machine import MACHINE, CUDARuntimeError, note

CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, ILLEGAL_STATE = 900, 901, 401
# "kernel" and "graph" are what the host starts; "node" is a kernel in a graph that is started.
LAUNCHES = Counter()
_CAPTURING = set()  # the streams, of any thread


class CUDADriverError(RuntimeError):
    pass


class Graph:
    def __init__(self, work):
        self._work, self._device = work, MACHINE.current

    def launch(self, stream=None):
        if self._device != MACHINE.current:
            raise CUDARuntimeError(ILLEGAL_STATE)
        note("kernel")
        LAUNCHES.update(graph=1, node=len(self._work))
        for each in self._work:
            each()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._null, self._non_blocking = null, non_blocking
        self.captured, self.spoilt, self.ptr = None, False, 0 if null else id(self)

    @classmethod
    def from_external(cls, obj):
        stream = cls()
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __enter__(self):
        _CURRENT.streams.append(self)
        return self

    def __exit__(self, *error):
        _CURRENT.streams.pop()

    def synchronize(self):
        note("sync")

    def begin_capture(self):
        # CUDA allows a blocking stream, but then fails any other thread that uses the null stream.
        if self._null or not self._non_blocking:
            raise CUDARuntimeError(CAPTURE_UNSUPPORTED)
        if self.captured is not None:
            raise CUDARuntimeError(ILLEGAL_STATE)
        self.captured, self.spoilt = [], False
        _CAPTURING.add(self)

    def end_capture(self):
        _CAPTURING.discard(self)
        work, self.captured = self.captured, None
        if work is None or self.spoilt:
            raise CUDARuntimeError(ILLEGAL_STATE if work is None else CAPTURE_INVALIDATED)
        return Graph(work)


Stream.null = Stream(null=True)


class _Current(threading.local):
    def __init__(self):
        self.streams = [Stream.null]


_CURRENT = _Current()


def get_current_stream():
    return _CURRENT.streams[-1]


def enqueue(work):
    if (captured := get_current_stream().captured) is None:
        note("kernel")
        LAUNCHES["kernel"] += 1
        work()
    else:
        captured.append(work)


def refuse_during_capture(kind):
    """Only raw kernels can be captured here. CuPy refuses cuBLAS and waits; the rest is unsafe."""
    if kind == "device" and _CAPTURING:
        raise CUDARuntimeError(CAPTURE_UNSUPPORTED)
    stream = get_current_stream()
    if stream.captured is not None:
        stream.spoilt = True
        raise AssertionError(f"{kind} during a capture")
