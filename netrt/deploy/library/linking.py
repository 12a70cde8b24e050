"""A shared library, or a WebAssembly module. Only this needs a toolchain."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from netrt.deploy.library.targets import Platform, host_name
from netrt.errors import Error


def linker_for(platform: Platform) -> list[str]:
    if platform.name == host_name() and (cc := shutil.which("cc")):
        return [cc]
    if platform.system.zig is None:
        raise Error(f"netrt cannot link a shared library for {platform.name}: link the static one")
    if importlib.util.find_spec("ziglang") is None:
        raise Error(
            f"linking for {platform.name} needs the package ziglang: pip install 'netrt[link]'"
        )
    return [sys.executable, "-m", "ziglang", "cc", "-s", f"--target={platform.system.zig}"]


def linked(code: bytes, symbols: Sequence[str], platform: Platform, file_name: str) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), ["-shared"]
        (folder / "model.o").write_bytes(code)
        if platform.target.is_wasm:
            exports = (f"-Wl,--export={symbol}" for symbol in symbols)
            options = ["-nostdlib", "-O2", "-Wl,--no-entry", "-Wl,-z,stack-size=65536", *exports]
        elif "windows" in platform.name:
            (folder / "exports.def").write_text("\n".join(["EXPORTS", *symbols, ""]))
            options.append("exports.def")
        elif "macos" in platform.name:
            options.append(f"-Wl,-install_name,@rpath/{file_name}")
        command = [*linker_for(platform), "model.o", *options, "-o", file_name]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            raise Error(f"the linker failed: {done.stderr.strip()}")
        return (folder / file_name).read_bytes()
