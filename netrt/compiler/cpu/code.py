"""The end of compiling: machine code, and how to call it."""

from typing import Any, NamedTuple

from netrt.compiler.schedule.layout import Layout

# int32_t run(void *const *blocks, int64_t stale, Pool *pool, int64_t *clocks, int (*proceed)(void))
#
# `blocks` is as the memory plan says, and `stale` has a bit for each weight to pack again. `clocks`
# is null, or has a word for the whole call and one for each kernel. `proceed` is null, or is asked
# some fifty times a second whether to go on. The result is the program's status, or `STOPPED`.
ENTRY = "run"
STOPPED = -1


class MachineCode(NamedTuple):
    object_file: bytes
    kernels: list[str]  # a description of each
    layout: Layout

    @classmethod
    def of(cls, object_file: bytes, kernels: list[str], layout: list[Any]) -> "MachineCode":
        """From its fields, as `from_bytes` gives them."""
        return cls(object_file, kernels, Layout(*layout))
