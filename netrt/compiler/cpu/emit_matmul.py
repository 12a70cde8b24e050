"""Code for matrix products: a tile of the result stays in registers while a panel streams by."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from netrt.compiler.cpu.access import Chunk, KernelWriter, Units
from netrt.compiler.cpu.arithmetic import cast, from_bfloat16, sums_of_pairs
from netrt.compiler.cpu.assembly import BYTE, I32, Type, Value, Variable
from netrt.compiler.cpu.tiling import tile_rows
from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.kernels import Routine
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Dim, product, surely_at_least, terms_of

# Work is cut into blocks whose operands stay in the core's caches while they are reused.
_TILES_PER_BLOCK = 8
_LONGEST_RUN = 128  # of K
_BLOCK_DEPTH = 64  # the same, where the left operand is copied
_PANELS_PER_COPY = 8
_LINE = 64

_Axes: TypeAlias = list[tuple[Dim, Dim]]  # the dim and the stride of each


def emit_pack(writer: KernelWriter, kernel: Routine) -> Units:
    assert isinstance(kernel.op, Pack)
    (source,), packed, width, group = kernel.reads, kernel.result, kernel.op.width, kernel.op.group
    *batch, depth, columns = source.shape
    lanes = writer.target.lanes(source.dtype)
    units = [*((dim, 1) for dim in batch), (columns, width)]
    with writer.function.count(writer.begin, writer.end) as unit:
        *index, panel = _unravel(writer, unit, units)
        start = writer.position(packed, index) + panel * writer.dim(depth * width)
        chunks = _panel_chunks(writer, panel, width, lanes, columns)
        with writer.function.count(0, writer.dim(depth), group) as k:
            for number, chunk in enumerate(chunks):
                rows = [writer.position(source, [*index, k + i, chunk.start]) for i in range(group)]
                vector, *others = (
                    writer.load(source.buffer, row, source.strides[-1], chunk) for row in rows
                )
                vector = vector.interleaved(*others) if others else vector
                writer.store_one(packed.buffer, start + k * width + number * lanes * group, vector)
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
        *self._batch, self._rows, self._columns = self._result.shape
        assert isinstance(kernel.op, Gemm)
        axes = [*zip(self._left.shape, self._left.strides, strict=True)][len(self._batch) :]
        self._row_axes = _merged(axes[: kernel.op.row_axes])
        self._depth_axes = _merged(axes[kernel.op.row_axes :])
        self._depth = product(dim for dim, _ in self._depth_axes)
        self._group = 1 if self._result.dtype.kind == "f" else 2  # integers go in pairs
        self._itemsize = self._packed.dtype.itemsize
        self._lanes = writer.target.lanes(self._result.dtype)
        self._height = tile_rows(writer.target, self._width // self._lanes, self._rows)
        self._block_rows = self._height * _TILES_PER_BLOCK
        self._many_rows = not surely_at_least(self._block_rows, self._rows)
        # A transposed left operand is read across its cache lines, so its blocks are copied first.
        is_plain = len(self._row_axes + self._depth_axes) == len(axes) == 2 and self._group == 1
        transposed = self._left.strides[-2] == 1 and not surely_at_least(_BLOCK_DEPTH, self._depth)
        self._copy = None
        if is_plain and transposed and self._many_rows and not writer.target.small_stack:
            self._copy = writer.local(_BLOCK_DEPTH * self._block_rows, self._left.dtype)
        self._block_depth = (
            _BLOCK_DEPTH if self._copy else _LONGEST_RUN * 4 // min(self._itemsize, 4)
        )
        self._run = 0  # over several axes, K goes in runs of so many evenly spaced elements
        if self._depth_axes[1:]:
            self._run = _longest_run(self._depth_axes[-1][0], self._block_depth, self._group)
            self._block_depth = self._run * max(round(self._block_depth / self._run), 1)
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
        rows = [self._row_start(block, row + i) for i in range(height)]
        upcoming = self._upcoming(block, (row - block.first_row + height - 1) / self._height, start)
        stored = Type(self._packed.dtype, lanes * self._group)
        for k, offset in self._terms(block):
            for pointer, stride in upcoming:
                writer.prefetch(pointer.advanced(k * stride, BYTE))
            pointer = writer.pointer(self._packed.buffer, start + k * self._width)
            weights = [
                self._widened(pointer.advanced(j * self._group, stored).load(stored))
                for j in offsets
            ]
            for row_start, row_sums in zip(rows, sums, strict=True):
                factor = self._factor(row_start.advanced(offset, Type(self._left.dtype)))
                for weight, total in zip(weights, row_sums, strict=True):
                    total.set(self._multiply_add(factor, weight, total.get()))
        return sums

    def _widened(self, weights: Value) -> Value:
        is_bfloat16 = weights.type.dtype == "u2" and self._group == 1
        return from_bfloat16(weights) if is_bfloat16 else cast(weights, self._left.dtype)

    def _row_start(self, block: _Block, row: Value) -> Value:
        writer = self._writer
        if self._copy:
            return writer.pointer(self._copy, row - block.first_row)
        position = writer.position(self._left, block.batch) + _offset(writer, row, self._row_axes)
        return writer.pointer(self._left.buffer, position)

    def _terms(self, block: _Block) -> Iterator[tuple[Value, Value]]:
        """Writes the loops over K. It gives k, and where that is in a row of the left operand."""
        writer, count = self._writer, self._writer.function.count
        stride = writer.dim(self._depth_axes[-1][1])
        if not self._run:
            with count(block.first_k, block.last_k, self._group) as k:
                yield k, (k - block.first_k) * self._block_rows if self._copy else k * stride
            return
        with count(block.first_k, block.last_k, self._run) as first:
            start = _offset(writer, first, self._depth_axes)
            with count(0, self._run, self._group) as k:
                yield first + k, start + k * stride

    def _factor(self, pointer: Value) -> Value:
        """An element of the left operand, or a pair of them, in every lane."""
        type_, stride = Type(self._left.dtype), self._depth_axes[-1][1]
        if self._group == 1:
            return pointer.load(type_).splat(self._lanes)
        if stride == 1:
            pair = pointer.load(Type(type_.dtype, 2))
        else:
            second = pointer.advanced(self._writer.dim(stride), type_)
            pair = pointer.load(type_).splat(1).interleaved(second.load(type_).splat(1))
        return pair.bitcast(I32).splat(self._lanes).bitcast(Type(type_.dtype, 2 * self._lanes))

    def _multiply_add(self, factor: Value, weight: Value, total: Value) -> Value:
        if self._group == 1:
            return factor.multiply_add(weight, total)
        return total + sums_of_pairs(factor, weight, self._writer.target)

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
            lines = max(1, self._width * itemsize * self._group // _LINE)
            each = math.ceil(lines / tiles)
            skipped = (tile % math.ceil(lines / each)) * (block.last_k - block.first_k) * each
            skipped = (skipped + block.first_k * (lines - each)) / self._group
            following = start + writer.dim(self._depth * self._width)
            pointer = writer.pointer(self._packed.buffer, following)
            upcoming += [
                (pointer.advanced((skipped + i) * _LINE, BYTE), each * _LINE // self._group)
                for i in range(each)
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
                    for offset in range(0, self._width, _LINE // view.dtype.itemsize):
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


def _merged(axes: _Axes) -> _Axes:
    """With neighbours joined that run evenly through memory."""
    merged: _Axes = []
    for dim, stride in axes:
        if merged and merged[-1][1] == dim * stride:
            dim = dim * merged.pop()[0]
        merged.append((dim, stride))
    return merged


def _longest_run(count: Dim, about: int, group: int) -> int:
    """The count itself, or if that is much more than wanted, a large divisor of it."""
    assert isinstance(count, int)
    sizes = range(min(count, 3 * about // 2), about // 4, -1)
    return next((size for size in sizes if count % size == size % group == 0), count)


def _offset(writer: KernelWriter, index: Value, axes: _Axes) -> Value:
    """Where the element with this number is, counted over all the axes."""
    (_, outermost), *inner = axes
    offset = writer.dim(0)
    for dim, stride in reversed(inner):
        count = writer.dim(dim)
        offset = offset + index.binary("urem", count) * writer.dim(stride)
        index = index.binary("udiv", count)
    return offset + index * writer.dim(outermost)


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
