"""One launch of one CUDA function, and a guess at how long it takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from netrt.compiler.cuda.spreading import spread
from netrt.compiler.cuda.target import THREADS, WARP, Target, pieces, typical
from netrt.compiler.cuda.tiling import tiling
from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.kernels import Fused, Kernel, describe, describe_loop
from netrt.ir.dims import Dim, Polynomial, product
from netrt.ir.primitives import Elementwise, ScatterRows
from netrt.ir.regions import Scan

ROW = "row"  # the symbol for the batch row that a block is at
COMBINE_BYTES = 8 * THREADS  # at the start of every block's shared memory
_BLOCKS_PER_MULTIPROCESSOR = 4  # enough to hide the wait for memory

# Rough cycles, from published latencies. They only choose between ways that are all right.
_LAUNCH = 3000  # from the end of one kernel of a graph to the first loads of the next
_STAGE = 250  # a trip to the second-level cache, and a barrier
_PER_PASS, _PER_GLOBAL_VIEW, _PER_INSTRUCTION = 40, 20, 2  # for one element in each thread
_CACHE_SHARERS = 96  # so many multiprocessors use up the bandwidth of the second-level cache


class Resident(NamedTuple):
    """For how many of a thread's terms the weights stay in registers, and in shared memory."""

    registers: int = 0
    shared: int = 0
    offset: int = 0  # of the latter, in bytes


class Stripes(NamedTuple):
    """A block has `width` adjacent columns in each `period`: those at its number on the y axis."""

    width: int
    period: int


@dataclass
class Launch:
    """Without `rows`, all blocks share one stage. With them, a block does all stages for a row.

    Blocks take one piece of work after another, so any grid is right for any dims.
    """

    stages: list[Kernel]
    rows: Dim | None = None
    loop: Scan | None = None  # whose steps the blocks go through by themselves
    parts: int = 1  # of the stage's reductions: the grid's second axis
    stripes: Stripes | None = None  # or else these are
    shared_bytes: int = COMBINE_BYTES
    resident: dict[int, Resident] = field(default_factory=dict)  # by the number of a product

    @property
    def height(self) -> int:
        """The grid's second dim."""
        return self.stripes.period // self.stripes.width if self.stripes else self.parts

    def sharers(self, target: Target) -> int:
        """How many blocks can work on a stage together."""
        return target.multiprocessors if self.rows is None else 1

    def grid(self, target: Target) -> tuple[int, int]:
        most = _BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors
        if self.rows is not None:
            most = target.multiprocessors if self.resident else most
            most = pieces(most, self.height)
            return most if isinstance(self.rows, Polynomial) else min(self.rows, most), self.height
        stage, blocks = self.stages[0], target.multiprocessors
        if isinstance(stage, Fused):
            shares = spread(stage, blocks)
            work, tiles = shares.results, shares.tiles
        elif isinstance(stage.op, Gemm):
            work, tiles = product(stage.result.shape), tiling(stage, blocks).tiles(stage)
        else:  # a warp has each row of a scatter, and a thread each element of the rest
            shape = stage.result.shape
            work = shape[0] * WARP if isinstance(stage.op, ScatterRows) else product(shape)
            tiles = pieces(typical(work), THREADS)
        return most if isinstance(work, Polynomial) else min(tiles, most), self.parts

    def cycles(self, target: Target) -> float:
        """Of one step, if it holds a loop."""
        blocks = self.sharers(target)
        rows = 1 if self.rows is None else typical(self.rows) * self.height
        total = 0.0
        for number, stage in enumerate(self.stages):
            if isinstance(stage, Fused):
                total += _fused_cycles(stage, blocks * self.parts)
            elif isinstance(stage.op, Gemm):
                registers, shared, _ = self.resident.get(number, Resident())
                tiles = tiling(stage, blocks)
                cycles = tiles.cycles(stage, blocks, registers, shared)
                streams = registers + shared < tiles.terms(stage)
                busy = min(
                    tiles.tiles(stage) if self.rows is None else rows, target.multiprocessors
                )
                crowd = busy / _CACHE_SHARERS if streams else 1
                total += cycles * max(1, crowd)
            else:
                moved = stage.reads[-1] if isinstance(stage.op, ScatterRows) else stage.result
                total += _STAGE * (1 + pieces(typical(product(moved.shape)), blocks * THREADS))
        return total * pieces(rows, target.multiprocessors) + (0 if self.loop else _LAUNCH)

    def describe(self) -> list[str]:
        lines = [describe(stage) for stage in self.stages]
        for number, (registers, shared, _) in self.resident.items():
            lines[number] += f", {registers} terms in registers and {shared} in shared memory"
        if self.loop:
            lines = [describe_loop(self.loop), *(f"    {line}" for line in lines)]
        if self.rows is None:
            return [f"launch {lines[0]}" + f", in {self.parts} parts" * (self.parts > 1)]
        who = "one block" if self.rows == 1 else f"a block for each of {self.rows} rows"
        if self.stripes:
            who = f"{self.rows} by {self.height} blocks, for stripes of {self.stripes.width}"
        return [f"launch {who}", *(f"    {line}" for line in lines)]


def _fused_cycles(stage: Fused, blocks: int) -> float:
    ops = [each.op for each in stage.instructions]
    instructions = sum(2 * op.cycles if isinstance(op, Elementwise) else 1 for op in ops)
    far = {v for v in (*stage.reads, *stage.writes) if v.buffer.in_memory}
    far -= {view for view in far if view.buffer.kind == "shared"}
    each = _PER_PASS + _PER_GLOBAL_VIEW * len(far) + _PER_INSTRUCTION * instructions
    return _STAGE + each * pieces(typical(product(stage.shape)), blocks * THREADS)
