"""Code for netrt's own matrix product, and for packing its weights. `tiling` has the scheme."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from netrt.compiler.cuda.arithmetic import register_type
from netrt.compiler.cuda.launch import Resident
from netrt.compiler.cuda.spreading import PART
from netrt.compiler.cuda.target import THREADS, pieces, typical
from netrt.compiler.cuda.tiling import PANEL, QUAD, tiling
from netrt.compiler.cuda.writer import Writer, index_type
from netrt.compiler.schedule.kernels import Routine
from netrt.ir.dims import Dim, divide, product, symbol


def emit_pack(writer: Writer, kernel: Routine) -> None:
    (matrix,), panels = kernel.reads, kernel.result
    size = product(panels.shape)
    index = index_type(size)
    with writer.tiles([writer.pieces(size, THREADS)], index):
        writer.line(f"const {index} at = tile * {THREADS} + thread;")
        panel, k, within = at = writer.unflatten("at", [*map(writer.dim, panels.shape)], index)
        writer.line(f"const {index} column = {panel} * {PANEL} + {within};")
        with writer.block(f"if (at < {size})"):
            element = writer.load(matrix, [k, "column"])
            writer.store(panels, at, f"column < {matrix.shape[1]} ? {element} : 0")


class _Terms(NamedTuple):
    """A range of a thread's terms, whose weights are in one kind of memory."""

    start: int
    stop: str
    weights: str
    unroll: int


class Product:
    """Threads beyond an edge of the result repeat the edge's work, and store nothing."""

    def __init__(self, writer: Writer, kernel: Routine, number: int) -> None:
        self._writer, self._kernel = writer, kernel
        self._tiling = tiling(kernel, writer.sharers)
        self._resident = writer.launch.resident.get(number, Resident())
        self._near, self._far = f"near{number}", f"far{number}"  # registers, and shared memory
        *self._batch, self._rows, self._columns = kernel.result.shape
        self._depth = kernel.reads[0].shape[-1]
        self._type = register_type(kernel.result.dtype)
        self._index = index_type(product(kernel.result.shape))

    def emit_loading(self) -> None:
        """Before the loop. A thread reads back only its own weights, so it needs no barrier."""
        writer, (registers, shared, offset) = self._writer, self._resident
        quad = f"Quad<{self._type}>"
        if registers:
            writer.line(f"{quad} {self._near}[{registers}] = {{}};")
        if shared:
            start = f"reinterpret_cast<{quad}*>(shared + {offset}) + thread"
            writer.line(f"{quad}* const {self._far} = {start};")
        with writer.block():
            self._find_columns("0")
            for terms in self._resident_terms():
                with self._loop(terms):
                    writer.line(f"{terms.weights} = {self._weights([])};")

    def emit(self) -> None:
        writer, (height, lanes), index = self._writer, self._tiling, self._index
        a, _, *addends = self._kernel.reads
        counts = [*map(writer.dim, self._batch), writer.pieces(self._rows, height)]
        counts.append(writer.pieces(self._columns, self._tiling.width))
        sums = QUAD * height
        owned = max(1, sums // lanes)  # the sums that a lane is left with
        with writer.tiles(counts, index):
            *batch, down, across = writer.unflatten("tile", counts, index)
            writer.line(f"const {index} top = {down} * {height};")
            self._find_columns(across)
            writer.line(f"{self._type} sums[{sums}] = {{}};")
            at = [*batch, "i", self._of_the_whole("j")]
            for number, addend in enumerate(addends):  # so that the wait for them is over in time
                writer.line(f"{self._type} added{number}[{owned}] = {{}};")
                with self._own_results(owned):
                    writer.line(f"added{number}[own] = {writer.load(addend, at)};")
            for terms in (*self._resident_terms(), *self._streamed_terms(batch)):
                with self._loop(terms):
                    writer.line(f"const Quad<{self._type}> b = {terms.weights};")
                    for row in range(height):
                        i = self._clamped(f"top + {row}", self._rows, height)
                        left = writer.load(a, [*batch, i, "k"])
                        writer.line(f"multiply_add({left}, b, sums + {QUAD * row});")
            writer.line(f"deal_sums<{sums}, {lanes}>(sums);")
            with self._own_results(owned):
                added = "".join(f" + added{number}[own]" for number in range(len(addends)))
                writer.store(self._kernel.result, at, f"sums[own]{added}")

    def _of_the_whole(self, column: str) -> str:
        """Where one of a block's columns is in the whole product."""
        if not (stripes := self._writer.launch.stripes):
            return column
        width, period = stripes
        first = self._writer.dim(width * symbol(PART))
        return f"({column} / {width} * {period} + {column} % {width} + {first})"

    def _find_columns(self, across: str) -> None:
        lanes, width = self._tiling.lanes, self._tiling.width
        self._writer.line(f"const int lane = thread % {lanes};")
        left = f"{across} * {width} + thread / {lanes} * {QUAD}"
        self._writer.line(f"const {self._index} left = {left};")

    def _resident_terms(self) -> Iterator[_Terms]:
        registers, shared, _ = self._resident
        if registers:  # unrolled wholly, or the array would be in memory
            yield _Terms(0, str(registers), f"{self._near}[term]", registers)
        if shared:
            weights = f"{self._far}[(term - {registers}) * {THREADS}]"
            yield _Terms(registers, str(registers + shared), weights, self._tiling.unrolled)

    def _streamed_terms(self, batch: list[str]) -> Iterator[_Terms]:
        start = self._resident.registers + self._resident.shared
        stop = self._writer.pieces(self._depth, self._tiling.lanes)
        if stop != str(start):
            yield _Terms(start, stop, self._weights(batch), self._tiling.unrolled)

    @contextmanager
    def _loop(self, terms: _Terms) -> Iterator[None]:
        writer, lanes, index = self._writer, self._tiling.lanes, index_type(self._depth)
        header = f"for ({index} term = {terms.start}; term < {terms.stop}; ++term)"
        with writer.block(header, terms.unroll):
            writer.line(f"const {index} k = term * {lanes} + lane;")
            if divide(self._depth, lanes) is None:
                writer.line(f"if (k >= {writer.dim(self._depth)}) continue;")
            yield

    def _weights(self, batch: list[str]) -> str:
        writer, b, columns = self._writer, self._kernel.reads[1], self._columns
        width = self._tiling.width
        if not self._kernel.panel_width:
            js = [self._clamped(f"left + {j}", columns, width) for j in range(QUAD)]
            elements = ", ".join(writer.load(b, [*batch, "k", j]) for j in js)
            return f"Quad<{self._type}>{{{elements}}}"
        padded = pieces(typical(columns), QUAD) * QUAD
        j = self._of_the_whole(self._clamped("left", padded, width, QUAD))
        at = [f"({j} / {PANEL})", "k", f"({j} % {PANEL})"]
        position = writer.position(b, at)
        return f"load_quad(&{writer.pointer(b.buffer)}[{position}])"

    def _clamped(self, value: str, dim: Dim, tile: int, size: int = 1) -> str:
        """An index at which `size` elements are within the dim."""
        if divide(dim, tile) is not None:
            return f"({value})"
        return f"op::minimum<{self._index}>({value}, {self._writer.dim(dim - size)})"

    @contextmanager
    def _own_results(self, owned: int) -> Iterator[None]:
        """A loop over the elements `i, j` whose sums `deal_sums` leaves with this thread."""
        writer, (height, lanes) = self._writer, self._tiling
        sums = QUAD * height
        with writer.block(f"for (int own = 0; own < {owned}; ++own)", owned):
            writer.line(f"const int sum = lane * {sums} / {lanes} + own;")
            writer.line(f"const {self._index} i = top + sum / {QUAD}, j = left + sum % {QUAD};")
            tests = [f"i < {writer.dim(self._rows)}", f"j < {writer.dim(self._columns)}"]
            if lanes > sums:  # several lanes end with each sum
                tests.append(f"lane % {lanes // sums} == 0")
            with writer.block(f"if ({' && '.join(tests)})"):
                yield
