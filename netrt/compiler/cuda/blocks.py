"""Kernels as the stages of one launch, and what a block keeps on its multiprocessor."""

from collections.abc import Callable, Sequence

from netrt.compiler.cuda.launch import ROW, Launch, Resident
from netrt.compiler.cuda.spreading import without_ones
from netrt.compiler.cuda.target import THREADS, Target, pieces, typical
from netrt.compiler.cuda.tiling import QUAD, tiling
from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.kernels import Fused, Kernel, Routine, with_views
from netrt.compiler.schedule.rows import Rows, narrowed
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir import dims
from netrt.ir.dims import Dim, divide, symbol
from netrt.ir.regions import Scan

_MOST_INTERMEDIATE_BYTES = 24 << 10
_WEIGHT_REGISTERS = 128  # of each thread's 255
_ALIGNMENT = 16


def in_blocks(
    kernels: Sequence[Kernel], rows: Rows, outside: set[Buffer], loop: Scan | None, target: Target
) -> Launch | None:
    """A launch with a block for each row. None if what the blocks cannot share does not fit."""
    stages = [
        narrowed(kernel, cut, rows.dim, symbol(ROW), 1) if cut else kernel
        for kernel, cut in zip(kernels, rows.cuts, strict=True)
    ]
    launch = Launch(stages, rows.dim, loop)
    written = dict.fromkeys(view.buffer for stage in stages for view in stage.writes)
    moves: dict[Buffer, Callable[[View], View]] = {}
    # What has no rows is computed by every block, so it is the first to need a place of its own.
    for buffer in sorted((x for x in written if x not in outside), key=rows.strides.__contains__):
        if move := _into_shared_memory(buffer, rows, launch):
            moves[buffer] = move
        elif buffer not in rows.strides and rows.dim != 1:
            return None
    moved = (
        with_views(x, lambda v: moves[v.buffer](v) if v.buffer in moves else v) for x in stages
    )
    launch.stages = [without_ones(x) if isinstance(x, Fused) else x for x in moved]
    if loop:
        _keep_weights(launch, target)
    return launch


def _into_shared_memory(
    buffer: Buffer, rows: Rows, launch: Launch
) -> Callable[[View], View] | None:
    """Makes room for one row of a buffer. Returns what turns a narrowed view into one of that."""
    count, stride = (rows.dim, rows.strides[buffer]) if buffer in rows.strides else (1, 1)
    period = count * stride
    repeats = divide(buffer.size, period)
    size = None if repeats is None else repeats * stride
    if not isinstance(size, int):
        return None
    end = launch.shared_bytes + pieces(size * buffer.dtype.itemsize, _ALIGNMENT) * _ALIGNMENT
    if end > _MOST_INTERMEDIATE_BYTES:
        return None
    home = Buffer("shared", size, buffer.dtype, launch.shared_bytes)
    launch.shared_bytes = end

    def closed_up(distance: Dim) -> Dim:
        """Each whole period had all the rows in it, and now has one."""
        periods = divide(distance, period)
        return distance if periods is None else periods * stride

    def move(view: View) -> View:
        offset = dims.substitute(view.offset, {ROW: 0})
        within = dims.remainder(offset, period)
        strides = tuple(map(closed_up, view.strides))
        return View(home, within + closed_up(offset - within), view.shape, strides)

    return move


def _keep_weights(launch: Launch, target: Target) -> None:
    """Weights that a thread reads in every step are read once: into registers while they last."""
    registers = _WEIGHT_REGISTERS
    for number, stage in enumerate(launch.stages):
        if not (isinstance(stage, Routine) and isinstance(stage.op, Gemm) and stage.op.width):
            continue
        tiles = tiling(stage, 1)
        if tiles.width < typical(stage.result.shape[-1]):  # a thread has no columns of its own
            continue
        terms, size = tiles.terms(stage), QUAD * stage.result.dtype.itemsize
        # Taller tiles need the registers for their sums.
        near = min(terms, registers * 4 // size) if tiles.height <= 2 else 0
        far = min(terms - near, (target.shared_bytes - launch.shared_bytes) // (size * THREADS))
        if near or far:
            launch.resident[number] = Resident(near, far, launch.shared_bytes)
        registers -= near * size // 4
        launch.shared_bytes += far * size * THREADS
