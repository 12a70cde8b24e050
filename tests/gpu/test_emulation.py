"""The emulation finds each kind of fault that the other tests rely on it to find."""

import numpy as np
import pytest

from tests.gpu.emulation.kernels import KernelFault
from tests.gpu.emulation.streams import CUDADriverError
from tests.gpu.fake.machine import CUDARuntimeError

THREADS = 64
FAULTS = {
    "s[i] = i; x[i] = s[63 - i];": "nobody wrote",
    "s[i] = 0; __syncthreads(); s[i] = i; x[i] = s[0];": "race with a write",
    "s[i] = 0; __syncthreads(); x[i] = s[63]; s[i] = i;": "race with a read",
    "if (blockIdx.x == 0) x[i] = 1; __syncthreads(); s[i] = x[i];": "race with a write",
    "if (blockIdx.x == 0) x[i + 1] = 1;": "out of bounds",
    "s[i + 1] = 1;": "out of bounds",
    "if (i == 0) s[0] = __ldg((float4*)(x + 1)).x;": "misaligned",
    "if (blockIdx.x == 0) x[i] = __ldg(x + i) + 1;": "__ldg of written memory",
    "if (i < 32) __syncthreads();": "divergent",
    "if (i % 2) s[i] = __shfl_xor_sync(~0u, i, 1);": "divergent",
}
RIGHT = "s[i] = __shfl_xor_sync(~0u, i, 1); __syncthreads(); if (blockIdx.x) x[i] += s[63 - i] + n;"
BODIES = [RIGHT, *FAULTS]
SOURCE = "extern __shared__ char shared[];\n" + "\n".join(
    f'extern "C" __global__ void k{number}(int* x, int n) '
    f"{{ int* s = (int*)shared; int i = threadIdx.x; {body} }}"
    for number, body in enumerate(BODIES)
)


def launch(cupy, x, body=RIGHT, threads=THREADS, n=None, shared=4 * THREADS, blocks=2):
    kernel = cupy.RawModule(code=SOURCE).get_function(f"k{BODIES.index(body)}")
    kernel((blocks,), (threads,), (x, np.int32(7) if n is None else n), shared_mem=shared)


@pytest.fixture
def x(fake_cupy):
    return fake_cupy.zeros(THREADS, np.int32)


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_is_found_and_the_next_kernel_runs(fake_cupy, x, body):
    with pytest.raises(KernelFault, match=FAULTS[body]):
        launch(fake_cupy, x, body)
    launch(fake_cupy, x := fake_cupy.zeros(THREADS, np.int32))
    np.testing.assert_array_equal(x.get(), (np.arange(THREADS) ^ 1)[::-1] + 7)


@pytest.mark.parametrize("beyond", [{"threads": 1025}, {"shared": 49 << 10}, {"blocks": 0}])
def test_a_launch_has_limits(fake_cupy, x, beyond):
    with pytest.raises(CUDADriverError):
        launch(fake_cupy, x, **beyond)


def test_arguments_are_not_converted(fake_cupy, x):
    with pytest.raises(TypeError, match="int64 would be read as a int"):
        launch(fake_cupy, x, n=7)
    with pytest.raises(TypeError, match="expected an array"):
        launch(fake_cupy, x.get())


def test_a_graph_runs_when_launched_and_keeps_no_array_alive(fake_cupy):
    x = fake_cupy.zeros(THREADS, np.int32)
    with fake_cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        launch(fake_cupy, x)
        graph = stream.end_capture()
    assert not x.get().any()
    graph.launch()
    assert x.get().all()
    del x
    with pytest.raises(KernelFault, match="out of bounds"):
        graph.launch()


@pytest.mark.parametrize("call", [lambda x: x @ x, lambda x: x.get(), lambda x: x.copy()])
def test_a_capture_takes_no_cublas_wait_or_allocation(fake_cupy, x, call):
    with fake_cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(AssertionError, match="during a capture"):
            call(x)
        with pytest.raises(CUDARuntimeError):
            stream.end_capture()


def test_the_null_stream_cannot_be_captured(fake_cupy):
    with pytest.raises(CUDARuntimeError):
        fake_cupy.cuda.get_current_stream().begin_capture()
