"""Try netrt on a GPU within a budget of time: the most telling tests first, then the benchmarks.

It needs no network. The report is written again after each step, so an interrupted run leaves one.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SHOWN_LINES = 60


class Step(NamedTuple):
    title: str
    share: int  # of the time that is left, against the later steps'
    arguments: list[str]  # Python's
    needs: str = "netrt"


def steps(is_dry: bool) -> list[Step]:
    def tests(*names: str) -> list[str]:
        options = ["-q", "--tb=short", "--maxfail=10", *([] if is_dry else ["--hardware"])]
        return ["-m", "pytest", *options, *(f"tests/gpu/test_{name}.py" for name in names)]

    device = ["--device", "cpu" if is_dry else "cuda"]
    peers = [name for name in ("torch", "jax") if importlib.util.find_spec(name)]
    recurrent = ["benchmarks/recurrent/compare_gpu.py", "--runtimes", ",".join([*peers, "netrt"])]
    return [
        Step("Every primitive, on CuPy and as CUDA", 3, tests("cuda_primitives", "fake")),
        Step("The workloads' results", 3, tests("cuda_workloads")),
        Step("Graphs, streams and serving", 2, tests("cuda_runtime", "deploy")),
        Step("PyTorch's tensors", 1, tests("torch"), "torch"),
        Step("Custom cells", 3, [*recurrent, *device, "--only", "custom"]),
        Step("Stock cells", 2, [*recurrent, *device, "--only", "stock"]),
        Step("Published models", 3, ["benchmarks/torch_models/compare.py", *device], "torch"),
        Step("Kernels", 2, tests("cuda_kernels", "cuda_arithmetic", "cuda_random")),
        Step("Operators", 2, tests("blobs", "interpreter", "recorded", "laws")),
    ]


def run(step: Step, seconds: float) -> tuple[str, str]:
    """How it ended, and what it printed."""
    if not importlib.util.find_spec(step.needs):
        return "skipped", f"{step.needs} is not installed"
    # Unlike Python's own timeout, coreutils' also ends the processes that the step has started.
    limit = ["timeout", "--kill-after=2", f"{max(seconds - 2, 0.1):.1f}"]
    done = subprocess.run(
        [*limit, sys.executable, "-u", *step.arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    endings = {0: "passed", 124: "out of time", 137: "out of time", -9: "out of time"}
    return endings.get(done.returncode, "FAILED"), done.stdout


def machine() -> str:
    from netrt import Error
    from netrt.devices.device import Device

    try:
        cupy = Device(0).arrays.library
    except Error as error:
        sys.exit(str(error))
    runtime = cupy.cuda.runtime
    name = runtime.getDeviceProperties(0)["name"].decode()
    return f"{name}, CUDA {runtime.runtimeGetVersion()}, CuPy {cupy.__version__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "gpu-report.md")
    parser.add_argument("--dry-run", action="store_true", help="on the fake of CuPy, and the CPU")
    args = parser.parse_args()
    end, left = time.monotonic() + 60 * args.minutes, steps(args.dry_run)
    report, endings = f"# {'A dry run' if args.dry_run else machine()}\n", []
    args.output.parent.mkdir(parents=True, exist_ok=True)
    while left:
        start, shares, step = time.monotonic(), sum(x.share for x in left), left.pop(0)
        ending, output = run(step, (end - start) * step.share / shares)
        print(heading := f"{step.title}: {ending}, {time.monotonic() - start:.0f} s", flush=True)
        shown = "\n".join(output.splitlines()[None if ending == "FAILED" else -SHOWN_LINES :])
        report += f"\n## {heading}\n\n```\n{shown}\n```\n"
        args.output.write_text(report, encoding="utf-8")
        endings.append(ending)
    print(f"The report is {args.output}")
    sys.exit("FAILED" in endings or "passed" not in endings)


if __name__ == "__main__":
    main()
