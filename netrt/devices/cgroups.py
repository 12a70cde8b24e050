"""The limits of this process's Linux control group and of those above it, in version 1 or 2."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for folder, version in _groups("memory"):
        with suppress(OSError, ValueError):  # no such file here, or the word "max"
            yield int((folder / ("memory.max", "memory.limit_in_bytes")[version == 1]).read_text())


def cpu_quotas() -> dict[tuple[int, int], float]:
    """In cores, by a key that is the same for all processes that share the quota."""
    quotas = {}
    for folder, version in _groups("cpu"):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if version == 1 else ["cpu.max"]
        with suppress(OSError, ValueError):
            words = [word for name in names for word in (folder / name).read_text().split()]
            quota, period = map(int, words)
            if quota > 0 and period > 0:  # version 1 has -1 for "max"
                status = folder.stat()
                quotas[status.st_dev, status.st_ino] = quota / period
    return quotas


def _groups(controller: str) -> Iterator[tuple[Path, int]]:
    """The folder of each group that the process is in and can see, with its version."""
    own = {}
    for line in _lines("proc/self/cgroup"):
        match = re.fullmatch(r"\d+:([^:]*):(.*)", line)
        if match and (not match[1] or controller in match[1].split(",")):
            own[1 if match[1] else 2] = PurePosixPath(match[2])
    for line in _lines("proc/self/mountinfo"):
        if not (match := re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) \S* (\S+)", line)):
            continue
        version = 2 if match[3] else 1
        if version not in own or (version == 1 and controller not in match[4].split(",")):
            continue
        # A container has its own group mounted as the topmost.
        top, mount = _unescaped(match[1]), _ROOT / _unescaped(match[2]).lstrip("/")
        is_below = own[version].is_relative_to(top) and ".." not in own[version].parts
        group = own[version].relative_to(top) if is_below else PurePosixPath()
        yield from ((mount / each, version) for each in (group, *group.parents))


def _lines(name: str) -> list[str]:
    try:
        return (_ROOT / name).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
