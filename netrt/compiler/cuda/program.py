"""The end of compiling: CUDA source, and the commands that the host follows to run it.

Every function is `(frame, ahead)`. The frame is device memory, with the address of each block of
the memory plan, the value of each symbol and the steps that each loop has done. So a launch that
was captured in a graph is right in any later call, for any arrays and any number of steps.
`ahead` is the number of a step among those of its graph.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from netrt.compiler.schedule.layout import Layout, Located, from_bytes
from netrt.ir.dims import Dim


class Function(NamedTuple):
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


Command: TypeAlias = Launches | LibraryProduct | Steps


class Program(NamedTuple):
    source: str
    functions: list[Function]
    repacks: list[list[int]]  # the functions that pack each weight
    commands: list[Command]
    blocks: list[int]  # those whose addresses are in the frame
    counters: int  # the frame's last words
    failed: Located
    layout: Layout

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        program = cls(*from_bytes(data))
        return program._replace(
            functions=[Function(name, (x, y), size) for name, (x, y), size in program.functions],
            commands=list(map(_command, program.commands)),
            layout=Layout(*program.layout),
        )


def _command(fields: Any) -> Command:
    if fields[-1] == "steps":
        return Steps(fields[0], list(map(_command, fields[1])), fields[2])
    return Launches(*fields) if fields[-1] == "launches" else LibraryProduct(*fields)
