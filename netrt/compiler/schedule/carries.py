"""Where a loop's carried values are, before, during and after its steps."""

from typing import NamedTuple

from netrt.compiler.schedule.views import Buffer, View
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, symbol
from netrt.ir.regions import Region, Scan, While


class Carried(NamedTuple):
    first: View
    now: View
    following: View
    last: View
    history: View | None = None


def parity(loop: Region) -> str:
    """The symbol that is 0 in a loop's first step, and flips after each."""
    return f"{loop.name}_parity"


def in_history(scan: Scan, like: p.Typed) -> Carried:
    rows, t = _rows(scan.steps + 1, like), symbol(scan.name)
    order = (scan.steps, t + 1, t, 0) if scan.reverse else (0, t, t + 1, scan.steps)
    return Carried(*map(rows.row, order))._replace(history=rows)


def in_turns(loop: Scan | While, like: p.Typed) -> Carried:
    """In two rows that swap roles, so the memory does not grow with the steps."""
    rows, turn = _rows(2, like), symbol(parity(loop))
    return Carried(*map(rows.row, (0, turn, 1 - turn, turn)))


def as_predicate() -> Carried:
    """At one address, where the loop looks for it. A step that runs has found it true."""
    place = View.new((), p.BOOL)
    return Carried(place, View.whole(Buffer("scalar", 1, p.BOOL, True), ()), place, place)


def _rows(count: Dim, like: p.Typed) -> View:
    rows = View.new((count, *like.shape), like.dtype)
    if len(like.shape) > 1 and like.shape[0] != 1:
        rows.buffer.carried_rows = rows.shape[1], rows.strides[1]
    return rows
