"""Code for matrix products: a tile of the result stays in registers while a panel streams by."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from netrt.compiler.cpu.access import Chunk, KernelWriter, Units
from netrt.compiler.cpu.assembly import BYTE, Type, Value, Variable
from netrt.compiler.cpu.tiling import tile_rows
from netrt.compiler.schedule.kernels import Routine
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Dim, surely_at_least, terms_of

# Work is cut into blocks whose operands stay in the core's caches while they are reused.
_TILES_PER_BLOCK = 8
_LONGEST_RUN = 128  # of K
_BLOCK_DEPTH = 64  # the same, where the left operand is copied
_PANELS_PER_COPY = 8
_LINE = 64


def emit_pack(writer: KernelWriter, kernel: Routine) -> Units:
    (source,), packed, width = kernel.reads, kernel.result, kernel.panel_width
    *batch, depth, columns = source.shape
    lanes = writer.target.lanes(source.dtype)
    units = [*((dim, 1) for dim in batch), (columns, width)]
    with writer.function.count(writer.begin, writer.end) as unit:
        *index, panel = _unravel(writer, unit, units)
        start = writer.position(packed, index) + panel * writer.dim(depth * width)
        chunks = _panel_chunks(writer, panel, width, lanes, columns)
        with writer.function.count(0, writer.dim(depth)) as k:
            for number, chunk in enumerate(chunks):
                position = writer.position(source, [*index, k, chunk.start])
                vector = writer.load(source.buffer, position, source.strides[-1], chunk)
                writer.store_one(packed.buffer, start + k * width + number * lanes, vector)
    return units


def emit_matmul(writer: KernelWriter, kernel: Routine) -> Units:
    return _Product(writer, kernel).emit()


class _Block(NamedTuple):
    """Some rows and some of K, of one matrix of the batch."""

    batch: list[Value]
    first_row: Value
    first_k: Value
    last_k: Value


class _Product:
    def __init__(self, writer: KernelWriter, kernel: Routine) -> None:
        self._writer, self._result, self._width = writer, kernel.result, kernel.panel_width
        self._left, self._packed, *self._addends = kernel.reads
        *self._batch, self._rows, self._depth = self._left.shape
        self._columns = self._result.shape[-1]
        self._itemsize = self._result.dtype.itemsize
        self._lanes = writer.target.lanes(self._result.dtype)
        self._height = tile_rows(writer.target, self._width // self._lanes, self._rows)
        self._block_rows = self._height * _TILES_PER_BLOCK
        self._many_rows = not surely_at_least(self._block_rows, self._rows)
        # A transposed left operand is read across its cache lines, so its blocks are copied first.
        transposed = self._left.strides[-2] == 1 and not surely_at_least(_BLOCK_DEPTH, self._depth)
        self._copy = None
        if transposed and self._many_rows:
            self._copy = writer.local(_BLOCK_DEPTH * self._block_rows, self._left.dtype)
        self._block_depth = _BLOCK_DEPTH if self._copy else _LONGEST_RUN
        one_tile = self._rows == self._height
        self._deep = not one_tile and not surely_at_least(self._block_depth, self._depth)
        # One tile waits for its weights. Going to and fro, a step starts with the cached ones.
        self._turn = kernel.turn if one_tile else None

    def emit(self) -> Units:
        writer, function, width = self._writer, self._writer.function, self._width
        # Units are small where a few rows must be shared out, and large where a copy must pay.
        panels = _PANELS_PER_COPY if self._copy else 1
        units = [(dim, 1) for dim in self._batch]
        units += [(self._rows, self._block_rows), (self._columns, width * panels)]
        with function.count(writer.begin, writer.end) as unit:
            if self._turn:
                unit = (writer.dim(self._turn) > 0).select(
                    writer.begin + writer.end - 1 - unit, unit
                )
            *index, row_block, panel_block = _unravel(writer, unit, units)
            first_panel = panel_block * panels
            last_panel = (first_panel + panels).at_most(_ceiling(writer, self._columns, width))
            for block in self._blocks(index, row_block * self._block_rows):
                if self._copy:
                    self._copy_left(block, self._copy)
                with function.count(first_panel, last_panel) as panel:
                    for row, height in self._tiles(block):
                        self._prefetch_epilogue(block, row, height, panel)
                        self._finish(block, row, panel, self._multiply(block, row, height, panel))
        return units

    def _blocks(self, index: list[Value], first_row: Value) -> Iterator[_Block]:
        depth = self._writer.dim(self._depth)
        if not self._deep:
            yield _Block(index, first_row, depth.like(0), depth)
            return
        with self._writer.function.count(0, depth, self._block_depth) as k:
            yield _Block(index, first_row, k, (k + self._block_depth).at_most(depth))

    def _tiles(self, block: _Block) -> Iterator[tuple[Value, int]]:
        """The first row and the height of each tile of a block."""
        function, height = self._writer.function, self._height
        if isinstance(self._rows, int) and not self._many_rows:
            # Some tiles are one row lower, rather than the last one much lower.
            tall = height * (self._rows - math.ceil(self._rows / height) * (height - 1))
            for start, stop, each in (0, tall, height), (tall, self._rows, height - 1):
                if start < stop:
                    with function.count(start, stop, each) as row:
                        yield row, each
            return
        end = (block.first_row + self._block_rows).at_most(self._writer.dim(self._rows))
        rest = (end - block.first_row) % height
        with function.count(block.first_row, end - rest, height) as row:
            yield row, height
        terms = dict(terms_of(self._rows))
        constant, spacing = terms.pop((), 0), math.gcd(height, *terms.values())
        for possible in range(constant % spacing or spacing, height, spacing):
            with function.when(rest.equals(possible)):
                yield end - rest, possible

    def _copy_left(self, block: _Block, copy: Buffer) -> None:
        writer, left = self._writer, self._left
        rows = (writer.dim(self._rows) - block.first_row).at_most(self._block_rows)
        offsets = range(0, self._block_rows, self._lanes)
        masks = [writer.first_lanes(rows - offset, self._lanes) for offset in offsets]
        with writer.function.count(block.first_k, block.last_k) as k:
            source = writer.position(left, [*block.batch, block.first_row, k])
            target = (k - block.first_k) * self._block_rows
            for offset, mask in zip(offsets, masks, strict=True):
                chunk = Chunk(source, self._lanes, mask)
                vector = writer.load(left.buffer, source + offset, 1, chunk)
                writer.store(copy, target + offset, 1, chunk, vector)

    def _multiply(
        self, block: _Block, row: Value, height: int, panel: Value
    ) -> list[list[Variable]]:
        writer, function, lanes = self._writer, self._writer.function, self._lanes
        vector, offsets = Type(self._result.dtype, lanes), range(0, self._width, lanes)
        sums = [[Variable(function.constant(vector, 0)) for _ in offsets] for _ in range(height)]
        start = writer.position(self._packed, block.batch)
        start = start + panel * writer.dim(self._depth * self._width)
        left, index = self._left, [*block.batch, row]
        if self._copy:
            left, index = View(self._copy, 0, (), (1, self._block_rows)), [row - block.first_row]
        upcoming = self._upcoming(block, (row - block.first_row + height - 1) / self._height, start)
        with function.count(block.first_k, block.last_k) as k:
            for pointer, stride in upcoming:
                writer.prefetch(pointer.advanced(k * stride, BYTE))
            pointer = writer.pointer(self._packed.buffer, start + k * self._width)
            weights = [pointer.advanced(offset, vector).load(vector) for offset in offsets]
            corner = writer.position(left, [*index, k - block.first_k if self._copy else k])
            for i, row_sums in enumerate(sums):
                position = corner + writer.dim(left.strides[-2] * i)
                factor = writer.load_one(left.buffer, position).splat(lanes)
                for weight, total in zip(weights, row_sums, strict=True):
                    total.set(factor.multiply_add(weight, total.get()))
        return sums

    def _upcoming(
        self, block: _Block, tile: Value, start: Value
    ) -> list[tuple[Value, Value | int]]:
        """What is needed next from beyond the core's caches, as lines at `pointer + k * stride`.

        The tiles of a panel fetch a share each, while they compute.
        """
        writer, itemsize = self._writer, self._itemsize
        upcoming: list[tuple[Value, Value | int]] = []
        if self._copy:
            index = [*block.batch, block.first_row, writer.dim(self._block_depth)]
            pointer = writer.pointer(self._left.buffer, writer.position(self._left, index))
            line = tile % math.ceil(self._block_rows * itemsize / _LINE)
            stride = writer.dim(self._left.strides[-1] * itemsize)
            upcoming.append((pointer.advanced(line * _LINE, BYTE), stride))
        tiles = (
            math.ceil(self._rows / self._height)
            if isinstance(self._rows, int)
            else _TILES_PER_BLOCK
        )
        cached = surely_at_least(writer.target.cache_bytes // 2, self._packed.shape[-1] * itemsize)
        if tiles > 1 and not cached:
            lines = max(1, self._width * itemsize // _LINE)
            each = math.ceil(lines / tiles)
            skipped = (tile % math.ceil(lines / each)) * (block.last_k - block.first_k) * each
            skipped = skipped + block.first_k * (lines - each)
            following = start + writer.dim(self._depth * self._width)
            pointer = writer.pointer(self._packed.buffer, following)
            upcoming += [
                (pointer.advanced((skipped + i) * _LINE, BYTE), each * _LINE) for i in range(each)
            ]
        return upcoming

    def _prefetch_epilogue(self, block: _Block, row: Value, height: int, panel: Value) -> None:
        """Start fetching the memory that a tile touches when it is finished."""
        writer = self._writer
        views = [*self._addends, self._result] if height > 1 else []
        views = [view for view in views if view.strides[-1] == 1 and view.strides[-2] != 0]
        with writer.function.when(block.first_k.equals(0)):
            for view in views:
                corner = writer.position(view, [*block.batch, row, panel * self._width])
                for i in range(height):
                    for offset in range(0, self._width, _LINE // self._itemsize):
                        position = corner + writer.dim(view.strides[-2] * i + offset)
                        writer.prefetch(writer.pointer(view.buffer, position))

    def _finish(self, block: _Block, row: Value, panel: Value, sums: list[list[Variable]]) -> None:
        """Add the addends, or what the earlier blocks of K gave, and store the tile."""
        writer, function = self._writer, self._writer.function
        chunks = _panel_chunks(writer, panel, self._width, self._lanes, self._columns)

        def cells(view: View) -> Iterator[tuple[Variable, Value, Chunk]]:
            corner = writer.position(view, [*block.batch, row, chunks[0].start])
            for i, row_sums in enumerate(sums):
                for j, total in enumerate(row_sums):
                    offset = view.strides[-2] * i + view.strides[-1] * j * self._lanes
                    yield total, corner + writer.dim(offset), chunks[j]

        def add(views: list[View]) -> None:
            for view in views:
                for total, position, chunk in cells(view):
                    total.set(
                        total.get() + writer.load(view.buffer, position, view.strides[-1], chunk)
                    )

        if self._deep:
            with function.when(block.first_k.equals(0)):
                add(self._addends)
            with function.when(block.first_k > 0):
                add([self._result])
        else:
            add(self._addends)
        for total, position, chunk in cells(self._result):
            writer.store(self._result.buffer, position, 1, chunk, total.get())


def _panel_chunks(
    writer: KernelWriter, panel: Value, width: int, lanes: int, columns: Dim
) -> list[Chunk]:
    """The vectors across a panel, masked if the last panel may reach past the columns."""
    ragged = any(factor % width for _, factor in terms_of(columns))
    starts = [panel * width + offset for offset in range(0, width, lanes)]
    return [
        Chunk(
            start,
            lanes,
            writer.first_lanes(writer.dim(columns) - start, lanes) if ragged else None,
        )
        for start in starts
    ]


def _ceiling(writer: KernelWriter, dim: Dim, size: int) -> Value:
    return writer.dim(dim + size - 1) / size


def _unravel(writer: KernelWriter, unit: Value, units: Units) -> list[Value]:
    index: list[Value] = []
    for dim, size in reversed(units):
        count = _ceiling(writer, dim, size)
        unit, index = unit / count, [unit % count, *index]
    return index
