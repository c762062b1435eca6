"""Finds the tables of a probing file, and checks as much of them as is asked for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.executor import map_in_order, usable_cores
from nextword.jit import kernel
from nextword.jit.intrinsics import field, value_at
from nextword.ngram.binary.header import LARGEST_LOG10, PROBING_WITH_REST, BinaryFile
from nextword.ngram.binary.probing_lookup import KEY_BYTES, Table, word_ids
from nextword.ngram.binary.words import read_words

WORD_ENTRY = np.dtype([("hash", "<u8"), ("id", "<u4")])
TOP_ENTRY_BYTES = KEY_BYTES + 4
_SAMPLES, _SAMPLE_SLOTS = 16, 4096  # what opening reads of each table, so that it stays quick
_TASK_SLOTS = 1 << 22


class ProbingTables:
    """`address` is what the kernels take. It is valid while this object lives."""

    def __init__(self, file: BinaryFile) -> None:
        self.file, header = file, file.header
        counts, value_bytes = header.counts, 12 if header.form == PROBING_WITH_REST else 8
        version, words = file.unpack("<2I", "vocabulary")
        if version or not 0 < words <= counts[0] + 1:  # A count may leave out the unknown word.
            raise file.damaged("its vocabulary does not match its header")
        slots = file.take(header.slots(counts[0]) * WORD_ENTRY.itemsize, "vocabulary")
        unigrams = file.take((counts[0] + 1) * value_bytes, "1-grams")
        self._tables: list[Table] = [
            (slots.ctypes.data, header.slots(counts[0]), WORD_ENTRY.itemsize),
            (unigrams.ctypes.data, words, value_bytes),
        ]
        for order, count in enumerate(counts[1:], 2):
            size = KEY_BYTES + value_bytes if order < len(counts) else TOP_ENTRY_BYTES
            entries = file.take(header.slots(count) * size, f"{order}-grams")
            self._tables.append((entries.ctypes.data, header.slots(count), size))
        self._fields = np.append(len(counts), np.array(self._tables, np.int64))
        self.address = self._fields.ctypes.data

        self.words = read_words(file, self._word_hashes(slots.view(WORD_ENTRY), words))
        values = unigrams.view("<f4").reshape(counts[0] + 1, -1)[:words]
        if np.isnan(values[:, 0]).any() or not (values[:, 1] <= LARGEST_LOG10).all():
            raise file.damaged("one of its 1-grams has a value that no model has")
        self.check(whole=False)

    def check(self, *, whole: bool) -> None:
        """Refuse an entry that no search would reach, or a value that no model has.

        Without `whole`, only samples of a large table are read.
        """
        for order, count in enumerate(self.file.header.counts[1:], 2):
            table, ranges = self._tables[order], list(_ranges(self._tables[order][1], whole))
            found = _count_entries(table, ranges, usable_cores() if whole else 1)
            is_all = sum(stop - start for start, stop in ranges) == table[1]
            # KenLM does not count the suffixes that it adds, so a table may hold more entries.
            if min(found) < 0 or (is_all and sum(found) < count):
                raise self.file.damaged(f"its table of {order}-grams is not sound")

    def _word_hashes(self, slots: NDArray[Any], words: int) -> NDArray[np.uint64]:
        """Return the hashes of the ids from 1 up."""
        entries, hashes = slots[slots["hash"] != 0], np.zeros(words, np.uint64)
        if len(entries) == words - 1 and (entries["id"] < words).all():
            hashes[entries["id"]] = entries["hash"]
            if _count_sound(self._tables[0], 0, len(slots), 0) >= 0:
                return hashes[1:]
        raise self.file.damaged("its vocabulary's table is not sound")

    def ids_of(self, hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
        return word_ids(self.address, hashes)


def _ranges(slots: int, whole: bool) -> Iterator[tuple[int, int]]:
    if whole or slots <= _SAMPLES * _SAMPLE_SLOTS:
        return ((start, min(start + _TASK_SLOTS, slots)) for start in range(0, slots, _TASK_SLOTS))
    starts = (slots * sample // _SAMPLES for sample in range(_SAMPLES))
    return ((start, start + _SAMPLE_SLOTS) for start in starts)


def _count_entries(table: Table, ranges: list[tuple[int, int]], workers: int) -> list[int]:
    values = 1 if table[2] == TOP_ENTRY_BYTES else 2
    return list(map_in_order(lambda own: _count_sound(table, *own, values), ranges, workers))


@kernel
def _count_sound(table: Table, start: int, stop: int, values: int) -> int:
    """Count the entries in a range of slots. Return -1 if one is out of its place or its range.

    An entry is in its place if no empty slot lies between its first possible slot and itself.
    """
    address, slots, size = table
    run = count = 0  # `run` counts the full slots just before this one.
    while field(address + size * ((start + slots - 1 - run) % slots), 0):
        run += 1
        if run == slots:  # KenLM always leaves an empty slot, at which a failing search ends.
            return -1
    for slot in range(start, stop):
        entry = address + size * slot
        key = uint64(field(entry, 0))
        if key == uint64(0):
            run = 0
            continue
        distance = slot - int64(key % uint64(slots))
        if (distance + slots if distance < 0 else distance) > run:
            return -1
        if values > 0 and np.isnan(value_at(entry + KEY_BYTES)):
            return -1
        if values > 1 and not value_at(entry + KEY_BYTES + 4) <= LARGEST_LOG10:
            return -1
        run, count = run + 1, count + 1
    return count
