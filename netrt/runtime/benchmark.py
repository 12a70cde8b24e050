"""Timing a created net."""

import time
from collections import defaultdict

from netrt.errors import Error
from netrt.runtime.profiling import profile
from netrt.runtime.workspace import CreatedNet


def benchmark(net: CreatedNet, warmup_runs: int, main_runs: int, in_parts: bool) -> list[float]:
    """Print and return the milliseconds of a run, then of each operator or compiled region."""
    if warmup_runs < 0 or main_runs < 1:
        raise Error(
            f"expected 0 or more warm-up runs and 1 or more, got {warmup_runs}, {main_runs}"
        )
    for _ in range(warmup_runs):
        net.run()
    start = time.perf_counter()
    for _ in range(main_runs):
        net.run()
    whole = 1e3 * (time.perf_counter() - start) / main_runs
    print(f"Milliseconds per iter: {whole:.6g}. Iters per second: {1e3 / whole:.6g}")

    parts: dict[tuple[int, str], float] = defaultdict(float)
    for _ in range(main_runs if in_parts else 0):
        with profile() as recording:
            net.run()
        events = (event for event in recording.events if event.kind in ("operator", "region"))
        for position, event in enumerate(events):
            parts[position, event.name] += 1e3 * event.seconds / main_runs
    for (_, name), milliseconds in parts.items():
        print(f"{milliseconds:12.4f} ms  {name}")
    return [whole, *parts.values()]
