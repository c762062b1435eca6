"""Lists of words as two flat arrays, offsets and UTF-8 bytes, and their order by spelling."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import Bytes, first_bytes, frozen, peek, view
from nextword.jit.intrinsics import store8
from nextword.text.vocabulary.word_table import Ids, Offsets, WordTable

_RADIX_ROUNDS = 4  # of 8 bytes each; the few words that still tie are compared whole


def to_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"The text holds {error.object[error.start]!a}, which is not a character; "
            "give valid Unicode."
        ) from None


class Spellings(NamedTuple):
    offsets: Offsets  # (words + 1,)
    text: Bytes

    @classmethod
    def of(cls, words: "Iterable[str] | pa.Array | pa.ChunkedArray | Spellings") -> "Spellings":
        """Convert `words`. Arrow strings are viewed without a copy, and are not validated."""
        if isinstance(words, Spellings):
            return words
        if isinstance(words, pa.ChunkedArray):
            words = words.chunk(0) if words.num_chunks == 1 else words.combine_chunks()
        if isinstance(words, pa.Array):
            if words.type != pa.large_string():
                words = words.cast(pa.large_string())
            _, bounds, text = words.buffers()
            offsets = np.frombuffer(bounds or bytes(8), np.int64, len(words) + 1, 8 * words.offset)
            return cls(frozen(offsets), view(text or b""))
        encoded = list(map(to_utf8, words))
        return cls(frozen(np.cumsum([0, *map(len, encoded)])), view(b"".join(encoded)))

    @classmethod
    def in_table(cls, table: WordTable) -> "Spellings":
        """View the words that a table has so far, by id."""
        return cls(*table.arrays()[2:])

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def spelling(self, word: int) -> bytes:
        return self.text[self.offsets[word] : self.offsets[word + 1]].tobytes()

    def to_arrow(self) -> pa.LargeStringArray:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), self.size, buffers)

    def take(self, words: NDArray[np.integer]) -> "Spellings":
        words = words.astype(np.int64, copy=False)
        offsets = np.zeros(len(words) + 1, np.int64)
        np.cumsum(np.diff(self.offsets)[words], out=offsets[1:])
        text = np.empty(offsets[-1] + 8, np.uint8)
        _gather(view(self.text), self.offsets[words], offsets, text)
        return Spellings(frozen(offsets), view(text[:-8]))

    @classmethod
    def joined(cls, lists: "Sequence[Spellings]") -> "Spellings":
        return cls.of(pa.concat_arrays([words.to_arrow() for words in lists]))

    def sort_keys(self, words: NDArray[np.int64], depth: int = 0) -> NDArray[np.uint64]:
        """Return eight bytes of each of `words`, from `depth` on, as numbers that sort alike."""
        keys = np.empty(len(words), np.uint64)
        _octets_at(frozen(self.offsets), view(self.text), words, depth, keys)
        return keys.byteswap(inplace=True)

    def argsort(self) -> NDArray[np.int64]:
        """Return the indices that sort the words by their bytes, and so by their code points."""
        order = np.arange(self.size)
        tied = np.arange(self.size)  # the positions in `order` whose words still tie
        group = np.zeros(self.size, np.int64)  # for each of `tied`, the rank of its bytes so far
        for depth in range(0, 8 * _RADIX_ROUNDS, 8):
            octets = self.sort_keys(words := order[tied], depth)
            rows = np.argsort(octets)
            if depth:
                rows = rows[np.sort(group[rows] << 32 | np.arange(len(rows))) & 0xFFFFFFFF]
            order[tied], octets = words[rows], octets[rows]
            is_first = np.ones(len(tied) + 1, bool)
            is_first[1:-1] = (octets[1:] != octets[:-1]) | (group[1:] != group[:-1])
            is_tied = ~(is_first[:-1] & is_first[1:])
            tied, group = tied[is_tied], np.cumsum(is_first[:-1])[is_tied]
        order[tied] = sorted(order[tied].tolist(), key=self.spelling)
        return order


@kernel
def _gather(source: Bytes, starts: Offsets, offsets: Offsets, text: Bytes) -> None:
    for row in range(len(starts)):
        for at in range(0, offsets[row + 1] - offsets[row], 8):
            store8(text, offsets[row] + at, peek(source, starts[row] + at))


@kernel
def _octets_at(
    offsets: Offsets, text: Bytes, words: Offsets, depth: int, octets: NDArray[np.uint64]
) -> None:
    for row in range(len(words)):
        start = offsets[words[row]] + depth
        length = max(offsets[words[row] + 1] - start, 0)
        octet = peek(text, start)
        octets[row] = octet if length >= 8 else first_bytes(octet, length)


@helper
def _compare_start(offsets: Offsets, text: Bytes, word: int, prefix: Bytes) -> int:
    """Negative if the word sorts before those with the prefix, 0 among them, else positive."""
    start, end = max(offsets[word], 0), min(offsets[word + 1], len(text))
    for at in range(len(prefix)):
        if at >= end - start or start >= end:
            return -1
        if text[start + at] != prefix[at]:
            return -1 if text[start + at] < prefix[at] else 1
    return 0


@kernel
def prefix_bounds(
    offsets: Offsets, text: Bytes, by_spelling: Ids, prefix: Bytes
) -> tuple[int, int]:
    """Return the range of `by_spelling` that holds the words which start with `prefix`."""
    first = low = 0
    for limit in range(2):  # the first word that compares at least 0, then at least 1
        first, high = low, len(by_spelling)
        while low < high:
            middle = (low + high) // 2
            if _compare_start(offsets, text, np.int64(by_spelling[middle]), prefix) < limit:
                low = middle + 1
            else:
                high = middle
    return first, low
