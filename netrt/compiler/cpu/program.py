"""The end of compiling: machine code, and how to call it."""

from typing import NamedTuple

from netrt.compiler.schedule.layout import Layout, from_bytes

ENTRY = "run"


class Program(NamedTuple):
    code: bytes
    kernels: list[str]  # a description of each
    layout: Layout

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        code, kernels, layout = from_bytes(data)
        return cls(code, kernels, Layout(*layout))
