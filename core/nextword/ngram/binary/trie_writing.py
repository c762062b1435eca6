"""Builds a quantised KenLM trie, like that of `build_binary -q 8 -b 8 -a 22 trie`, from a tree.

The trie sorts n-grams from their last word back, which is how the tree sorts its contexts. So each
n-gram is shuffled as a context whose back-off is its two codes, in parts by its last word. A part's
nodes are then consecutive records of the trie. Only the packed file has to fit in memory.
"""

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.executor import map_in_order
from nextword.jit import kernel
from nextword.jit.byte_ops import Bytes
from nextword.jit.intrinsics import load8, store8
from nextword.ngram.binary.export import Export, in_log10
from nextword.ngram.binary.header import Header
from nextword.ngram.binary.trie_layout import (
    QUANTISER_VERSION,
    UNIGRAM,
    Field,
    PointerSplit,
    Record,
)
from nextword.ngram.quantized.codebook import encode, fit_codebook
from nextword.ngram.tree import flat_ngrams
from nextword.ngram.tree.assembly import levels_from_records
from nextword.ngram.tree.layout import NO_WORD, Bounds, Level, Values
from nextword.ngram.tree.sharding import write_scattered
from nextword.storage.folder import Folder
from nextword.storage.temporary import scratch_folder

_CODE_BITS, _MOST_HIGH_BITS = 8, 22
_SAMPLES = 1 << 17  # of an order's values


def _fit(parts: list[Values], stride: int) -> Values:
    """Fit a codebook to a sample that has the extremes."""
    samples = [np.append(own[::stride], [own.min(), own.max()]) for own in parts if len(own)]
    return fit_codebook(np.concatenate([np.zeros(1, np.float32), *samples]))


class _Codebooks:
    """One order's. The file's back-off codes 0 and 1 must stand for -0.0 and 0.0."""

    def __init__(self, export: Export, order: int) -> None:
        shards = [export.model.levels(shard) for shard in range(export.model.shards)]
        stride = export.counts[order - 1] // _SAMPLES + 1
        logprobs = _fit([levels[order - 2].logprobs for levels in shards], stride)
        contexts = [levels[order - 1] for levels in shards if order <= len(levels)]
        backoffs = _fit([level.backoffs for level in contexts], stride)
        self._logprobs, others = np.minimum(logprobs, 0), backoffs[backoffs != 0]
        if len(others) > len(backoffs) - 2:
            others = np.delete(others, np.argmin(np.diff(others)))
        self._backoffs = np.pad(others, (2, len(backoffs) - 2 - len(others)))
        self._by_value = np.argsort(self._backoffs, kind="stable")

    def codes(self, logprobs: Values, backoffs: Values, is_context: NDArray[np.bool_]) -> Values:
        """Return both codes of each n-gram as one whole number, with the back-off's lowest."""
        codes = self._by_value[encode(backoffs, self._backoffs[self._by_value])]
        codes = np.where(self._backoffs[codes] == 0, is_context, codes)
        return (encode(logprobs, self._logprobs) * 2.0**_CODE_BITS + codes).astype(np.float32)

    def as_stored(self) -> Values:
        books = in_log10(np.array([self._logprobs, self._backoffs]))
        books[1, 0] = -0.0
        return books


class _PackedOrder:
    """The records of one order above 1, which are appended in their order."""

    def __init__(self, header: Header, order: int) -> None:
        counts, self.is_top = header.counts, order == len(header.counts)
        self.count, self._size, self._children = counts[order - 1], 0, 0
        self._split = PointerSplit.of(self.count, sum(counts[order : order + 1]), _MOST_HIGH_BITS)
        bits = _CODE_BITS, _CODE_BITS * (not self.is_top), self._split.low_bits
        self._record = Record.of(counts[0], *bits, quantised=True)
        self.packed = np.zeros(self._record.section_bytes(self.count), np.uint8)
        self._by_high_bits = np.zeros(self._split.array_length, np.int64)  # how many records

    def append(self, level: Level) -> None:
        codes, record = level.backoffs.astype(np.int64), self._record
        self._put(record.word, level.words.astype(np.int64))
        self._put(record.log10, codes >> _CODE_BITS)
        if not self.is_top:
            self._put(record.backoff, codes)
            self._put_pointers(level.first_child[:-1].astype(np.int64) + self._children)
        self._size += len(codes)
        self._children += int(level.first_child[-1])

    def pointer_section(self, position: int) -> Bytes:
        """End the last run of children. Return the section that goes at `position` of the file."""
        self._put_pointers(np.array([self._children]))
        section = np.zeros(self._split.section_bytes, np.uint8)
        section[1], counts = _MOST_HIGH_BITS, self._by_high_bits
        section[self._split.array_slice(position)] = (counts.cumsum() - counts).view(np.uint8)
        return section

    def _put_pointers(self, pointers: NDArray[np.int64]) -> None:
        self._put(self._record.pointer, pointers)
        if len(high := pointers >> self._split.low_bits):
            self._by_high_bits[high[0] : high[-1] + 1] += np.bincount(high - high[0])

    def _put(self, field: Field, values: NDArray[np.int64]) -> None:
        bits = self._record.bits
        _pack(self.packed, self._size * bits + field.offset, bits, field.width, values)


def trie_sections(export: Export, header: Header, workers: int) -> Iterator[tuple[Any, int]]:
    """Yield the bytes between the header and the words, with the n-grams done since the last."""
    words, top = header.counts[0], len(header.counts)
    books = [_Codebooks(export, order) for order in range(2, top + 1)]
    orders = [_PackedOrder(header, order) for order in range(2, top + 1)]
    unigrams, children = np.zeros(words + 2, UNIGRAM), np.zeros(words + 2, np.uint64)
    for roots, *levels in _sorted_parts(export, books, workers):
        children[roots.words.astype(np.int64) + 1] = np.diff(roots.first_child)
        for packed, level in zip(orders, levels, strict=True):
            packed.append(level)
        yield b"", sum(len(level.words) for level in levels)
    unigrams["log10"][:words], unigrams["backoff"][:words] = export.unigram_values()
    unigrams["first_child"] = children.cumsum()
    front = [
        struct.pack("<Q", words - 1) + export.words.hashes[1:].tobytes() + bytes(8),
        struct.pack("<3B5x", QUANTISER_VERSION, _CODE_BITS, _CODE_BITS),
        *(book.as_stored().tobytes() for book in books[:-1]),
        books[-1].as_stored()[0].tobytes(),
        unigrams.tobytes(),
    ]
    yield b"".join(front), words
    position = len(header.to_bytes()) + sum(map(len, front))
    for packed in orders:
        if not packed.is_top:
            yield (pointers := packed.pointer_section(position)), 0
            position += len(pointers)
        yield packed.packed, 0
        position += len(packed.packed)


def _sorted_parts(export: Export, books: list[_Codebooks], workers: int) -> Iterator[list[Level]]:
    """Yield the trie's levels, from the roots up, for one range of last words after another."""
    model, ngrams, top = export.model, sum(export.counts[1:]), len(export.counts)
    samples = [
        flat_ngrams.sample_contexts(np.broadcast_to(words, (2, len(words))), 2)
        for shard in range(model.shards)
        for words in (level.successors for level in model.levels(shard))
    ]
    bounds = flat_ngrams.plan([export.new_ids.view(np.int32)[own] for own in samples], ngrams)
    with scratch_folder() as scratch:
        scratch.require_space(ngrams * (2 * top + 6))
        scatter = partial(_scatter, export, books, bounds, scratch)
        names = list(map_in_order(scatter, range(model.shards), workers))

        def grow(part: int) -> list[Level]:
            return levels_from_records(
                *flat_ngrams.gather(scratch, names, len(bounds), part, top + 1)
            )

        yield from map_in_order(grow, range(len(bounds)), workers)


def _scatter(
    export: Export, books: list[_Codebooks], bounds: Bounds, scratch: Folder, shard: int
) -> str:
    levels, parts = export.model.levels(shard), []
    for order, book in enumerate(books, 2):
        ngrams = flat_ngrams.checked_records(export.model, levels, order)
        if order <= len(books):
            backoffs, is_context = export.backoffs(ngrams)
        else:
            backoffs, is_context = np.zeros(ngrams.shape[1], np.float32), np.array(False)
        records = np.full((order + 1, ngrams.shape[1]), NO_WORD, np.int32)
        export.new_ids.view(np.int32).take(ngrams, out=records[1:], mode="clip")
        parts.append(
            (records, book.codes(np.array(levels[order - 2].logprobs), backoffs, is_context))
        )
    write_scattered(scratch, str(shard), bounds, *flat_ngrams.stacked(parts, len(books) + 2))
    return str(shard)


@kernel
def _pack(
    packed: Bytes, first_bit: int, stride: int, width: int, values: NDArray[np.int64]
) -> None:
    """Set the low `width` bits of each value, `stride` bits apart, in bytes that were zero."""
    mask = (uint64(1) << uint64(width)) - uint64(1)
    for at in range(len(values)):
        bit = first_bit + at * stride
        shifted = (uint64(values[at]) & mask) << uint64(bit & 7)
        store8(packed, bit >> 3, load8(packed, bit >> 3) | shifted)
