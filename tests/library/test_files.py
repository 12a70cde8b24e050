"""What a library imports and leaves alone, its header, and what is refused."""

import ctypes
import platform
import re
import shutil
import struct
import sys

import numpy as np
import pytest

from netrt import Error, Predictor, compile_library
from netrt.compiler.cpu.target import host
from netrt.deploy.library.header import STACK_BYTES
from netrt.deploy.library.targets import SYSTEMS
from tests.deploy.streaming.sequence_models import MODELS, WEIGHTS, graph_of
from tests.library.harness import ZIG, Library, output_of, run_program
from tests.onnx.built import detector, detector_feeds, model_proto, noise, write

STATES = {"next": "state"}
FUNCTIONS = {f"m_{x}" for x in ("run", "reset", "memory_size", "error", "is_supported")}
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)


def compiled(folder, **options):
    options = {"name": "m", "states": STATES} | options
    return compile_library(detector(folder), folder / "out", detector_feeds(), **options)


def member(archive):
    """The last, which is the object file."""
    data, start = archive.read_bytes(), 8
    while (end := start + 60 + int(data[start + 48 : start + 58])) + 1 < len(data):
        start = end + end % 2
    name = re.match(rb"#1/(\d+)", data[start : start + 16])
    return data[start + 60 + (int(name[1]) if name else 0) : end]


@on_x86_linux
@pytest.mark.parametrize("target", [x for x in SYSTEMS if x.endswith(("linux", "android"))])
def test_elf_has_only_its_functions_and_no_mutable_data(tmp_path, target):
    _, archive = compiled(tmp_path, target=target)
    listing = output_of("readelf", "--wide", "--header", "--sections", "--symbols", archive)
    assert ("AArch64" if "aarch64" in target else "X86-64") in listing
    symbols = re.findall(r"GLOBAL +DEFAULT +(\w+) (\w+)", listing)
    assert {name for section, name in symbols if section != "UND"} == FUNCTIONS
    assert {name for section, name in symbols if section == "UND"} <= {"memcpy"}
    assert ".rodata" in listing and not re.search(r" \.(data|bss|t[db])", listing)


@on_x86_linux
def test_coff_imports_nothing_else(tmp_path):
    _, archive = compiled(tmp_path, target="x86_64-windows")
    symbols = re.findall(r" ([A-Z]) (\w+)", output_of("nm", archive))
    assert {name for _, name in symbols} - {"memcpy"} == FUNCTIONS


def test_mach_o_has_only_its_functions(tmp_path):
    code = member(compiled(tmp_path, target="aarch64-macos")[1])
    magic, processor, _, kind, commands = struct.unpack_from("<5I", code)
    assert (magic, processor, kind) == (0xFEEDFACF, 0x0100000C, 1)
    at = 32
    for _ in range(commands):
        command, size, table, count, strings = struct.unpack_from("<5I", code, at)
        if command == 2:
            entries = struct.iter_unpack("<IB11x", code[table : table + 16 * count])
            names = {code[strings + n :].split(b"\0")[0] for n, flags in entries if flags & 1}
        at += size
    assert {name.decode()[1:] for name in names} - {"memcpy"} == FUNCTIONS


@on_x86_linux
def test_it_keeps_to_its_stack_and_restores_the_floating_point_mode(tmp_path):
    text = "(float[200, 300] x) => (y) { t = Transpose(x) m = MatMul(t, x) y = Softmax(m) }"
    compile_library(write(tmp_path, text), tmp_path, {"x": noise(200, 300)}, name="m")
    (tmp_path / "stack.c").write_text("""
        #include <stdio.h>
        #include <string.h>
        #include <ucontext.h>
        #include <xmmintrin.h>
        #include "m.h"
        __attribute__((aligned(64))) char memory[M_MEMORY_SIZE], stack[1 << 20];
        float x[M_IN_X_SIZE], y[M_OUT_Y_SIZE];
        unsigned before, after;
        void run(void) { before = _mm_getcsr(), m_run(memory, x, y), after = _mm_getcsr(); }
        int main(void) {
            ucontext_t outer, inner;
            static size_t unused;
            getcontext(&inner), m_reset(memory), run(), memset(stack, 90, sizeof stack);
            inner.uc_stack.ss_sp = stack, inner.uc_stack.ss_size = sizeof stack;
            inner.uc_link = &outer, makecontext(&inner, run, 0), swapcontext(&outer, &inner);
            while (stack[unused] == 90) unused++;
            return printf("%zu %d", sizeof stack - unused, before == after) < 0;
        }""")
    used, is_restored = map(int, run_program(tmp_path, "host", "stack.c", "libm.a").split())
    assert 0 < used <= STACK_BYTES and is_restored


@on_x86_linux
@pytest.mark.parametrize("cpu", ["sse4", "avx", "avx2", "avx512", "avx512vnni"])
def test_a_shared_library_tells_whether_the_processor_will_do(tmp_path, cpu):
    library = ctypes.CDLL(compiled(tmp_path, cpu=cpu, shared=True)[2])
    assert library.m_is_supported() == all(map(host().has, host().levels[cpu][1].split()))


@on_x86_linux
@pytest.mark.skipif(not shutil.which("qemu-x86_64-static"), reason="needs qemu")
@pytest.mark.parametrize(("model", "answers"), [("core2duo", "000"), ("Nehalem", "100")])
def test_an_older_processor_is_told(tmp_path, model, answers):
    names = ["sse4", "avx", "avx512"]
    for cpu in names:
        compiled(tmp_path, cpu=cpu, name=cpu)
    includes = "".join(f'#include "{cpu}.h"\n' for cpu in names)
    calls = "".join(f"putchar(48 + {cpu}_is_supported());" for cpu in names)
    (tmp_path / "out/ask.c").write_text(f"#include <stdio.h>\n{includes}int main() {{ {calls} }}")
    run_program(tmp_path / "out", "host", "ask.c", *(f"lib{cpu}.a" for cpu in names))
    assert output_of("qemu-x86_64-static", "-cpu", model, tmp_path / "out/program.exe") == answers


def test_shared_libraries_for_other_targets(tmp_path, target):
    others = {"aarch64-linux": ["aarch64-linux", "aarch64-macos"]}
    for each in others.get(target, [target]):
        header, archive, shared = compiled(tmp_path, target=each, shared=True)
        assert all(name.encode() in shared.read_bytes() for name in FUNCTIONS)
        if each == "aarch64-macos":  # nothing here can run it, but a linker reads its index
            (tmp_path / "use.c").write_text(f'#include "{header}"\nint main() {{ m_reset(0); }}')
            output_of(*ZIG, f"--target={each}", "use.c", archive, "-o", "use", cwd=tmp_path)


def test_names_stay_text(tmp_path):
    names = ["*/ int evil; /*", 'a"b\\', "??/\n#error", "é", "É", "int", "memory", "x" * 300]
    listed = ", ".join(f"x{i}" for i in range(len(names)))
    typed = ", ".join(f"float[1] x{i}" for i in range(len(names)))
    model = model_proto(f"({typed}) => (y) {{ y = Sum({listed}) }}")
    for number, name in enumerate(names):
        model.graph.input[number].name = model.graph.node[0].input[number] = name
    (path := tmp_path / "9 lives!.onnx").write_bytes(model.SerializeToString())
    header, archive, _ = compile_library(path, tmp_path, dict.fromkeys(names, noise(1)), demo=True)
    assert header.name == "model_9_lives.h" and header.read_text().isascii()
    macros = re.findall(r"#define (\w+_IN\w*_NAME)", header.read_text())
    prints = "".join(f'printf("%s|", {macro});' for macro in macros)
    source = f'#include <stdio.h>\n#include "{header.name}"\nint main(void) {{ {prints} }}'
    (tmp_path / "names.c").write_text(source)
    assert run_program(tmp_path, "host", "-pedantic", "names.c").split("|")[:-1] == names
    assert "right" in run_program(tmp_path, "host", "-pedantic", "main.c", archive)
    output_of("c++", "-Wall", "-Werror", "-xc++", "main.c", "-xnone", archive, cwd=tmp_path)


def test_equal_models_give_equal_bytes(tmp_path):
    first = [path.read_bytes() for path in compiled(tmp_path, target="wasm32", demo=True)]
    Predictor.load(detector(tmp_path)).run(detector_feeds(2))
    (other := tmp_path / "other").mkdir()
    np.savez(other / "in.npz", **detector_feeds())
    options = ["--name=m", "--state=next=state", "--input=in.npz", "--target=wasm32", "--demo"]
    output_of(sys.executable, "-m", "netrt", "compile", detector(other), ".", *options, cwd=other)
    assert [(other / name).read_bytes() for name in ("m.h", "libm.a", "main.c")] == first


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    compiled(tmp_path, demo=True), compiled(tmp_path, demo=True)
    (tmp_path / "out/main.c").write_text("mine")
    with pytest.raises(Error, match=r"will not replace .*main\.c"):
        compiled(tmp_path, demo=True)
    assert (tmp_path / "out/main.c").read_text() == "mine"


def test_a_flag_that_only_selects_stays_an_input(tmp_path):
    path = write(
        tmp_path,
        """(float[2] x, int64 flag) => (y) { on = Cast<to = 9>(flag) y = If(on) <
            then_branch = a () => (a) { a = Neg(x) }, else_branch = b () => (b) { b = Abs(x) }>
        }""",
    )
    x = np.ones(2, "f")
    library = Library(path, tmp_path, "host", {"x": x, "flag": 1})
    library.call([x, 1], [x]), library.call([x, 0], [x])
    assert [y[0] for (y,) in library.results()] == [-1, 1]


DYNAMIC = {"dynamic_axes": {"x": {2: "steps"}}, "bounds": {"steps": 8}}


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("y = NonZero(x)", {}, "cannot be compiled in one piece"),
        ("d = Cast<to = 11>(x) y = Sin(d)", {}, "sin in float64 would need the C library"),
        ("y = Concat<axis = 2>(x, x)", {"states": {"y": "x"}}, "the state 'x' changes from"),
        ("y = Tanh(x)", {"states": {"y": "x"}, **DYNAMIC}, "the state 'x' cannot have a dynamic"),
        ("y = Tanh(x)", {"name": "a-b"}, "as a C identifier"),
        ("y = Tanh(x)", {"target": "wasm"}, "got 'wasm'.*wasm32"),
        ("y = Tanh(x)", {"target": "aarch64-linux", "cpu": "avx2"}, "one of neon, got 'avx2'"),
        ("y = Tanh(x)", {"target": "aarch64-android", "shared": True}, "link the static one"),
        ("y = Tanh(x)", DYNAMIC | {"bounds": {}}, "a bound for each of the dynamic axes"),
        ("y = Tanh(x)", DYNAMIC | {"bounds": {"steps": 2}}, "a bound for 'steps' from 3"),
        ("y = Tanh(x)", DYNAMIC | {"bounds": {"steps": 1 << 27}}, "over 2 GB|memory limit"),
        ("y = Softmax(x)", {"time_axes": {"x": 2}}, "cannot stream"),
        (MODELS["strided"][0], {"time_axes": {"x": 2}}, "multiple of 2 steps, got 3"),
    ],
)
def test_refusals(tmp_path, body, options, message):
    path = write(tmp_path, graph_of(body), **WEIGHTS)
    with pytest.raises(Error, match=message):
        compile_library(path, tmp_path / "out", {"x": noise(2, 3, 3)}, **options)
    assert not (tmp_path / "out").exists()
