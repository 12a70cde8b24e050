"""Code that picks rows by index. An index out of range touches no memory; a check reports it."""

from collections.abc import Iterator

from netrt.compiler.cpu.access import Chunk, KernelWriter, Units
from netrt.compiler.cpu.arithmetic import compute
from netrt.compiler.cpu.assembly import Value
from netrt.compiler.schedule.kernels import Routine
from netrt.compiler.schedule.views import View


def emit_take(writer: KernelWriter, kernel: Routine) -> Units:
    table, indices = kernel.reads
    for i, row, chunk in _rows(writer, table, indices, writer.begin, writer.end):
        _store(writer, kernel.result, i, chunk, _load(writer, table, row, chunk))
    return [(indices.shape[0], 1)]


def emit_scatter_add(writer: KernelWriter, kernel: Routine) -> Units:
    table, indices, updates = kernel.reads
    # Indices may repeat, so one thread does all of them, in order.
    for i, row, chunk in _rows(writer, table, indices, writer.dim(0), writer.dim(indices.shape[0])):
        terms = _load(writer, table, row, chunk), _load(writer, updates, i, chunk)
        _store(writer, table, row, chunk, compute("add", table.dtype, *terms))
    return []


def _rows(
    writer: KernelWriter, table: View, indices: View, start: Value, stop: Value
) -> Iterator[tuple[Value, Value, Chunk]]:
    """Loops over the indices and along their rows: gives each number, its index and a chunk."""
    count, width = table.shape
    lanes = 1 if width == 1 else writer.target.lanes(table.dtype)
    with writer.function.count(start, stop) as i:
        row = writer.load_one(indices.buffer, writer.position(indices, [i]))
        with writer.function.when((row >= 0) & (row < writer.dim(count))):
            for chunk in writer.chunks(writer.dim(0), writer.dim(width), width, lanes):
                yield i, row, chunk


def _load(writer: KernelWriter, view: View, row: Value, chunk: Chunk) -> Value:
    return writer.load(
        view.buffer, writer.position(view, [row, chunk.start]), view.strides[1], chunk
    )


def _store(writer: KernelWriter, view: View, row: Value, chunk: Chunk, value: Value) -> None:
    writer.store(
        view.buffer, writer.position(view, [row, chunk.start]), view.strides[1], chunk, value
    )
