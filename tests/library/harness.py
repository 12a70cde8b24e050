"""Calling a library from a C program, for any target that can run here.

NETRT_TEST_TARGETS lists the targets. By default it is the host alone.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import netrt

HERE = Path(__file__).parent
TARGETS = os.environ.get("NETRT_TEST_TARGETS", "host").split(",")
ZIG = [sys.executable, "-m", "ziglang", "cc"]
# The compiler, and what runs the program.
TOOLS = {
    "host": (["cc"], []),
    "aarch64-linux": ([*ZIG, "--target=aarch64-linux-musl"], ["qemu-aarch64-static"]),
    "x86_64-windows": ([*ZIG, "--target=x86_64-windows-gnu"], ["wine"]),
    "wasm32": ([*ZIG, "--target=wasm32-wasi"], ["node", "--no-warnings", HERE / "wasi.mjs"]),
}
STRICT = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror"]
WINE = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d"}
WINE["WINEPREFIX"] = str(HERE.parents[1] / "build" / "platforms" / "wine-for-c")


def output_of(*command, cwd=None):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | WINE, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, (done.returncode, done.stdout[-2000:], done.stderr[-2000:])
    return done.stdout


def run_program(folder, target, *sources):
    compiler, runner = TOOLS[target]
    Path(WINE["WINEPREFIX"]).parent.mkdir(parents=True, exist_ok=True)
    output_of(*compiler, *STRICT, f"-I{HERE}", *sources, "-o", "program.exe", cwd=folder)
    return output_of(*runner, "./program.exe", cwd=folder)


class Library:
    """Lines of a C program. All that the library may touch borders on memory that it may not."""

    def __init__(self, model, folder, target, inputs, **options):
        self.folder, self.target, self._lines, self._shapes = folder / "out", target, [], []
        netrt.compile_library(model, self.folder, inputs, name="m", target=target, **options)
        self.header = (self.folder / "m.h").read_text()

    def number(self, name):
        return int(re.search(rf"#define M_{name} \(?(-?\d+)", self.header)[1])

    def do(self, statement):
        self._lines.append(statement)

    def call(self, inputs, outputs, *sizes):
        """The outputs tell only their types and shapes."""
        given = [np.asarray(x).tobytes() for x in inputs]
        arrays = [f'placed("{"".join(map(r"x{:02x}".format, x))}", {len(x)})' for x in given]
        arrays = [text.replace("x", "\\x") for text in arrays]
        arguments = ["memory", *arrays, *(f"y[{i}]" for i in range(len(outputs))), *map(str, sizes)]
        self._lines += [f"y[{i}] = guarded({y.nbytes});" for i, y in enumerate(outputs)]
        self._lines.append(f"code = m_run({', '.join(arguments)});")
        self._lines.append('printf("%d %s\\n", (int)code, m_error(code));')
        self._lines += [f"dump(y[{i}], {y.nbytes});" for i, y in enumerate(outputs)]
        self._shapes.append(outputs)

    def results(self):
        """For each call, its outputs or its error's text."""
        body = "\n".join(self._lines)
        (self.folder / "test.c").write_text(
            '#include "guarded.h"\n#include "m.h"\n'
            "int main(void) { int32_t code; void *y[16], *memory;\n"
            "if (!m_is_supported() || m_memory_size() != M_MEMORY_SIZE) return 3;\n"
            "for (at_end = 0; at_end < 2; at_end++) {\n"
            f"m_reset(memory = guarded(M_MEMORY_SIZE));\n{body}\n}} return 0; }}\n"
        )
        lines = run_program(self.folder, self.target, "test.c", "libm.a").splitlines()
        assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]
        rest, results = iter(lines), []
        for outputs in self._shapes:
            code, _, text = next(rest).partition(" ")
            data = [(bytes.fromhex(next(rest)), y) for y in outputs]
            arrays = [np.frombuffer(x, y.dtype).reshape(y.shape) for x, y in data]
            assert code == "0" or all({*x} <= {0xFF} for x, _ in data), "a failed call has written"
            results.append(arrays if code == "0" else text)
        return results
