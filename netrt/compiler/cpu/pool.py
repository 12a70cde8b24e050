"""The process's one thread pool. Its workers are native threads that never touch Python."""

import ctypes
import functools
import os

from netrt.compiler.cache import cached
from netrt.compiler.cpu import threads
from netrt.compiler.cpu.native import Library, object_code
from netrt.compiler.cpu.target import host
from netrt.devices import copying

_POINTER = ctypes.c_void_p
_Copy = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, ctypes.c_int64)


@functools.cache
def pool_functions() -> dict[str, int]:
    """The addresses of the pool's code, for programs to link against."""
    code = cached(repr(host()), lambda: object_code(threads.emit_pool(host()), host()))
    library = Library(code, threads.EXPORTS, {})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers run it until the process ends
    return {name: library.address(name) for name in threads.EXPORTS}


@functools.cache
def pool_address() -> int:
    count = host().threads
    line = 8 * threads.LINE
    # Never freed, for the same reason.
    memory = _c_function("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)(
        threads.FIRST_SEAT + (count + 1) * threads.LINE, 8
    )
    address: int = memory + -memory % line
    words = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64))
    words[threads.THREAD_COUNT] = count
    # Python's locks and threads, since they exist wherever Python does.
    for word, name in (threads.WAIT, "acquire"), (threads.WAKE, "release"):
        words[word] = ctypes.cast(ctypes.pythonapi[f"PyThread_{name}_lock"], _POINTER).value
    serve = pool_functions()[threads.SERVE[1:]]
    for number in range(1, count):
        lock = _c_function("PyThread_allocate_lock", _POINTER)()
        _c_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 1)
        seat = threads.FIRST_SEAT + number * threads.LINE
        words[seat + threads.SEAT_LOCK] = lock
        words[seat + threads.SEAT_POOL] = address
        words[seat + threads.SEAT_NUMBER] = number
        # If a thread cannot start, the others take its work.
        start = _c_function("PyThread_start_new_thread", ctypes.c_ulong, _POINTER, _POINTER)
        start(serve, address + 8 * seat)
    copying.use_threads(_copy)
    return address


def _copy(target: int, source: int, size: int) -> None:
    _Copy(pool_functions()[threads.COPY[1:]])(pool_address(), target, source, size)


def _c_function(name: str, result: type, *parameters: type) -> "ctypes._CFunctionType":
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=pool_address.cache_clear)
