"""Code that picks rows by index. No index, however far out of range, strays from the table."""

from collections.abc import Iterator

from netrt.compiler.cpu.access import Chunk, KernelWriter, Units
from netrt.compiler.cpu.arithmetic import compute
from netrt.compiler.cpu.assembly import Type, Value
from netrt.compiler.schedule.kernels import Routine
from netrt.compiler.schedule.views import View
from netrt.ir.primitives import ScatterRows


def emit_take(writer: KernelWriter, kernel: Routine) -> Units:
    function, (table, indices) = writer.function, kernel.reads
    has_rows = writer.dim(table.shape[0]) > 0
    with function.count(writer.begin, writer.end) as i:
        row, exists = _row(writer, table, indices, i)
        with function.when(has_rows):
            for chunk in _chunks(writer, table):
                value = _load(writer, table, exists.select(row, 0), chunk)
                _store(writer, kernel.result, i, chunk, value)
        if not isinstance(table.shape[0], int) or not table.shape[0]:
            with function.when(~has_rows):
                for chunk in _chunks(writer, table):
                    zeros = function.constant(Type(table.dtype), 0).splat(chunk.lanes)
                    _store(writer, kernel.result, i, chunk, zeros)
    return [(indices.shape[0], 1)]


def emit_scatter_rows(writer: KernelWriter, kernel: Routine) -> Units:
    assert isinstance(kernel.op, ScatterRows)
    (table, indices, updates), step = kernel.reads, kernel.op.reduction.step
    # Indices may repeat, so one thread does all of them, in order.
    with writer.function.count(0, writer.dim(indices.shape[0])) as i:
        row, exists = _row(writer, table, indices, i)
        with writer.function.when(exists):
            for chunk in _chunks(writer, table):
                terms = _load(writer, table, row, chunk), _load(writer, updates, i, chunk)
                _store(writer, table, row, chunk, compute(step, table.dtype, *terms))
    return []


def _row(writer: KernelWriter, table: View, indices: View, i: Value) -> tuple[Value, Value]:
    """Index number i, and whether the table has such a row."""
    row = writer.load_one(indices.buffer, writer.position(indices, [i]))
    return row, (row >= 0) & (row < writer.dim(table.shape[0]))


def _chunks(writer: KernelWriter, table: View) -> Iterator[Chunk]:
    width = table.shape[1]
    lanes = 1 if width == 1 else writer.target.lanes(table.dtype)
    return writer.chunks(writer.dim(0), writer.dim(width), width, lanes)


def _load(writer: KernelWriter, view: View, row: Value, chunk: Chunk) -> Value:
    return writer.load(
        view.buffer, writer.position(view, [row, chunk.start]), view.strides[1], chunk
    )


def _store(writer: KernelWriter, view: View, row: Value, chunk: Chunk, value: Value) -> None:
    writer.store(
        view.buffer, writer.position(view, [row, chunk.start]), view.strides[1], chunk, value
    )
