"""Time the streaming files of compare.py as C libraries, beside the Predictor's stream.

    python benchmarks/onnx_models/c_library.py [--files FOLDER] [--cpu ISA]

Both run on one thread, in turns, and the best of five counts. The first result is the whole run
of a program that makes one call. It needs `cc`.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import timeit
from pathlib import Path

from compare import HERE, inputs_of, model_file

import netrt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=Path, default=HERE)
    parser.add_argument("--cpu")
    options, os.environ["NETRT_NUM_THREADS"] = parser.parse_args(), "1"
    for name, model in json.loads((HERE / "models.json").read_text()).items():
        if model["group"] == "streaming":
            with tempfile.TemporaryDirectory() as folder:
                print(f"{name:16}", measure(model, options, Path(folder)), flush=True)


def measure(model: dict, options: argparse.Namespace, folder: Path) -> str:
    path, states = model_file(model["source"], options.files), model["states"]
    feeds = {name: x for name, x in inputs_of(model, 0).items() if name not in states.values()}
    settings = {"name": "m", "states": states, "cpu": options.cpu, "demo": True}
    header, archive, source = netrt.compile_library(path, folder, feeds, **settings)
    once = source.read_text().replace("        if (code) return", "return code; if (code) return")
    (folder / "once.c").write_text(once)
    for program in "main", "once":
        subprocess.run(
            ["cc", "-O2", f"{program}.c", archive, "-o", program], cwd=folder, check=True
        )
    stream, in_c, in_python = netrt.Predictor.load(path).stream(states=states), [], []
    for _ in range(5):
        in_c.append(float(subprocess.check_output(folder / "main").split()[-2]))
        in_python.append(timeit.timeit(lambda: stream.run(feeds), number=1000) * 1000)
    first = min(timeit.repeat(lambda: subprocess.check_call(folder / "once"), number=1))
    weights = int(re.search(r"holds\D+([\d,]+)", header.read_text())[1].replace(",", ""))
    code = archive.stat().st_size - weights
    return (
        f"C {min(in_c):5.1f} us, Python {min(in_python):5.1f} us; "
        f"first result {1e3 * first:.1f} ms; {weights / 1e3:,.0f} + {code / 1e3:.0f} kB"
    )


if __name__ == "__main__":
    main()
