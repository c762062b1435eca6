"""Lists the n-grams of a KenLM trie, any range of any order at a time.

The only kernel unpacks a field of consecutive records. Whatever follows a pointer is NumPy, which
checks its bounds.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.jit.byte_ops import Bytes, peek
from nextword.ngram.arpa import LOG10_ZERO, NATS_PER_LOG10
from nextword.ngram.binary import header
from nextword.ngram.binary.header import LARGEST_LOG10, BinaryFile
from nextword.ngram.binary.trie_layout import (
    PLAIN_BACKOFF_BITS,
    PLAIN_LOG10_BITS,
    QUANTISER_VERSION,
    UNIGRAM,
    Field,
    PointerSplit,
    Record,
)
from nextword.ngram.binary.words import read_words
from nextword.ngram.tree.flat_ngrams import Listed
from nextword.ngram.tree.layout import Values

Integers = NDArray[np.int64]
_MOST_CODE_BITS = 25


class _Level(NamedTuple):
    record: Record
    packed: Bytes
    high_bits: NDArray[np.uint64] | None  # the array of a `PointerSplit`
    codebooks: tuple[Values, Values] | None  # of the probabilities and of the back-offs

    def column(self, field: Field, start: int, stop: int) -> Integers:
        bits = self.record.bits
        return _unpack(self.packed, start * bits + field.offset, bits, field.width, stop - start)


class Trie:
    """Creating one checks the sizes of its sections, and `listed` checks what it reads."""

    def __init__(self, file: BinaryFile) -> None:
        self.file, counts = file, file.header.counts
        self.order, (known,) = len(counts), file.unpack("<Q", "vocabulary")
        if known >= counts[0]:
            raise file.damaged("its vocabulary does not match its header")
        hashes = file.take(8 * counts[0], "vocabulary").view("<u8")[:known]
        if (hashes[1:] <= hashes[:-1]).any():
            raise file.damaged("its vocabulary is out of order, or has a word twice")
        self.counts, codebooks = [known + 1, *counts[1:]], self._take_codebooks()
        self._unigrams = file.take(UNIGRAM.itemsize * (counts[0] + 2), "1-grams").view(UNIGRAM)
        self._levels = {n: self._take_level(n, codebooks.get(n)) for n in range(2, self.order + 1)}
        self.words = read_words(file, hashes)
        for order in range(1, self.order):
            ends = self._pointer(order, 0), self._pointer(order, self.counts[order - 1])
            if ends != (0, self.counts[order]):
                raise self._astray(order)

    def _take_codebooks(self) -> dict[int, tuple[Values, Values]]:
        file = self.file
        if file.header.form not in (header.QUANTISED_TRIE, header.QUANTISED_ARRAY_TRIE):
            return {}
        version, *widths = file.unpack("<3B5x", "codebooks")
        if version != QUANTISER_VERSION or not all(0 < bits <= _MOST_CODE_BITS for bits in widths):
            raise file.damaged("its codebooks are of an unknown kind")

        def take(bits: int) -> Values:
            return file.take(4 << bits, "codebooks").view("<f4")

        books = {order: (take(widths[0]), take(widths[1])) for order in range(2, self.order)}
        return books | {self.order: (take(widths[0]), np.zeros(1, np.float32))}

    def _take_level(self, order: int, books: tuple[Values, Values] | None) -> _Level:
        file, what, count = self.file, f"{order}-grams", self.counts[order - 1]
        widths = [PLAIN_LOG10_BITS, PLAIN_BACKOFF_BITS * (order < self.order)]
        if books:
            widths = [len(book).bit_length() - 1 for book in books]
        children, high_bits = self.counts[order] if order < self.order else 0, None
        pointer_bits = children.bit_length()
        if order < self.order and file.header.form >= header.ARRAY_TRIE:
            start, (version, limit) = file.position, file.unpack("<2B", what)
            if version:
                raise file.damaged("its pointers are compressed in an unknown way")
            split = PointerSplit.of(count, children, limit)
            file.take(split.section_bytes - 2, what)
            array = file.content[start:][split.array_slice(start)].view("<u8")
            if (array[1:] < array[:-1]).any() or array[0]:
                raise self._astray(order)
            pointer_bits, high_bits = split.low_bits, array
        record = Record.of(
            file.header.counts[0], widths[0], widths[1], pointer_bits, quantised=bool(books)
        )
        return _Level(record, file.take(record.section_bytes(count), what), high_bits, books)

    def listed(self, order: int, start: int, stop: int) -> Listed:
        """Return a range of one order's n-grams, in natural logs and with the file's ids."""
        records = np.empty((order, stop - start), np.int32)
        rows, first, end = np.arange(stop - start), start, stop
        for depth in range(order, 1, -1):
            level, parents = self._levels[depth], self._parents(depth, first, end)
            words = level.column(level.record.word, first, end)
            is_sorted = (words[1:] > words[:-1]) | (parents[1:] != parents[:-1])
            if words.max() >= self.counts[0] or not is_sorted.all():
                raise self.file.damaged(f"its {depth}-grams have unknown or unsorted words")
            records[depth - 1] = words[rows]
            first, end = int(parents[0]), int(parents[-1]) + 1
            rows = parents[rows] - first
        records[0] = rows + first
        log10s, backoffs = self._values(order, start, stop)
        if not ((log10s <= LARGEST_LOG10) & (backoffs <= LARGEST_LOG10)).all():
            raise self.file.damaged(f"one of its {order}-grams has a value that no model has")
        return Listed(records, _in_nats(np.minimum(log10s, 0)), _in_nats(backoffs))

    def _values(self, order: int, start: int, stop: int) -> tuple[Values, Values]:
        if order == 1:
            return self._unigrams["log10"][start:stop], self._unigrams["backoff"][start:stop]
        level = self._levels[order]
        log10s = level.column(level.record.log10, start, stop)
        backoffs = level.column(level.record.backoff, start, stop)
        if level.codebooks:
            return level.codebooks[0][log10s], level.codebooks[1][backoffs]
        log10s |= 1 << PLAIN_LOG10_BITS
        return log10s.astype(np.uint32).view("<f4"), backoffs.astype(np.uint32).view("<f4")

    def _parents(self, order: int, start: int, stop: int) -> Integers:
        """Return the index, one order down, of the parent of each record in a range."""
        above = range(self.counts[order - 2] + 1)
        first, last = (
            bisect_right(above, child, key=lambda at: self._pointer(order - 1, at)) - 1
            for child in (start, stop - 1)
        )
        # Whatever the pointers hold, bisection ends between one at most `child` and one above it.
        pointers = self._pointers(order - 1, first, last + 2) if first <= last else None
        if pointers is None or (pointers[1:] < pointers[:-1]).any():
            raise self._astray(order - 1)
        return np.repeat(np.arange(first, last + 1), np.diff(pointers.clip(start, stop)))

    def _pointer(self, order: int, at: int) -> int:
        return int(self._pointers(order, at, at + 1)[0])

    def _pointers(self, order: int, start: int, stop: int) -> Integers:
        if order == 1:
            return self._unigrams["first_child"][start:stop].astype(np.int64)
        level = self._levels[order]
        pointers = level.column(level.record.pointer, start, stop)
        if level.high_bits is not None:
            high = level.high_bits.searchsorted(np.arange(start, stop, dtype=np.uint64), "right")
            pointers |= (high - 1) << level.record.pointer.width
        return pointers

    def _astray(self, order: int) -> Exception:
        return self.file.damaged(f"its {order}-grams do not point to its {order + 1}-grams")


def _in_nats(log10s: Values) -> Values:
    """A probability of 0 becomes -99, as it does when an ARPA file is read."""
    finite = np.where(log10s < -LARGEST_LOG10, LOG10_ZERO, log10s).astype(np.float64)
    return (finite * NATS_PER_LOG10 + 0.0).astype(np.float32)  # Adding 0 turns -0.0 into 0.0.


@allocating_kernel
def _unpack(packed: Bytes, first_bit: int, stride: int, width: int, count: int) -> Integers:
    """Return `count` fields of `width` bits, at most 57, that lie `stride` bits apart."""
    values, mask = np.empty(count, np.int64), (uint64(1) << uint64(width)) - uint64(1)
    for at in range(count):
        bit = first_bit + at * stride
        values[at] = peek(packed, bit >> 3) >> uint64(bit & 7) & mask
    return values
