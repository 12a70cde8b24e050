"""The end of compiling: CUDA source, and the commands that the host follows to run it.

Every function is `(frame, ahead)`. The frame is device memory, with the address of each block of
the memory plan, the value of each symbol and the steps that each loop has done. So a launch that
was captured in a graph is right in any later call, for any arrays and any number of steps.
`ahead` is the number of a step among those of its graph.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from netrt.compiler.schedule.layout import Layout, Located, from_bytes
from netrt.ir.dims import Dim


class EntryPoint(NamedTuple):
    name: str
    grid: tuple[int, int]
    shared_bytes: int


class Launches(NamedTuple):
    functions: list[int]
    kind: Literal["launches"] = "launches"


class LibraryProduct(NamedTuple):
    operands: list[Located]  # the factors, and the result
    kind: Literal["product"] = "product"


class Steps(NamedTuple):
    steps: Dim
    body: list["Command"]
    advance: int  # the function that adds `ahead` to the steps done, and ends at 0
    kind: Literal["steps"] = "steps"


class Turns(NamedTuple):
    """A while. The host waits for each step, and reads the predicate."""

    predicate: Located
    max_steps: Dim | None
    body: list["Command"]
    advance: int  # the function that adds `ahead` to the steps done or, for 0, resets them
    kind: Literal["turns"] = "turns"


class Choice(NamedTuple):
    predicate: Located
    if_true: list["Command"]
    if_false: list["Command"]
    kind: Literal["choice"] = "choice"


Command: TypeAlias = Launches | LibraryProduct | Steps | Turns | Choice


class CudaCode(NamedTuple):
    source: str
    functions: list[EntryPoint]
    repacks: list[list[int]]  # the functions that pack each weight
    commands: list[Command]
    blocks: list[int]  # those whose addresses are in the frame
    counters: int  # the frame's last words
    failed: Located | None  # None if it has no checks
    layout: Layout

    @classmethod
    def from_bytes(cls, data: bytes) -> "CudaCode":
        code = cls(*from_bytes(data))
        return code._replace(
            functions=[EntryPoint(name, (x, y), size) for name, (x, y), size in code.functions],
            commands=_commands(code.commands),
            layout=Layout(*code.layout),
        )


def _commands(stored: list[Any]) -> list[Command]:
    def command(fields: Any) -> Command:
        match fields:
            case [steps, body, advance, "steps"]:
                return Steps(steps, _commands(body), advance)
            case [predicate, max_steps, body, advance, "turns"]:
                return Turns(predicate, max_steps, _commands(body), advance)
            case [predicate, if_true, if_false, "choice"]:
                return Choice(predicate, _commands(if_true), _commands(if_false))
        return Launches(*fields) if fields[-1] == "launches" else LibraryProduct(*fields)

    return [*map(command, stored)]
