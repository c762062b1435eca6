"""Many strings as stretches of one buffer, which kernels cut and join without the GIL."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import NEWLINE, Bytes, count_lines, frozen, positions_of, view
from nextword.jit.intrinsics import lowest_bit

Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Strings(Sequence[str]):
    """String i is the UTF-8 in `text[starts[i]:stops[i]]`."""

    text: Bytes
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, strings: Iterable[str] | Iterable[bytes]) -> "Strings":
        if isinstance(strings, Strings):
            return strings
        encoded = [each.encode() if isinstance(each, str) else each for each in strings]
        bounds = np.cumsum([0, *map(len, encoded)])
        return cls(view(b"".join(encoded)), bounds[:-1], bounds[1:])

    @classmethod
    def lines_of(cls, text: Any) -> "Strings":
        """Return the lines of a buffer, without the newlines that end them."""
        bounds = np.zeros(count_lines(text) + 1, np.int64)
        _find_line_ends(view(text), bounds[1:])
        return cls(view(text), bounds[:-1], bounds[1:] - 1)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """Return one string, or for a slice or an array of indices or flags, those strings."""
        if isinstance(index, slice | np.ndarray):
            return Strings(self.text, self.starts[index], self.stops[index])
        return str(self.text[self.starts[index] : self.stops[index]].data, "utf-8")

    def __iter__(self) -> Iterator[str]:
        text, bounds = self.text.data, zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return (str(text[start:stop], "utf-8") for start, stop in bounds)


def joined(*columns: Strings | bytes) -> Strings:
    """Join the columns' strings row by row. Plain bytes go into every row."""
    sizes: Any = sum(len(c) if isinstance(c, bytes) else c.stops - c.starts for c in columns)
    stops = np.cumsum(sizes)
    out, places = np.empty(stops[-1] if len(stops) else 0, np.uint8), stops - sizes
    for column in columns:
        if isinstance(column, bytes):
            column = Strings.of([column])
        _place(view(column.text), frozen(column.starts), frozen(column.stops), out, places)
    return Strings(view(out), stops - sizes, stops)


@kernel
def _place(text: Bytes, starts: Ints, stops: Ints, out: Bytes, places: Ints) -> None:
    """Copy each string to its place, and move the place on. A single string goes to all."""
    for row in range(len(places)):
        own = min(row, len(starts) - 1)
        source, target = text[starts[own] : stops[own]], out[places[row] :]
        for at in range(len(source)):
            target[at] = source[at]
        places[row] += len(source)


@kernel
def _find_line_ends(text: Bytes, ends: Ints) -> None:
    line = 0
    for start in range(0, len(text), 64):
        newlines = positions_of(text, start, NEWLINE, NEWLINE)
        while newlines:
            ends[line], line = start + lowest_bit(newlines) + 1, line + 1
            newlines &= newlines - np.uint64(1)
