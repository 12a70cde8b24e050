"""Install the last commit from a built wheel, and from a git URL, and run the command of each.

Each goes into a clean environment outside the checkout, and must reproduce an LSTM that was
recorded from the original Caffe2, interpreted and compiled. Without its extra, a feature must
name it. With --extras each extra is installed too, and the README's examples run.
It needs git, and a package index.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CASE = Path("tests", "fixtures", "recorded_lstm")

# Run by the new environment's Python, so that this script needs no NumPy of its own.
COMPARE = """
import sys
import netrt
import numpy as np

if not netrt.__file__.startswith(sys.prefix):
    sys.exit(f"netrt came from {netrt.__file__}")
expected, actual = np.load("lstm/expected.npz"), np.load(sys.argv[1])
for name in expected:
    np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5, strict=True, err_msg=name)
"""


COMPAT = "import netrt.compat; netrt.compat.install(); from caffe2.python import core, "
# A line of Python that needs each extra.
FEATURES = {
    "draw": f"{COMPAT}net_drawer; net_drawer.GetPydotGraph(core.Net('net'))",
    "lmdb": f"{COMPAT}workspace; "
    "workspace.RunOperatorOnce(core.CreateOperator('CreateDB', [], 'db', db='db', db_type='lmdb'))",
    "link": "import netrt, numpy; netrt.compile_library('lstm', 'out', dict(numpy.load("
    "'lstm/inputs.npz')), target='wasm32', shared=True)",
    "onnx": "import netrt; netrt.Predictor.load('rnn_v1.onnx')",
    "testing": "import netrt.testing.laws",
    "torch": "import netrt.torch",
}
OTHER_EXTRAS = ["cuda12", "mpi", "plot"]


def call(*command: str | Path, cwd: Path, **settings: str) -> None:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NETRT_"))}
    if subprocess.run(command, cwd=cwd, env=inherited | settings).returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")


def new_environment(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    return folder / "bin"


def check(programs: Path, requirement: str | Path, work: Path) -> None:
    call(programs / "pip", "install", "-q", requirement, cwd=work)
    call(programs / "netrt", "--version", cwd=work)
    for jit in ("never", "always"):
        output = programs.parent / f"{jit}.npz"
        arguments = ("run", "lstm", "--input", "lstm/inputs.npz", "--output", output)
        cache = str(programs.parent / "cache")
        call(programs / "netrt", *arguments, cwd=work, NETRT_JIT=jit, NETRT_CACHE_DIR=cache)
        call(programs / "python", "-c", COMPARE, output, cwd=work)
    print(f"{requirement}: the LSTM reproduces", flush=True)


def check_extras(programs: Path, requirement: str, work: Path, installs: bool) -> None:
    env = os.environ | {"NETRT_CACHE_DIR": str(programs.parent / "cache")}  # which knows no ONNX
    for extra, code in FEATURES.items():
        command = [programs / "python", "-I", "-c", code]
        said = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True).stderr
        if f"netrt[{extra}]" not in said.strip().rpartition("\n")[2]:
            sys.exit(f"without the extra {extra}, its feature said: {said}")
    if not installs:
        return
    extras = ",".join([*FEATURES, *OTHER_EXTRAS])
    call(programs / "pip", "install", "-q", f"netrt[{extras}] @ {requirement}", cwd=work)
    record = "import lmdb; (t := lmdb.open('db').begin(write=True)).put(b'a', b'b'); t.commit()"
    call(programs / "python", "-c", record, cwd=work)
    readme = (ROOT / "README.md").read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    for code in *FEATURES.values(), "import cupy, matplotlib, mpi4py.MPI", "\n".join(examples):
        (work / "example.py").write_text(code, "utf-8")
        call(programs / "python", "example.py", cwd=work)
    print(f"{requirement}: each extra works", flush=True)


def main(work: Path, extras: bool) -> None:
    call("git", "clone", "-q", ROOT, "source", cwd=work)
    shutil.copytree(work / "source" / CASE, work / "lstm")
    shutil.copy(work / "source" / CASE.parent / "rnn_v1.onnx", work)
    programs = new_environment(work / "from_wheel")
    call(programs / "pip", "wheel", "-q", "--no-deps", "-w", "dist", "./source", cwd=work)
    shutil.rmtree(work / "source")
    (wheel,) = (work / "dist").glob("*.whl")
    check(programs, wheel, work)
    check_extras(programs, wheel.as_uri(), work, extras)
    check(programs := new_environment(work / "from_git"), url := f"git+{ROOT.as_uri()}", work)
    check_extras(programs, url.replace("file://", "file://localhost"), work, extras)  # or pip balks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", action="store_true", help="it installs PyTorch twice")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve(), parser.parse_args().extras)
