"""A program as one operator, so that whatever can run, store or inspect a net can take it."""

import functools
from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.formats.arguments import make_argument
from netrt.ir import storage
from netrt.ir.interpreter import interpret
from netrt.ir.program import Program
from netrt.operators.registry import MANY, operator
from netrt.proto import NetDef, OperatorDef

PROGRAM = "Program"

_parsed = functools.lru_cache(maxsize=16)(storage.from_bytes)  # a net is prepared many times


@dataclass
class Stored:
    program: bytes

    def __post_init__(self) -> None:
        self.parsed = _parsed(self.program)


@operator(PROGRAM, inputs=(0, MANY), outputs=(1, MANY), mixed_floats=True)
def run_program(xp: Arrays, *inputs: Array, stored: Stored) -> list[Array]:
    """Run a `program` of primitives, such as an exported PyTorch layer. It has no gradient."""
    return interpret(stored.parsed, xp, inputs)


def net_of(program: Program, name: str) -> NetDef:
    """Its blobs have the names of the program's inputs and outputs."""
    argument = make_argument("program", storage.to_bytes(program))
    op = OperatorDef(type=PROGRAM, input=program.inputs, output=program.outputs, arg=[argument])
    return NetDef(name=name, op=[op], external_input=op.input, external_output=op.output)


def program_in(net: NetDef) -> bytes | None:
    """That of a net which `net_of` has made."""
    if [(op.type, len(op.arg)) for op in net.op] != [(PROGRAM, 1)]:
        return None
    data = net.op[0].arg[0].s
    return data if net == net_of(_parsed(data), net.name) else None
