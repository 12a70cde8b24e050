"""Seeing where the time of a run goes, and why something was not compiled."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

__all__ = ["Profile", "profile"]

Kind: TypeAlias = Literal["operator", "region", "kernel", "compile"]

_HEADINGS: dict[Kind, str] = {
    "compile": "Compiling",
    "region": "Compiled regions",
    "kernel": "Their kernels",
    "operator": "Interpreted operators (a loop's time includes that of its steps)",
}


class Event(NamedTuple):
    kind: Kind
    name: str
    start: float  # on the clock of `time.perf_counter`
    seconds: float


class Profile:
    """What ran inside a `profile()` block. Printed, it is a table.

    Attributes:
        events: one for each call of an operator, a compiled region and the compiler. A kernel has
            one for each call of its region, with the time of all steps.
        reasons: for each loop or operator that was interpreted in a net with loops, why.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.reasons: dict[str, str] = {}

    def __str__(self) -> str:
        lines = []
        for kind, heading in _HEADINGS.items():
            events = [event for event in self.events if event.kind == kind]
            calls = Counter(event.name for event in events)
            seconds = dict.fromkeys(calls, 0.0)
            for event in events:
                seconds[event.name] += event.seconds
            if events:
                lines += ["", f"{'ms':>10} {'calls':>7}  {heading}"]
            for name in sorted(seconds, key=lambda name: -seconds[name]):
                lines.append(f"{1e3 * seconds[name]:10.3f} {calls[name]:7}  {name}")
        if self.reasons:
            lines += ["", "Not compiled:", *(f"  {x}: {why}" for x, why in self.reasons.items())]
        return "\n".join(lines[1:])

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in Chrome's trace format, which Perfetto opens."""
        origin = min((event.start for event in self.events), default=0)
        events = [
            {"name": name, "cat": kind, "ph": "X", "pid": 1, "tid": 1}
            | {"ts": 1e6 * (start - origin), "dur": 1e6 * seconds}
            for kind, name, start, seconds in sorted(
                self.events, key=lambda x: (x.start, -x.seconds)
            )
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))


ACTIVE: ContextVar[Profile | None] = ContextVar("profile", default=None)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the runs that this thread makes inside a `with` block."""
    token = ACTIVE.set(recording := Profile())
    try:
        yield recording
    finally:
        ACTIVE.reset(token)


def record(kind: Kind, name: str, start: float) -> None:
    """Note something that began at `start` and ends now, if anyone is looking."""
    if recording := ACTIVE.get():
        recording.events.append(Event(kind, name, start, time.perf_counter() - start))
