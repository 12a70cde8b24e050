"""Code that picks rows by index. No index, however far out of range, strays from the table."""

from netrt.compiler.cuda.arithmetic import compute, literal
from netrt.compiler.cuda.target import THREADS, WARP
from netrt.compiler.cuda.writer import Writer, index_type
from netrt.compiler.schedule.kernels import Routine
from netrt.ir.dims import product
from netrt.ir.primitives import ScatterRows


def emit_take(writer: Writer, kernel: Routine) -> None:
    table, indices = kernel.reads
    size = product(kernel.result.shape)
    index = index_type(size)
    with writer.tiles([writer.pieces(size, THREADS)], index):
        writer.line(f"const {index} at = tile * {THREADS} + thread;")
        i, j = writer.unflatten("at", [*map(writer.dim, kernel.result.shape)], index)
        with writer.block(f"if (at < {writer.dim(size)})"):
            rows = writer.dim(table.shape[0])
            writer.line(f"const Word wanted = {writer.load(indices, [i])};")
            writer.line(f"const Word picked = wanted >= 0 && wanted < {rows} ? wanted : 0;")
            value = f"{rows} > 0 ? {writer.load(table, ['picked', j])} : {literal(0, table.dtype)}"
            writer.store(kernel.result, [i, j], value)


def emit_scatter_rows(writer: Writer, kernel: Routine) -> None:
    """Indices may repeat, so each row of the table has one warp, which goes in their order."""
    assert isinstance(kernel.op, ScatterRows)
    step = kernel.op.reduction.step
    table, indices, updates = kernel.reads
    (count, width), dtype = map(writer.dim, updates.shape), table.dtype
    (block, blocks), warps = writer.team, THREADS // WARP
    writer.line(f"const unsigned warp = {block} * {warps} + thread / WARP, lane = thread % WARP;")
    with writer.block(f"for (Word first = 0; first < {count}; first += WARP)"):
        index = writer.load(indices, ["(first + lane)"])
        writer.line(f"const Word seen = first + lane < {count} ? {index} : -1;")
        writer.line(f"const bool exists = seen >= 0 && seen < {writer.dim(table.shape[0])};")
        writer.line(f"const bool own = exists && unsigned(seen) % ({blocks} * {warps}) == warp;")
        writer.line("const unsigned found = __ballot_sync(WHOLE_WARP, own);")
        with writer.block("for (unsigned left = found; left; left &= left - 1)"):
            writer.line("const Word i = first + __ffs(left) - 1;")
            writer.line(f"const Word picked = {writer.load(indices, ['i'])};")
            with writer.block(f"for (Word j = lane; j < {width}; j += WARP)"):
                terms = writer.load(table, ["picked", "j"]), writer.load(updates, ["i", "j"])
                writer.store(table, ["picked", "j"], compute(step, dtype, dtype, *terms))
