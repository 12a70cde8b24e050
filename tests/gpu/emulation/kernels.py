"""`RawModule` and its kernels: g++ compiles the source, and machine.cpp runs it."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.emulation.streams import CUDADriverError, enqueue
from tests.gpu.fake.array import EXPOSED, ndarray
from tests.gpu.fake.machine import MACHINE

HERE = Path(__file__).parent
# So few multiprocessors are quick to emulate, and make each block take several tiles.
ATTRIBUTES = {"MultiProcessorCount": 3, "MaxSharedMemoryPerBlockOptin": 232_448}
SETTINGS = {"backwards": False}  # the order of blocks, warps and lanes
MOST_THREADS, MOST_GRID, MOST_PARAMETER_BYTES = 1024, (2**31 - 1, 65_535), 4096
SHARED_BYTES_WITHOUT_ASKING = 48 << 10

_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\((\w+)\) )?(\w+)\((.*?)\)')
_PTX = re.compile(r'asm\("([\w.]+) %0, %1;" : "=\w"\((\w+)\) : "\w"\((\w+)\)\);')
_INSTRUCTIONS = {"cvt.f32.f16": "half_to_float", "cvt.rn.f16.f32": "float_to_half"}
_SCALARS = {"int": np.int32, "long long": np.int64, "float": np.float32}
_ONE_AT_A_TIME = threading.RLock()  # the machine is made of globals


class CompileException(Exception):
    pass


class KernelFault(BaseException):
    """What would be silent on a GPU. No handler in netrt may swallow it."""


class _Folder:
    def __init__(self):
        self.path = Path(tempfile.mkdtemp(prefix="netrt-emulation-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


_folder = functools.cache(_Folder)


def _compiled(source, *options):
    if os.name != "posix" or shutil.which("g++") is None:
        pytest.skip("emulating CUDA takes g++ and the ucontext of POSIX")
    with tempfile.NamedTemporaryFile(dir=_folder().path, suffix=".so", delete=False) as library:
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-o", library.name]
        done = subprocess.run(
            [*command, "-xc++", "-", "-xnone", *options],
            input=source,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise CompileException(done.stderr)
    return ctypes.CDLL(library.name)


@functools.cache
def _machine():
    # A fortified longjmp refuses to change stacks.
    options = "-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-semantic-interposition"
    machine = _compiled((HERE / "machine.cpp").read_text(), *options)
    machine.launch.restype = ctypes.c_char_p
    return machine


@functools.lru_cache(maxsize=256)
def _library(code):
    if re.search(r"(?<!extern )__shared__", code):
        raise CompileException("static shared memory is not emulated")
    entries = []
    for bound, name, parameters in _KERNEL.findall(code):
        values = ", ".join(f"*({x}*)values[{i}]" for i, x in enumerate(_types(parameters)))
        entries += [
            f'extern "C" const int bound_of_{name} = {bound or MOST_THREADS};',
            f'extern "C" __attribute__((no_sanitize("thread"))) void start_{name}(void** values)',
            f"{{ {name}({values}); }}",
        ]
    code = _PTX.sub(lambda asm: f"{asm[2]} = {_INSTRUCTIONS[asm[1]]}({asm[3]});", code)
    source = "\n".join([(HERE / "cuda.h").read_text(), "#line 1", code, *entries])
    watching = "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-nostdlib"
    return _compiled(source, "-Og", "-ffp-contract=off", *watching, _machine()._name, "-lm")


def _types(parameters):
    return [each.strip().rpartition(" ")[0] for each in parameters.split(",") if each]


class RawModule:
    def __init__(self, *, code, options=()):
        if not isinstance(code, str) or not isinstance(options, tuple):
            raise TypeError("expected the code as a str and the options as a tuple")
        self.code, self.options = code, options

    def get_function(self, name):
        parameters = {found: each for _, found, each in _KERNEL.findall(self.code)}
        if name not in parameters:
            raise CUDADriverError("CUDA_ERROR_NOT_FOUND")
        with _ONE_AT_A_TIME:
            return RawKernel(_library(self.code), name, _types(parameters[name]))


class RawKernel:
    def __init__(self, library, name, types):
        self.name, self._start, self._types = name, library[f"start_{name}"], types
        self._bound = ctypes.c_int.in_dll(library, f"bound_of_{name}").value
        self._shared_bytes = {}  # an attribute holds for the device that it was set on

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared_bytes.get(MACHINE.current, SHARED_BYTES_WITHOUT_ASKING)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if not 0 <= size <= ATTRIBUTES["MaxSharedMemoryPerBlockOptin"]:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: too much shared memory")
        self._shared_bytes[MACHINE.current] = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not all(type(each) is tuple for each in (grid, block, args)):
            raise TypeError("expected tuples as the grid, the block and the arguments")
        (threads,), grid = block, (*grid, 1)[:2] if len(grid) < 2 else grid
        fits = all(1 <= n <= most for n, most in zip(grid, MOST_GRID, strict=True))
        fits &= 1 <= threads <= min(self._bound, MOST_THREADS)
        fits &= shared_mem <= self.max_dynamic_shared_size_bytes
        if not fits or 8 * len(args) > MOST_PARAMETER_BYTES:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: a launch is beyond the limits")
        # A captured launch has these values, and keeps no array alive.
        values = [_argument(x, type_) for x, type_ in zip(args, self._types, strict=True)]
        enqueue(functools.partial(self._run, grid, threads, values, shared_mem))

    def _run(self, grid, threads, values, shared_bytes):
        pointers = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
        with _ONE_AT_A_TIME:
            alive = [x for (device, _), x in EXPOSED.copy().items() if device == MACHINE.current]
            ranges = _merged(map(np.lib.array_utils.byte_bounds, alive))
            fault = _machine().launch(
                *(self._start, pointers, *grid, threads, ctypes.c_size_t(shared_bytes)),
                *(ranges.ctypes.data_as(ctypes.c_void_p), len(ranges), SETTINGS["backwards"]),
            )
        if fault:
            raise KernelFault(f"{self.name}: {fault.decode()}")


def _argument(value, type_):
    """CuPy converts nothing: a Python int is 64 bits wide, whatever the kernel takes."""
    if type_.endswith("*"):
        if not isinstance(value, ndarray) or value.device.id != MACHINE.current:
            raise TypeError(f"expected an array on the current device for a {type_}")
        return np.array(value.data.ptr, np.uint64)
    given = {int: np.int64, float: np.float64}.get(type(value), type(value))
    if given is not _SCALARS[type_]:
        raise TypeError(f"a {given.__name__} would be read as a {type_}")
    return np.array(value, given)


def _merged(ranges):
    merged = []
    for low, high in sorted(ranges):
        if merged and low < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    return np.array(merged, np.uint64)
