"""Builds the hash tables of a probing file from a tree of contexts, one order at a time.

A table is cut into regions, and one thread fills each in the tree's order. The few entries that
would pass a region's end are placed last. So the bytes depend on neither the threads nor the
shards. Flags and back-offs are then written by looking entries up, which any thread may do.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper, kernel
from nextword.jit.intrinsics import field, prefetch
from nextword.ngram.binary import probing_lookup as lookup
from nextword.ngram.binary.export import Export, in_log10
from nextword.ngram.binary.header import Header
from nextword.ngram.binary.probing_lookup import KEY_BYTES, SIGN, Table
from nextword.ngram.binary.probing_tables import TOP_ENTRY_BYTES, WORD_ENTRY
from nextword.ngram.binary.words import Hashes
from nextword.ngram.tree.layout import Index, Level, Values

WAVE_NGRAMS = 1 << 22  # that wait in memory to be placed
_REGIONS, _AHEAD = 64, 24


class _Entries(NamedTuple):
    """Sorted by region."""

    keys: Hashes
    homes: NDArray[np.int64]  # the first slot that each may take
    values: Index  # the bits of a probability, or a word's id
    starts: NDArray[np.int64]  # (regions + 1,)


class _HashTable:
    def __init__(self, slots: int, entry_bytes: int) -> None:
        self.cells = np.zeros(slots * entry_bytes // 4, np.uint32)
        self.table: Table = (self.cells.ctypes.data, slots, entry_bytes)
        self._region_bits = (slots // _REGIONS).bit_length()
        self._late: list[list[Any]] = [[] for _ in range(_REGIONS)]

    def entries(self, keys: Hashes, values: Index) -> _Entries:
        return _Entries(*_by_region(keys, values, self.table[1], self._region_bits))

    def fill_region(self, parts: Sequence[_Entries], region: int) -> None:
        end = min(region + 1 << self._region_bits, self.table[1])
        for *columns, starts in parts:
            own = [column[starts[region] : starts[region + 1]] for column in columns]
            if late := _place(self.cells, self.table, *own, end):
                self._late[region].append([column[:late].copy() for column in own])

    def finish(self) -> None:
        for late in self._late:
            for columns in late:
                _place(self.cells, self.table, *columns, -1)


def probing_sections(export: Export, header: Header, workers: int) -> Iterator[tuple[Any, int]]:
    """Yield the sections between the header and the words, each with its number of n-grams."""
    words = len(export.old_ids)
    table = _HashTable(header.slots(words), WORD_ENTRY.itemsize)
    ids = [table.entries(export.words.hashes[1:], np.arange(1, words, dtype=np.uint32))]
    for region in range(_REGIONS):
        table.fill_region(ids, region)
    table.finish()
    yield np.array([0, words], "<u4"), 0
    yield table.cells, 0
    shards = [export.model.levels(shard) for shard in range(export.model.shards)]
    with ThreadPoolExecutor(workers) as pool:
        yield _unigrams(export, shards), words
        for order, count in enumerate(header.counts[1:], 2):
            is_top = order == len(header.counts)
            table = _HashTable(header.slots(count), TOP_ENTRY_BYTES if is_top else KEY_BYTES + 8)
            for wave in _waves(shards, order):
                parts = list(pool.map(partial(_ngram_entries, table, export, order), wave))
                list(pool.map(partial(table.fill_region, parts), range(_REGIONS)))
            table.finish()
            if not is_top:
                list(pool.map(partial(_mark_shard, table, export, order), shards))
            yield table.cells, count


def _unigrams(export: Export, shards: list[list[Level]]) -> Values:
    log10s, backoffs = export.unigram_values()
    is_suffix = np.zeros(len(log10s), bool)
    for levels in shards:
        is_suffix[export.new_ids[levels[0].successors]] = True
    values = np.zeros((len(log10s) + 1, 2), np.float32)
    values[:-1, 0], values[:-1, 1] = np.copysign(log10s, is_suffix - 0.5), backoffs
    return values


def _waves(shards: list[list[Level]], order: int) -> Iterator[list[list[Level]]]:
    totals = np.cumsum([len(levels[order - 2].successors) for levels in shards])
    cuts = np.flatnonzero(np.diff(totals // WAVE_NGRAMS)) + 1
    return (shards[start:stop] for start, stop in pairwise([0, *cuts.tolist(), len(shards)]))


def _contexts(export: Export, levels: list[Level], depth: int) -> Index:
    """Return one depth's (nodes, depth) contexts in the file's ids, newest word first."""
    contexts, firsts = np.empty((1, 0), np.uint32), np.array([0, len(levels[0].words)], np.uint32)
    for level in levels[:depth]:
        contexts = _deepen(contexts, np.array(firsts), export.new_ids.take(level.words))
        firsts = level.first_child
    return contexts


def _ngram_entries(table: _HashTable, export: Export, order: int, levels: list[Level]) -> _Entries:
    level, contexts = levels[order - 2], _contexts(export, levels, order - 1)
    firsts, words = np.array(level.first_successor), export.new_ids.take(level.successors)
    bits = in_log10(np.minimum(level.logprobs, 0)).view(np.uint32) | np.uint32(SIGN)
    return table.entries(_keys(contexts, order - 1, firsts, words), bits)


def _mark_shard(table: _HashTable, export: Export, order: int, levels: list[Level]) -> None:
    """Give their back-offs to the n-grams that are contexts, and flag those that are suffixes."""
    level, contexts = levels[order - 1], _contexts(export, levels, order)
    firsts, words = np.array(level.first_successor), export.new_ids.take(level.successors)
    keys, backoffs = _context_backoffs(contexts, firsts, np.array(level.backoffs))
    _update(table.cells, table.table, keys, in_log10(backoffs).view(np.uint32))
    suffixes = _keys(contexts, order - 1, firsts, words)
    _update(table.cells, table.table, suffixes, np.empty(0, np.uint32))


@allocating_kernel
def _deepen(contexts: Index, first_child: Index, words: Index) -> Index:
    depth = contexts.shape[1]
    longer = np.empty((len(words), depth + 1), np.uint32)
    for parent in range(len(contexts)):
        for node in range(first_child[parent], first_child[parent + 1]):
            for place in range(depth):
                longer[node, place] = contexts[parent, place]
            longer[node, depth] = words[node]
    return longer


@helper
def _key(word: int, contexts: Index, node: int, start: int, stop: int) -> np.uint64:
    key = uint64(word)
    for place in range(start, stop):
        key = lookup.longer_key(key, contexts[node, place])
    return key


@allocating_kernel
def _keys(contexts: Index, depth: int, firsts: Index, successors: Index) -> Hashes:
    """Return the key of each successor after the newest `depth` words of its context."""
    keys = np.empty(len(successors), np.uint64)
    for node in range(len(contexts)):
        for row in range(firsts[node], firsts[node + 1]):
            keys[row] = _key(successors[row], contexts, node, 0, depth)
    return keys


@allocating_kernel
def _context_backoffs(contexts: Index, firsts: Index, backoffs: Values) -> tuple[Hashes, Values]:
    """Return the keys and back-offs of the nodes that can affect a score."""
    keys, kept = np.empty(len(contexts), np.uint64), np.empty(len(contexts), np.float32)
    size = 0
    for node in range(len(contexts)):
        keys[size] = _key(contexts[node, 0], contexts, node, 1, contexts.shape[1])
        kept[size] = backoffs[node]
        size += (backoffs[node] != 0) | (firsts[node + 1] > firsts[node])
    return keys[:size], kept[:size]


@allocating_kernel
def _by_region(keys: Hashes, values: Index, slots: int, region_bits: int) -> Any:
    homes, starts = np.empty(len(keys), np.int64), np.zeros(_REGIONS + 1, np.int64)
    for at in range(len(keys)):
        homes[at] = keys[at] % uint64(slots)
        starts[uint64(homes[at] >> region_bits) + uint64(1)] += 1
    starts = starts.cumsum()
    new_keys, new_homes, new_values = np.empty_like(keys), np.empty_like(homes), values.copy()
    cursors = starts.astype(np.uint64)
    for at in range(len(keys)):
        region = uint64(homes[at] >> region_bits)
        to = cursors[region]
        new_keys[to], new_homes[to], new_values[to] = keys[at], homes[at], values[at]
        cursors[region] = to + uint64(1)
    return new_keys, new_homes, new_values, starts


@kernel
def _place(
    cells: Index, table: Table, keys: Hashes, homes: NDArray[np.int64], values: Index, end: int
) -> int:
    """Insert entries before the slot `end`; or, if that is -1, anywhere.

    Move those that find no room to the front of the arrays, and return their number.
    """
    address, slots, size = table
    late = 0
    for at in range(len(keys)):
        lookup.fetch(address + size * homes[min(at + _AHEAD, len(keys) - 1)])
        slot = homes[at]
        while slot != end and field(address + size * slot, 0):
            slot = 0 if slot + 1 == slots and end < 0 else slot + 1
        if slot == end:
            keys[late], homes[late], values[late] = keys[at], homes[at], values[at]
            late += 1
            continue
        cell = uint64(slot * size >> 2)
        cells[cell], cells[cell + uint64(1)] = keys[at], keys[at] >> uint64(32)
        cells[cell + uint64(2)] = values[at]
        if size > TOP_ENTRY_BYTES:
            cells[cell + uint64(3)] = SIGN  # a back-off of -0.0, until `_update` finds another
    return late


@allocating_kernel
def _update(cells: Index, table: Table, keys: Hashes, backoffs: Index) -> None:
    """Write each key's back-off; or, if there are none, clear the sign of its probability."""
    homes = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        homes[at] = lookup.home(table, keys[at])
    for at in range(len(keys)):
        prefetch(homes[min(at + _AHEAD, len(keys) - 1)])
        values = lookup.find_from(table, homes[at], keys[at])
        cell = uint64(values - table[0] >> 2)
        if values and len(backoffs):
            cells[cell + uint64(1)] = backoffs[at]
        elif values:
            cells[cell] &= SIGN - 1
