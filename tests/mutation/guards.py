"""Running compiled code on memory that ends, or starts, at a page that may not be touched."""

import ctypes
import mmap

import numpy as np

from netrt.compiler.cpu.calling import Caller

_LIBC = ctypes.CDLL(None)
_PAGE = mmap.PAGESIZE


def guarded(block, at_end):
    room = -(-block.nbytes // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
    for offset in (0, _PAGE + room):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert _LIBC.mprotect(address, ctypes.c_size_t(_PAGE), 0) == 0
    start = _PAGE + (room - block.nbytes) * at_end
    copy = np.ndarray(block.shape, block.dtype, memory, start)
    copy[...] = block
    return copy


def guard_compiled_code(at_end):
    """From now on, a stray access kills the process. `at_end()` tells which side is guarded."""
    point_at, call = Caller.point_at, Caller.call

    def remember(caller, blocks):
        caller.blocks = blocks

    def guarded_call(caller, *arguments):
        blocks = caller.blocks
        if sum(block.nbytes for block in blocks) > 1 << 22:  # copies would count as a peak
            point_at(caller, blocks)
            return call(caller, *arguments)
        point_at(caller, copies := [guarded(block, at_end()) for block in blocks])
        status = call(caller, *arguments)
        for block, copy in zip(blocks, copies, strict=True):
            if block.flags.writeable:
                block[...] = copy
        return status

    Caller.point_at, Caller.call = remember, guarded_call
