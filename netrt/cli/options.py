"""Options that pair a name with something. A name may have any character in it."""

import re
from collections.abc import Iterable, Sequence

from netrt.errors import Error


def parse_states(options: Iterable[str], inputs: Sequence[str]) -> dict[str, str]:
    """From options `OUTPUT=INPUT`. Either name may have a "=" in it."""
    states = {}
    for option in options:
        name = max((x for x in inputs if option.endswith(f"={x}")), key=len, default=None)
        if name is None:
            listed = ", ".join(map(repr, inputs))
            raise Error(f"expected --state OUTPUT=INPUT with one of {listed}, got {option!r}")
        states[option.removesuffix(f"={name}")] = name
    return states


def parse_numbers(options: Iterable[str], form: str) -> dict[str, int]:
    pairs = (_parts(r"(.+)=(-?\d{1,18})", option, form) for option in options)
    return {name: int(number) for name, number in pairs}


def parse_axes(options: Iterable[str]) -> dict[str, dict[int, str]]:
    axes: dict[str, dict[int, str]] = {}
    for option in options:
        name, axis, size = _parts(r"(.+):(-?\d{1,9})=(.+)", option, "--dynamic INPUT:AXIS=SIZE")
        axes.setdefault(name, {})[int(axis)] = size
    return axes


def _parts(pattern: str, option: str, form: str) -> Sequence[str]:
    if (match := re.fullmatch(pattern, option, re.DOTALL)) is None:
        raise Error(f"expected {form}, got {option!r}")
    return match.groups()
