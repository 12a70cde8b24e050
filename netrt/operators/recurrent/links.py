"""The blobs of one step. Linked blobs behave as views of buffers, though no array is written to."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.operators.recurrent.loop import Link, Row


class Links:
    """A step net's links, with a zero row of each buffer for its shape and type."""

    def __init__(self, xp: Arrays, links: Sequence[Link], zeros: Mapping[str, Array]) -> None:
        self.xp, self.zeros = xp, zeros
        self.rows: dict[str, list[list[Row]]] = {}
        self.readers: dict[Row, list[str]] = {}
        for link in links:
            self.rows.setdefault(link.internal, []).append(link.rows)
            for row in link.rows:
                self.readers.setdefault(row, []).append(link.internal)


def check_link(link: Link, rows_ahead: int) -> None:
    """`rows_ahead` is how many more rows the buffer has than the loop has steps."""
    if link.offset < 0 or link.window < 1 or link.offset + link.window - 1 > rows_ahead:
        raise Error(
            f"the link {link.internal!r} (offset {link.offset}, window {link.window}) reaches "
            f"outside its buffer {link.buffer!r}"
        )


class StepBlobs(MutableMapping[str, Any]):
    """Reads fall through to the blobs outside the loop; writes stay in the step."""

    def __init__(
        self, links: Links, rows: dict[Row, Array], own: dict[str, Any], outer: Mapping[str, Any]
    ) -> None:
        self._links, self._rows, self._own, self._outer = links, rows, own, outer
        self._misfits: dict[str, str] = {}
        for name, windows in links.rows.items():
            # One blob with several links: all of them show the rows that exist.
            filled = [window for window in windows if window[0] in rows]
            if 0 < len(filled) < len(windows):
                self[name] = self._view(filled[0])

    def forked(self) -> "StepBlobs":
        """A copy, for a branch."""
        fork = copy.copy(self)
        fork._rows, fork._own, fork._misfits = {**self._rows}, {**self._own}, {**self._misfits}
        return fork

    def row(self, row: Row) -> Array:
        """A buffer's row as it is now; zero if nothing wrote it."""
        return self._rows[row] if row in self._rows else self._links.zeros[row[0]]

    def check_fit(self) -> None:
        """A linked blob may take any shape in the step, but must end it the size of its rows."""
        for message in self._misfits.values():
            raise Error(message)

    def __getitem__(self, name: str) -> Any:
        if name in self._own:
            return self._own[name]
        if name in self._links.rows:
            return self._own.setdefault(name, self._view(self._links.rows[name][0]))
        return self._outer[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._misfits.pop(name, None)
        for window in self._links.rows.get(name, ()):
            self._write(name, window, value)
        self._own[name] = value

    def __delitem__(self, name: str) -> None:
        del self._own[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._outer, **self._links.rows, **self._own})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def is_inner(self, name: str) -> bool:
        return name in self._own or name in self._links.rows

    def inner_names(self) -> list[str]:
        return list({**self._links.rows, **self._own})

    def _view(self, window: list[Row]) -> Array:
        rows = [self.row(row)[None] for row in window]
        return rows[0] if len(rows) == 1 else self._links.xp.concatenate(rows)

    def _write(self, name: str, window: list[Row], value: Any) -> None:
        zero = self._links.zeros[window[0][0]]
        shape = (len(window), *zero.shape)
        if not is_array(value) or value.dtype != zero.dtype or value.size != shape[0] * zero.size:
            got = f"{value.dtype}{list(value.shape)}" if is_array(value) else type(value).__name__
            self._misfits[name] = (
                f"the step must leave {name!r} as {zero.dtype}{list(shape)}, like its buffer "
                f"{window[0][0]!r}, but made it {got}"
            )
            return
        block = value.reshape(shape)
        for index, row in enumerate(window):
            self._rows[row] = block[index, ...]
            for reader in self._links.readers[row]:
                self._own.pop(reader, None)
