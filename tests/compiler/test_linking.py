"""Code must link wherever it is put. Each case has a process of its own, as a failure aborts it."""

import ctypes
import mmap
import multiprocessing
import platform
import sys

import pytest

from netrt.compiler.cpu import native, threads
from netrt.compiler.cpu.backend import generate
from netrt.compiler.cpu.target import Target, host
from tests.compiler.harness import traced
from tests.compiler.test_targets import TARGETS, cell, inputs

GB = 1 << 30
APPLE_SILICON = Target("arm64-apple-darwin", "apple-m1", "+neon", threads=4)
# What generated code takes from the C library on macOS.
LIBSYSTEM = ["memcpy", "memset", "bzero", "powf", "pow"]
SCALE = """
define double @scale(double %x) nounwind {
  %y = fmul double %x, 1.25
  ret double %y
}
"""


def run_apart(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.daemon = True
    process.start()
    process.join()
    assert process.exitcode == 0


def link_far_from_imports(target, prefix, distance):
    """Link a program and the pool, though not to run them, with all that they call far away."""
    nearby = ctypes.addressof(ctypes.c_char.from_buffer(mmap.mmap(-1, mmap.PAGESIZE)))
    program = generate(traced(cell, *inputs(5, 8, 70)).program, target).object_file
    pool = native.object_code(threads.emit_pool(target), target)
    for code, exports, imports in [
        (pool, threads.EXPORTS, []),
        (program, ["run"], threads.EXPORTS),
    ]:
        names = [*imports, *LIBSYSTEM, "__chkstk"]
        addresses = {prefix + name: nearby - distance for name in names}
        library = native.Library(code, [prefix + name for name in exports], addresses)
        assert library.address(prefix + exports[0])


@pytest.mark.parametrize("distance", [GB, 8 * GB])
@pytest.mark.skipif(sys.platform == "win32", reason="llvmlite emits only ELF there")
def test_apple_silicon_links_far_from_memcpy(distance):
    run_apart(link_far_from_imports, APPLE_SILICON, "_", distance)


@pytest.mark.skipif(sys.platform != "win32", reason="llvmlite chooses its format by the system")
def test_windows_links_avx512():
    """Whether or not this processor has it."""
    run_apart(link_far_from_imports, TARGETS["avx512"]._replace(triple=host().triple), "", 0)


def run_in_scattered_pages():
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_size_t
    libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_size_t] * 2

    def reserve(size):
        return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    code = native.object_code(SCALE, host())
    first = native.Library(code, ["scale"], {})  # so that the linker has its own memory already
    # Linux maps at the highest gap. Fill those above a large range, and open single pages in it.
    size, spacing = 48 * GB, 6 * GB
    start = reserve(size)
    while reserve(mmap.PAGESIZE) > start:
        pass
    for address in range(start + spacing, start + size, spacing):
        libc.munmap(address, mmap.PAGESIZE)
    address = (library := native.Library(code, ["scale"], {})).address("scale")
    assert start < address < start + size
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(4) == 5
    del first, library


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="it arranges the memory of x86-64 Linux",
)
def test_code_runs_gigabytes_from_its_constants():
    run_apart(run_in_scattered_pages)
