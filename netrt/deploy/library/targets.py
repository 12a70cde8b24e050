"""The systems that a library can be made for."""

from typing import NamedTuple

from netrt.compiler.cpu.target import Target, host
from netrt.errors import Error, did_you_mean


class System(NamedTuple):
    triple: str
    baseline: str  # the instruction set that it gets by default
    zig: str | None  # its name in zig, if that can link for it
    shared: str  # the pattern of a shared library's name


SYSTEMS = {
    "x86_64-linux": System("x86_64-unknown-linux-gnu", "sse4", "x86_64-linux-gnu", "lib{}.so"),
    # With Microsoft's triple, an object would import `_fltused`. Either toolchain links this one.
    "x86_64-windows": System("x86_64-pc-windows-gnu", "sse4", "x86_64-windows-gnu", "{}.dll"),
    "x86_64-macos": System("x86_64-apple-macosx11.0", "sse4", "x86_64-macos", "lib{}.dylib"),
    "aarch64-linux": System("aarch64-unknown-linux-gnu", "neon", "aarch64-linux-gnu", "lib{}.so"),
    "aarch64-macos": System("arm64-apple-macosx11.0", "neon", "aarch64-macos", "lib{}.dylib"),
    "aarch64-android": System("aarch64-unknown-linux-android21", "neon", None, "lib{}.so"),
    "wasm32": System("wasm32-unknown-unknown", "simd128", "wasm32-freestanding", "{}.wasm"),
}


class Platform(NamedTuple):
    name: str
    isa: str
    target: Target

    @property
    def system(self) -> System:
        return SYSTEMS[self.name]


def host_name() -> str:
    own = host()
    system = {"apple": "macos", "windows": "windows", "linux": "linux"}
    found = next((name for word, name in system.items() if word in own.triple), own.triple)
    return f"{'x86_64' if own.is_x86 else 'aarch64' if own.is_arm else own.triple}-{found}"


def platform_for(name: str, isa: str | None) -> Platform:
    """The host gets the best of the named instruction sets that it has."""
    is_host, name = name == "host", host_name() if name == "host" else name
    if name not in SYSTEMS:
        raise Error(
            f"expected the target as host or one of {', '.join(SYSTEMS)}, "
            f"got {name!r}{did_you_mean(name, SYSTEMS)}"
        )
    target = Target(SYSTEMS[name].triple, "", "", small_stack=True)
    # SSE2 cannot round to an integer without the C library.
    levels = {key: level for key, level in target.levels.items() if key != "sse2"}
    if is_host:
        target = target._replace(cache_bytes=host().cache_bytes)
        had = [key for key, (_, needs) in levels.items() if all(map(host().has, needs.split()))]
        isa = isa or next(reversed(had), None)
    if (isa := isa or SYSTEMS[name].baseline) not in levels:
        raise Error(f"expected the cpu for {name} as one of {', '.join(levels)}, got {isa!r}")
    cpu, features = levels[isa]
    listed = ",".join(f"+{feature}" for feature in features.split())
    return Platform(name, isa, target._replace(cpu=cpu, features=listed))
