"""Run netrt for other platforms on x86-64 Linux: ARM Linux under qemu, and Windows under wine.

    python tools/platforms.py test [arm | windows]              a sample of the tests
    python tools/platforms.py libraries                         C libraries, WebAssembly too
    python tools/platforms.py python arm -m pytest tests/cli    any command line of that Python

Each platform gets its own Python from conda-forge and its own wheels, in build/platforms/. That
needs micromamba. A missing emulator is installed with apt-get, which needs root.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "platforms"
PYTHON_VERSION = "3.12"
TESTS = ["ir", "compiler", "formats", "deploy", "runtime/test_threads.py"]  # in tests/
TEST_REQUIREMENTS = ["onnx", "onnxruntime", "scipy"]  # beyond the extra `testing`
TEST_SECONDS = 1200  # for one platform; only a hang comes near it


@dataclass(frozen=True)
class Platform:
    name: str
    programs: Sequence[str]  # of this machine, the emulator first
    debian_packages: Sequence[str]  # which bring them
    conda_platform: str
    conda_packages: Sequence[str]
    wheel_platforms: Sequence[str]
    requirements: Sequence[str]  # beyond those of netrt and its tests
    site_packages: str
    startup: str  # Python code that every process runs first
    files: Mapping[str, str]  # further text files in the platform's folder
    finish: str  # shell code that ends the set-up, in that folder
    launcher: str  # shell code that runs Python with "$@"; $prefix is the platform's folder
    sample: Sequence[str]  # options of pytest that thin the tests out

    @property
    def prefix(self) -> Path:
        return BUILD / self.name

    @property
    def python(self) -> Path:
        """A program of this machine that behaves as the platform's Python."""
        return self.prefix / "bin" / "emulated-python"


SYSROOT = "aarch64-conda-linux-gnu/sysroot"
NEOVERSE_N1 = """processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU part\t: 0xd0c

"""
ARM = Platform(
    name="arm",
    programs=["qemu-aarch64-static"],
    debian_packages=["qemu-user-static"],
    conda_platform="linux-aarch64",
    conda_packages=["sysroot_linux-aarch64=2.28"],
    wheel_platforms=[f"manylinux{glibc}_aarch64" for glibc in ("_2_28", "_2_27", "2014")],
    requirements=[],
    site_packages=f"lib/python{PYTHON_VERSION}/site-packages",
    startup="",
    # qemu would show the host's, from which LLVM learns nothing and on which ONNX Runtime crashes.
    files={f"{SYSROOT}/proc/cpuinfo": "".join(map(NEOVERSE_N1.format, range(os.cpu_count() or 1)))},
    finish="",
    # -0 makes this script `sys.executable`, so that child processes are emulated too.
    launcher=f"""
export PYTHONPYCACHEPREFIX="$prefix/bytecode"
exec qemu-aarch64-static -cpu neoverse-n1 -L "$prefix/{SYSROOT}" \\
    -0 "$0" "$prefix/bin/python{PYTHON_VERSION}" "$@"
""",
    sample=["--cases=1", "-m", "not slow_if_emulated"],
)
WINDOWS = Platform(
    name="windows",
    programs=["wine", "ld"],
    debian_packages=["wine", "wine64", "binutils"],
    conda_platform="win-64",
    conda_packages=[],
    wheel_platforms=["win_amd64"],
    requirements=["colorama"],  # which pip misses, as it reads markers for this machine
    site_packages="Lib/site-packages",
    # wine 8 has neither, and Python can do without.
    startup='import sys, _winapi; sys.modules["_wmi"] = None; vars(_winapi).pop("CopyFile2", None)',
    # Nor has it the library from which Rust, and so safetensors, takes random numbers.
    files={"random.def": "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"},
    finish="ld -m i386pep --shared --entry=0 -o bcryptprimitives.dll random.def",
    # Microsoft's own C runtime, and no dialog that waits for a click. Python needs pipes.
    launcher="""
export WINEPREFIX="$prefix/wine" WINEDEBUG=-all WINEPATH="Z:$prefix;Z:$prefix/Library/bin"
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml=;winedbg.exe=d'
export PYTHONPYCACHEPREFIX="Z:$prefix/bytecode"
trap 'wineserver --kill' INT TERM
(set -o pipefail; true | wine "$prefix/python.exe" "$@" 2>&1 | cat) &
wait $!
""",
    sample=["--cases=3"],
)
PLATFORMS = {platform.name: platform for platform in (ARM, WINDOWS)}


def call(*command: str | Path, cwd: Path = ROOT) -> None:
    if subprocess.run(command, cwd=cwd).returncode:
        sys.exit(f"failed: {shlex.join(map(str, command))}")


def install_programs(programs: Sequence[str], packages: Sequence[str]) -> None:
    missing = " and ".join(name for name in programs if not shutil.which(name))
    if not missing:
        return
    install = ["apt-get", "install", "-qqy", "--no-install-recommends", *packages]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"this needs {missing}. On Debian: sudo {' '.join(install)}")
    call("apt-get", "update", "-qq")
    call("env", "DEBIAN_FRONTEND=noninteractive", *install)


def set_up(platform: Platform) -> None:
    """Does nothing if the platform's folder was made from the same recipe."""
    install_programs(platform.programs, platform.debian_packages)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    testing = project["optional-dependencies"]["testing"]
    requirements = [*project["dependencies"], *testing, *TEST_REQUIREMENTS, *platform.requirements]
    prefix, site = platform.prefix, platform.prefix / platform.site_packages
    stamp, recipe = prefix / "recipe", repr((platform, requirements, ROOT))
    if stamp.exists() and stamp.read_text() == recipe:
        return
    if not shutil.which("micromamba"):
        sys.exit(f"micromamba is not on the PATH. It fetches Python for {platform.conda_platform}")

    print(f"setting up {prefix}", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    call(
        *("micromamba", "create", "--quiet", "--yes", "--prefix", prefix),
        *("--platform", platform.conda_platform, "--override-channels", "--channel", "conda-forge"),
        *(f"python={PYTHON_VERSION}", *platform.conda_packages),
    )
    call(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", site),
        *("--no-compile", "--only-binary=:all:", f"--python-version={PYTHON_VERSION}"),
        *(f"--platform={tag}" for tag in platform.wheel_platforms),
        *requirements,
    )
    files = {
        **{prefix / name: text for name, text in platform.files.items()},
        # An editable install, by a path that means the same on every platform.
        site / "netrt.pth": f"{os.path.relpath(ROOT, site)}\n{platform.startup}\n",
        site / "netrt.dist-info" / "METADATA": f"Name: netrt\nVersion: {project['version']}\n",
        platform.python: (
            f"#!/usr/bin/env bash\nprefix={shlex.quote(str(prefix))}\n"
            f"unset PYTHONDONTWRITEBYTECODE  # or each process compiles NumPy{platform.launcher}"
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    platform.python.chmod(0o755)
    call("sh", "-c", platform.finish, cwd=prefix)
    stamp.write_text(recipe)


def run_tests(platform: Platform) -> bool:
    paths = [f"tests/{name}" for name in TESTS if (ROOT / "tests" / name).exists()]
    pytest = ["-m", "pytest", "-q", "-p", "tests.emulated", "-p", "no:cacheprovider"]
    limit = ["timeout", "--foreground", "--verbose", str(TEST_SECONDS)]
    done = subprocess.run(
        [*limit, platform.python, *pytest, "--durations=5", *platform.sample, *paths],
        cwd=ROOT,
        env={"NETRT_TEST_EFFORT": "0.1", **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    print(f"{platform.name}, under {platform.programs[0]}:\n{done.stdout}", flush=True)
    return done.returncode == 0


def test_libraries() -> None:
    """They are made here, and called from C programs that zig builds."""
    for platform in PLATFORMS.values():
        install_programs(platform.programs, platform.debian_packages)
    install_programs(["node"], ["nodejs"])
    os.environ["NETRT_TEST_TARGETS"] = "aarch64-linux,x86_64-windows,wasm32"
    call(sys.executable, "-m", "pytest", "-q", "tests/library")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("test").add_argument("platform", choices=PLATFORMS, nargs="?")
    commands.add_parser("libraries")
    python = commands.add_parser("python")
    python.add_argument("platform", choices=PLATFORMS)
    python.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    if options.command == "libraries":
        test_libraries()
        return
    if options.command == "python":
        set_up(platform := PLATFORMS[options.platform])
        os.execv(platform.python, [platform.python, *options.arguments])
    platforms = [PLATFORMS[options.platform]] if options.platform else list(PLATFORMS.values())
    for platform in platforms:
        set_up(platform)
    with ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(run_tests, platforms))))


if __name__ == "__main__":
    main()
