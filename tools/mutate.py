"""Damage nets, ONNX graphs, files, snapshots and feeds at random, and report what goes wrong.

    python tools/mutate.py --cases 100000              the project's own small models
    python tools/mutate.py FOLDER...                   the stored cases below these folders
    python tools/mutate.py --first 1234 --cases 1      replay one seed, with the same folders

A case must give a result or a netrt.Error, the same interpreted and compiled, within its time and
its memory limit. Compiled code runs between guard pages. A stored case is a folder with inputs.npz
and a model; Caffe2's pair needs expected.npz too. The short run in tests/mutation has the same
code. It needs the extra `dev`, and a POSIX system.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.mutation.workers import SOUND, run_seeds


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument(
        "--compile-every", type=int, default=1, metavar="N", help="0 only interprets"
    )
    options = parser.parse_args()
    for folder in options.folders:
        if not any(folder.rglob("inputs.npz")):
            parser.error(f"there is no case below {folder}")

    seeds = range(options.first, options.first + options.cases)
    end, verdicts = time.monotonic() + 60 * options.minutes, Counter[str]()
    for report in run_seeds(seeds, options.folders, options.compile_every):
        verdicts[report.verdict] += 1
        if report.verdict not in SOUND or options.cases == 1:
            print(f"seed {report.seed}: {report.verdict}: {report.case!r}")
            print(report.details, flush=True)
        if time.monotonic() > end:
            break
    print(f"{verdicts.total()} cases:", ", ".join(f"{n} {x}" for x, n in verdicts.most_common()))
    return int(any(verdict not in SOUND for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
