"""Builds one hash table of a probing file, a region of slots at a time.

The entries are first sorted by region, so a thread fills each within its cache, and the table is
never whole in memory. Entries that pass a region's end take the first free slots of the next.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.executor import map_in_order
from nextword.jit import allocating_kernel, helper, kernel
from nextword.jit.intrinsics import field, word_at
from nextword.ngram.binary.probing_lookup import SIGN
from nextword.ngram.binary.words import Hashes
from nextword.ngram.tree.layout import Index

IS_SUFFIX = 0xFFFFFFFF  # the update that clears a probability's sign; as a back-off it is a NaN
LEAST_REGION_BITS = 15
_MOST_REGIONS, _ROW_BYTES = 1024, 12

Addresses = NDArray[np.int64]


class Sorted(NamedTuple):
    rows: Index  # (n, 3): a key's two halves and a value
    starts: Addresses  # (regions + 1,) of each region's first row


class HashTable:
    """A slot has `width` 32-bit cells: two for the key, a value, and perhaps a back-off."""

    def __init__(self, slots: int, width: int) -> None:
        self._slots, self._width = slots, width
        self._bits = max((slots // _MOST_REGIONS).bit_length(), LEAST_REGION_BITS)
        self._regions = max(slots >> self._bits, 1)  # The last one also takes the remainder.

    def sort(self, keys: Hashes, values: Index) -> Sorted:
        rows, starts = _by_region(keys, values, self._slots, self._bits, self._regions)
        return Sorted(rows, rows.ctypes.data + _ROW_BYTES * starts)

    def regions(
        self, entries: Sequence[Sorted], updates: Sequence[Sorted], workers: int
    ) -> Iterator[tuple[Index, int]]:
        """Yield the (slots, width) cells of each region, and the number of its entries.

        Entries are inserted in their order. An update is the bits of a back-off, or `IS_SUFFIX`.
        """
        fill = partial(self._fill, self._starts(entries), self._starts(updates))
        last, carried, last_count = fill(self._regions - 1)  # Its overflow wraps around.
        for cells, overflow, count in map_in_order(fill, range(self._regions - 1), workers):
            carried = np.concatenate([carried[_absorb(cells, carried) :], overflow])
            yield cells, count
        if _absorb(last, carried) < len(carried):  # It would take 2^15 full slots in a row.
            raise RuntimeError("The last region of a hash table is full.")
        yield last, last_count

    def _starts(self, parts: Sequence[Sorted]) -> Addresses:
        return np.array([part.starts for part in parts], np.int64).reshape(-1, self._regions + 1)

    def _fill(self, entries: Addresses, updates: Addresses, at: int) -> tuple[Index, Index, int]:
        first = at << self._bits
        size = self._slots - first if at == self._regions - 1 else 1 << self._bits
        count = int((entries[:, at + 1] - entries[:, at]).sum()) // _ROW_BYTES
        cells = np.empty((size + count, self._width), np.uint32)
        cells[:size] = 0
        end = _insert(cells, size, first, self._slots, entries, at)
        _update(cells, end, first, self._slots, updates, at)
        return cells[:size], cells[size:end], count


@allocating_kernel
def _by_region(
    keys: Hashes, values: Index, slots: int, bits: int, count: int
) -> tuple[Index, NDArray[np.int64]]:
    regions, starts = np.empty(len(keys), np.uint16), np.zeros(count + 1, np.int64)
    for at in range(len(keys)):
        regions[at] = min(int64(keys[at] % uint64(slots)) >> bits, count - 1)
        starts[regions[at] + uint64(1)] += 1
    for region in range(count):
        starts[region + 1] += starts[region]
    rows, cursors = np.empty((len(keys), 3), np.uint32), starts.copy()
    for at in range(len(keys)):
        row = uint64(cursors[regions[at]])
        rows[row, 0], rows[row, 1], rows[row, 2] = keys[at], keys[at] >> uint64(32), values[at]
        cursors[regions[at]] += 1
    return rows, starts


@helper
def _key_in(cells: Index, slot: np.uint64) -> np.uint64:
    return uint64(cells[slot, 0]) | uint64(cells[slot, 1]) << uint64(32)


@kernel
def _insert(cells: Index, end: int, first: int, slots: int, starts: Addresses, region: int) -> int:
    """Insert a region's entries. Return the new `end`, which grows with each that overflows."""
    for part in range(len(starts)):
        for row in range(starts[part, region], starts[part, region + 1], _ROW_BYTES):
            key = uint64(field(row, 0))
            slot = key % uint64(slots) - uint64(first)
            while slot < uint64(end) and _key_in(cells, slot):
                slot += uint64(1)
            end += slot == uint64(end)
            cells[slot, 0], cells[slot, 1] = key, key >> uint64(32)
            cells[slot, 2] = word_at(row + 8)
            if cells.shape[1] > 3:
                cells[slot, 3] = SIGN  # a back-off of -0.0, unless an update gives another
    return end


@kernel
def _update(cells: Index, end: int, first: int, slots: int, starts: Addresses, region: int) -> None:
    for part in range(len(starts)):
        for row in range(starts[part, region], starts[part, region + 1], _ROW_BYTES):
            key, value = uint64(field(row, 0)), word_at(row + 8)
            slot = key % uint64(slots) - uint64(first)
            while slot < uint64(end) and _key_in(cells, slot):
                if _key_in(cells, slot) == key:
                    if value == IS_SUFFIX:
                        cells[slot, 2] &= SIGN - 1
                    else:
                        cells[slot, 3] = value
                    break
                slot += uint64(1)


@kernel
def _absorb(cells: Index, carried: Index) -> int:
    """Copy the carried entries to the first free slots. Return how many found one."""
    taken = slot = 0
    while taken < len(carried) and slot < len(cells):
        if not _key_in(cells, uint64(slot)):
            for cell in range(cells.shape[1]):
                cells[slot, cell] = carried[taken, cell]
            taken += 1
        slot += 1
    return taken
