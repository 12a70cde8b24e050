"""Code for matrix products: a tile of the result stays in registers while a panel streams by."""

from collections.abc import Iterator

from netrt.compiler.cpu.access import Chunk, KernelWriter, Work
from netrt.compiler.cpu.assembly import Type, Value, Variable
from netrt.compiler.cpu.kernels import Primitive
from netrt.compiler.cpu.tiling import tile_rows
from netrt.compiler.cpu.views import View
from netrt.compiler.extents import Extent, Polynomial, product, surely_at_least, terms_of

__all__: list[str] = []

# With many rows, work is cut into blocks whose operands stay in the caches while they are reused.
_TILES_PER_BLOCK = 8
_PANELS_PER_BLOCK = 8
_PANEL_BLOCK_BYTES = 32 << 10


def emit_pack(writer: KernelWriter, kernel: Primitive) -> Work:
    (source,), packed, width = kernel.reads, kernel.result, kernel.panel_width
    *batch, depth, columns = source.shape
    lanes = writer.target.lanes(source.dtype)
    units = [*((extent, 1) for extent in batch), (columns, width)]
    with writer.function.count(writer.begin, writer.end) as unit:
        *index, panel = _unravel(writer, unit, units)
        start = writer.position(packed, index) + panel * writer.extent(depth * width)
        chunks = _panel_chunks(writer, panel, width, lanes, columns)
        with writer.function.count(0, writer.extent(depth)) as k:
            for number, chunk in enumerate(chunks):
                position = writer.position(source, [*index, k, chunk.start])
                vector = writer.load(source.buffer, position, source.strides[-1], chunk)
                writer.store_one(packed.buffer, start + k * width + number * lanes, vector)
    return Work(units, product(source.shape), 0.25 if source.strides[-1] == 1 else 1.5)


def emit_product(writer: KernelWriter, kernel: Primitive) -> Work:
    return _Product(writer, kernel).emit()


class _Product:
    def __init__(self, writer: KernelWriter, kernel: Primitive) -> None:
        self._writer, self._result, self._width = writer, kernel.result, kernel.panel_width
        self._left, self._packed, *self._addends = kernel.reads
        *self._batch, self._rows, self._depth = self._left.shape
        self._columns = self._result.shape[-1]
        self._lanes = writer.target.lanes(self._result.dtype)
        self._height = tile_rows(writer.target, self._width // self._lanes, self._rows)
        self._block_rows = self._height * _TILES_PER_BLOCK
        self._blocked = not surely_at_least(self._block_rows, self._rows)

    def emit(self) -> Work:
        writer, function, width = self._writer, self._writer.function, self._width
        panels = _PANELS_PER_BLOCK if self._blocked else 1
        units = [(extent, 1) for extent in self._batch]
        units += [(self._rows, self._block_rows), (self._columns, width * panels)]
        with function.count(writer.begin, writer.end) as unit:
            *index, row_block, panel_block = _unravel(writer, unit, units)
            first_panel = panel_block * panels
            last_panel = (first_panel + panels).at_most(_ceiling(writer, self._columns, width))
            for depths in self._depth_blocks():
                with function.count(first_panel, last_panel) as panel:
                    for row, height in self._tiles(row_block * self._block_rows):
                        self._tile(index, row, height, panel, depths)
        # Few rows do not hide the time that the panel takes to arrive.
        rows = self._rows if isinstance(self._rows, Polynomial) else max(self._rows, 4)
        elements = product([*self._batch, rows, self._depth, self._columns])
        return Work(units, elements, 0.5 / self._lanes)

    def _depth_blocks(self) -> Iterator[tuple[Value | None, Value]]:
        """Ranges of K. A start of None is the only range."""
        depth = self._writer.extent(self._depth)
        size = _PANEL_BLOCK_BYTES // (self._width * self._result.dtype.itemsize)
        if not self._blocked or surely_at_least(2 * size, self._depth):
            yield None, depth
        else:
            with self._writer.function.count(0, depth, size) as start:
                yield start, (start + size).at_most(depth)

    def _tiles(self, first: Value) -> Iterator[tuple[Value, int]]:
        """The first row and the height of each tile of a block."""
        function, height = self._writer.function, self._height
        stop = (first + self._block_rows).at_most(self._writer.extent(self._rows))
        rest = (stop - first) % height
        with function.count(first, stop - rest, height) as row:
            yield row, height
        if not isinstance(self._rows, Polynomial):
            if self._rows % height:
                with function.when(rest > 0):
                    yield stop - rest, self._rows % height
        elif any(factor % height for _, factor in self._rows.terms):
            for bit in reversed(range((height - 1).bit_length())):
                with function.when((rest & (1 << bit)) > 0):
                    yield stop - (rest & ((2 << bit) - 1)), 1 << bit

    def _tile(
        self,
        index: list[Value],
        row: Value,
        height: int,
        panel: Value,
        depths: tuple[Value | None, Value],
    ) -> None:
        writer, function, left = self._writer, self._writer.function, self._left
        vector = Type(self._result.dtype, self._lanes)
        vectors = self._width // self._lanes
        sums = [
            [Variable(function.constant(vector, 0)) for _ in range(vectors)] for _ in range(height)
        ]
        start = writer.position(self._packed, index) + panel * writer.extent(
            self._depth * self._width
        )
        with function.count(depths[0] or 0, depths[1]) as k:
            pointer = writer.pointer(self._packed.buffer, start + k * self._width)
            weights = [
                pointer.advanced(j * self._lanes, vector).load(vector) for j in range(vectors)
            ]
            corner = writer.position(left, [*index, row, k])
            for i, row_sums in enumerate(sums):
                position = corner + writer.extent(left.strides[-2] * i)
                factor = writer.load_one(left.buffer, position).splat(self._lanes)
                for weight, total in zip(weights, row_sums, strict=True):
                    total.set(factor.multiply_add(weight, total.get()))

        chunks = _panel_chunks(writer, panel, self._width, self._lanes, self._columns)

        def cells(view: View) -> Iterator[tuple[Variable, Value, Chunk]]:
            corner = writer.position(view, [*index, row, chunks[0].start])
            for i, row_sums in enumerate(sums):
                for j, total in enumerate(row_sums):
                    offset = view.strides[-2] * i + view.strides[-1] * j * self._lanes
                    yield total, corner + writer.extent(offset), chunks[j]

        def add(views: list[View]) -> None:
            for view in views:
                for total, position, chunk in cells(view):
                    total.set(
                        total.get() + writer.load(view.buffer, position, view.strides[-1], chunk)
                    )

        if depths[0] is None:
            add(self._addends)
        else:
            with function.when(depths[0].equals(0)):
                add(self._addends)
            with function.when(depths[0] > 0):
                add([self._result])
        for total, position, chunk in cells(self._result):
            writer.store(self._result.buffer, position, 1, chunk, total.get())


def _panel_chunks(
    writer: KernelWriter, panel: Value, width: int, lanes: int, columns: Extent
) -> list[Chunk]:
    """The vectors across a panel, masked if the last panel may reach past the columns."""
    ragged = any(factor % width for _, factor in terms_of(columns))
    starts = [panel * width + offset for offset in range(0, width, lanes)]
    return [
        Chunk(
            start,
            lanes,
            writer.first_lanes(writer.extent(columns) - start, lanes) if ragged else None,
        )
        for start in starts
    ]


def _ceiling(writer: KernelWriter, extent: Extent, size: int) -> Value:
    return writer.extent(extent + size - 1) / size


def _unravel(writer: KernelWriter, unit: Value, units: list[tuple[Extent, int]]) -> list[Value]:
    index: list[Value] = []
    for extent, size in reversed(units):
        count = _ceiling(writer, extent, size)
        unit, index = unit / count, [unit % count, *index]
    return index
