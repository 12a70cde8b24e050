"""The emulation finds each kind of fault that the other tests rely on it to find."""

import numpy as np
import pytest

from tests.gpu.emulation.kernels import KernelFault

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
