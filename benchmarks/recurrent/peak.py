"""The machine's float32 peak: a loop of independent multiply-adds, on every core at once."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

CHAINS = 12  # enough to hide the latency of two units, and few enough for sixteen registers
ITERATIONS = 5_000_000


def fma_peak() -> float:
    """Operations per second: the best of many short runs."""
    # Imported here, since the peers' processes load this file without having netrt.
    import numpy as np

    from netrt.compiler.cpu.assembly import I64, POINTER, Function, Module, Type, Variable
    from netrt.compiler.cpu.native import Library, object_code
    from netrt.compiler.cpu.target import host

    lanes = host().lanes(np.dtype(np.float32))
    vector, module = Type(np.dtype(np.float32), lanes), Module()
    function = Function(module, [POINTER, I64])
    memory, count = function.parameters
    places = [memory.advanced(i * lanes, vector) for i in range(CHAINS)]
    sums, factor = [Variable(place.load(vector)) for place in places], memory.load(vector)
    with function.count(0, count):
        for total in sums:
            total.set(factor.multiply_add(factor, total.get()))
    for place, total in zip(places, sums, strict=True):
        place.store(total.get())
    module.export("@spin", function)
    library = Library(object_code(module.text(), host()), ["spin"], {})
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("spin"))

    def on_one_core(_: int) -> float:
        values, start = np.full(CHAINS * lanes, 1e-3, np.float32), time.perf_counter()
        spin(values.ctypes.data, ITERATIONS)
        return 2 * CHAINS * lanes * ITERATIONS / (time.perf_counter() - start)

    with ThreadPoolExecutor(host().threads) as pool:
        return max(sum(pool.map(on_one_core, range(host().threads))) for _ in range(30))
