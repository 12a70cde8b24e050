"""One seed's case: run interpreted and compiled, and judged."""

import contextlib
import itertools
import random
import signal
import tempfile
import traceback
from pathlib import Path

import numpy as np

from netrt import Error
from tests.mutation.doors import draw_door
from tests.mutation.mutator import Mutator
from tests.mutation.subjects import draw_subject

# For each of netrt's loops whose length the input sets, the variable that counts its rounds.
_COUNTERS = {"_interpret": "iteration", "scan": "t", "loop": "t"}
_MANY_ROUNDS = 200  # no sound subject has so many
# Compiled code has limits that the interpreter has not.
_EXCUSES = ("memory limit", "is not compiled")


class Fault(Exception):
    pass


class LongLoop(BaseException):
    """The mutant is a program that runs for long or for ever, and netrt is duly running it."""


@contextlib.contextmanager
def leaving_long_loops():
    """A loop that has got far is at work. A hang is time spent within a round, or outside loops."""

    def look(_, frame):
        for each, _ in traceback.walk_stack(frame):
            counter = _COUNTERS.get(each.f_code.co_name)
            rounds = each.f_locals.get(counter) if counter else None
            if isinstance(rounds, int) and rounds > _MANY_ROUNDS:  # the tracer's t is no number
                raise LongLoop

    previous = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def try_seed(seed, folders, compiles, announce):
    """What came of it: "result", "error" or "long loop". It raises for a fault."""
    mutator = Mutator(random.Random(seed))
    subject = draw_subject(mutator.random, folders)
    with tempfile.TemporaryDirectory() as folder:
        run = draw_door(subject, mutator, Path(folder))
        announce(f"{subject.name}: {'; '.join(mutator.log)}")
        try:
            with leaving_long_loops():
                interpreted = _outcome(run, "never")
                if compiles:
                    compare(interpreted, _outcome(run, "all"), mutator.extreme)
        except LongLoop:
            return "long loop"
    return "error" if isinstance(interpreted, str) else "result"


def _outcome(run, jit):
    """The blobs, or the message of an error."""
    try:
        return run(jit)
    except Error as error:
        causes = itertools.accumulate(range(8), lambda x, _: x and x.__context__, initial=error)
        if any(isinstance(cause, MemoryError) for cause in causes):
            raise Fault(f"an allocation was tried unchecked: {error}") from error
        if "the compiler failed" in str(error):
            raise Fault(str(error)) from error
        return str(error)


def compare(interpreted, compiled, extreme):
    refusals = [x for x in (interpreted, compiled) if isinstance(x, str)]
    if len(refusals) == 1 and not any(excuse in refusals[0] for excuse in _EXCUSES):
        engine = "interpreted" if isinstance(interpreted, str) else "compiled"
        raise Fault(f"only {engine} it is refused: {refusals[0]}")
    if refusals:
        return
    if list(interpreted) != list(compiled):
        raise Fault(f"the blobs differ: {list(interpreted)}, compiled {list(compiled)}")
    for name, x in interpreted.items():
        y = compiled[name]
        if not isinstance(x, np.ndarray) and not isinstance(y, np.ndarray):
            continue
        kinds = [f"{np.asarray(z).dtype}{np.shape(z)}" for z in (x, y)]
        if kinds[0] != kinds[1]:
            raise Fault(f"the types differ: {name!r} is {kinds[0]}, compiled {kinds[1]}")
        if not extreme and x.size and not _roughly_equal(x, y):
            raise Fault(f"the values differ: {name!r} is {x}, compiled {y}")


def _roughly_equal(x, y):
    if x.dtype.kind != "f":
        return np.array_equal(x, y)
    with np.errstate(all="ignore"):
        scale = np.abs(x).max(initial=1, where=np.isfinite(x))
        pieces = zip(*(np.array_split(z.ravel(), 1 + z.size // 2**16) for z in (x, y)), strict=True)
        return all(np.allclose(a, b, 0, 0.01 * scale, equal_nan=True) for a, b in pieces)
