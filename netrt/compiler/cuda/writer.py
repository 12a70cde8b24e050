"""Writing the body of a CUDA function: lines, loops over tiles, and the elements of views."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from netrt.compiler.cuda import arithmetic
from netrt.compiler.cuda.launch import Launch
from netrt.compiler.cuda.target import pieces
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Atom, Dim, FloorDiv, Minimum, Polynomial, product, symbols_of

_INT64 = np.dtype(np.int64)
_FITS_AN_INT = 1 << 30  # with room for a loop's last stride
_MOST_UNROLLED_TILES = 4


def index_type(dim: Dim) -> str:
    """Arithmetic in 32 bits is quicker, where it surely suffices."""
    return "int" if isinstance(dim, int) and dim < _FITS_AN_INT else "Word"


def _expression(dim: Dim) -> str:
    def of(atom: Atom) -> str:
        match atom:
            case FloorDiv(dividend, divisor):
                return f"op::floordiv<Word>({_expression(dividend)}, {divisor})"
            case Minimum(left, right):
                return f"op::minimum<Word>({_expression(left)}, {_expression(right)})"
        return atom

    if isinstance(dim, int):
        return f"({dim})" if dim < 0 else str(dim)
    terms = [
        "*".join([str(factor)] * (factor != 1 or not atoms) + [*map(of, atoms)])
        for atoms, factor in reversed(dim.terms)
    ]
    return f"({'+'.join(terms).replace('+-', '-')})"


class Writer:
    """It notes the symbols and the buffers that the text names, for the function to define."""

    def __init__(self, launch: Launch, sharers: int) -> None:
        self.launch, self.sharers = launch, sharers
        self.lines: list[str] = []
        self.symbols: set[str] = set()
        self.pointers: dict[Buffer, str] = {}
        self.written = {view.buffer for stage in launch.stages for view in stage.writes}
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str = "", unroll: int | None = None) -> Iterator[None]:
        if unroll is not None:
            self.line(f"#pragma unroll {unroll}")
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def dim(self, dim: Dim) -> str:
        """Symbols are `Word`s."""
        self.symbols.update(symbols_of(dim))
        return _expression(dim)

    def pieces(self, dim: Dim, size: int) -> str:
        if isinstance(dim, int):
            return str(pieces(dim, size))
        return self.dim(dim) if size == 1 else f"({self.dim(dim + size - 1)} / {size})"

    @property
    def team(self) -> tuple[str, str]:
        """This block's number among those that share a stage, and their count."""
        return ("blockIdx.x", "gridDim.x") if self.launch.rows is None else ("0", "1")

    @contextmanager
    def tiles(self, counts: Sequence[str], index: str) -> Iterator[None]:
        """A loop over this block's values of `tile`. All of its threads go through it together."""
        count, (first, step) = " * ".join(counts), self.team
        count = count if index == "int" or len(counts) == 1 else f"Word(1) * {count}"
        few = self.launch.rows is not None and count.isdecimal()
        unroll = int(count) if few and 0 < int(count) <= _MOST_UNROLLED_TILES else 1
        with self.block(f"for ({index} tile = {first}; tile < {count}; tile += {step})", unroll):
            yield

    def unflatten(self, flat: str, counts: Sequence[str], index: str) -> list[str]:
        """Defines the index along each of several axes, of which the last varies fastest."""
        names = [f"{flat}{axis}" for axis in range(len(counts))]
        for axis, name in enumerate(names):
            value = " / ".join([flat, *reversed(counts[axis + 1 :])])
            self.line(f"const {index} {name} = {value}{f' % {counts[axis]}' if axis else ''};")
        return names

    def pointer(self, buffer: Buffer) -> str:
        return self.pointers.setdefault(buffer, f"{buffer.kind}{len(self.pointers)}")

    def position(self, view: View, index: Sequence[str]) -> str:
        """Where an element is in its buffer. An index along a symbolic axis must be a `Word`."""
        spans = [product(pair) for pair in zip(view.shape, view.strides, strict=True)]
        wide = sum(abs(span) for span in spans if isinstance(span, int)) >= _FITS_AN_INT
        terms = []
        for i, stride in zip(index, view.strides, strict=True):
            if stride != 0:
                i = f"Word({i})" if wide else i
                terms.append(i if stride == 1 else f"{i} * {self.dim(stride)}")
        if view.offset != 0 or not terms:
            far = isinstance(view.offset, int) and view.offset >= _FITS_AN_INT
            terms.append(f"{view.offset}LL" if far else self.dim(view.offset))
        return " + ".join(terms)

    def load(self, view: View, index: Sequence[str]) -> str:
        buffer, dtype = view.buffer, view.dtype
        if buffer.kind == "scalar":
            if isinstance(buffer.source, Polynomial):
                return arithmetic.cast(self.dim(buffer.source), _INT64, dtype)
            return arithmetic.literal(buffer.source, dtype)
        position = self.position(view, index)
        if buffer.kind == "iota":
            return arithmetic.cast(f"Word({position})", _INT64, dtype)
        element = f"{self.pointer(buffer)}[{position}]"
        # A load through the read-only cache need not wait for the stores before it.
        return arithmetic.loaded(element if buffer in self.written else f"__ldg(&{element})", dtype)

    def store(self, view: View, index: Sequence[str], value: str) -> None:
        element = f"{self.pointer(view.buffer)}[{self.position(view, index)}]"
        self.line(f"{element} = {arithmetic.stored(value, view.dtype)};")
