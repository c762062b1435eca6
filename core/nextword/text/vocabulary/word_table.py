"""The hash table from spellings to ids, which vocabularies store and `prepare` grows.

A word of up to 7 bytes is its own 64-bit key, so most look-ups never touch a spelling. Both the
key and the slot of a word are part of the stored format. Look-ups check every index that they
read from a table, so a damaged one gives wrong ids but cannot crash or hang the process.
"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import (
    NEWLINE,
    SPACE,
    Bytes,
    first_bytes,
    frozen,
    hash_span,
    mix,
    peek,
    positions_of,
    view,
)
from nextword.jit.intrinsics import load8, lowest_bit, prefetch, store8

Ids = NDArray[np.uint32]
Keys = NDArray[np.uint64]
Offsets = NDArray[np.int64]
# slots (a power of two), keys (words,), offsets (words + 1,) into the spellings' bytes
Table = tuple[Ids, NDArray[np.uint64], Offsets, Bytes]

ABSENT = 0xFFFFFFFF
BATCH = 256
_HASHED = np.uint64(0xFF << 56)


@helper
def word_key(text: Bytes, start: int, end: int) -> np.uint64:
    if end - start < 8:
        return first_bytes(peek(text, start), end - start) | np.uint64((end - start) << 56)
    return hash_span(text, start, end) | _HASHED


@helper
def _home(key: np.uint64, slots: Ids) -> np.uint64:
    return mix(key >> np.uint64(29), key) & np.uint64(len(slots) - 1)


@helper
def _is_spelled(table: Table, word: int, text: Bytes, start: int, end: int) -> bool:
    _, _, offsets, spellings = table
    first, length = offsets[word], end - start  # at least 8
    if first < 0 or first > len(spellings) - length or offsets[word + 1] - first != length:
        return False
    for at in range(0, length - 8, 8):
        if load8(spellings, first + at) != load8(text, start + at):
            return False
    return load8(spellings, first + length - 8) == load8(text, end - 8)


@helper
def find_keyed(
    table: Table, key: np.uint64, text: Bytes, start: int, end: int, default: int
) -> int:
    slots, keys, _, _ = table
    slot = _home(key, slots)
    for _ in range(len(slots)):
        word: Any = np.int64(slots[slot])
        if word >= len(keys):
            break
        if keys[np.uint64(word)] == key and (
            end - start < 8 or _is_spelled(table, word, text, start, end)
        ):
            return word
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return default


@helper
def find_word(table: Table, text: Bytes, start: int, end: int, default: int) -> int:
    """Return the id of the word `text[start:end]`, or `default`. Other kernels call this."""
    return find_keyed(table, word_key(text, start, end), text, start, end, default)


@kernel
def next_tokens(text: Bytes, start: int, bounds: Offsets) -> int:
    """Fill `bounds` with `start` and the position after each space or newline that follows."""
    bounds[0], count = start, 0
    while start < len(text) and count <= BATCH - 65:
        bits = positions_of(text, start, SPACE, SPACE) | positions_of(text, start, NEWLINE, NEWLINE)
        while bits:
            count += 1
            bounds[np.uint64(count)] = start + lowest_bit(bits) + 1
            bits &= bits - np.uint64(1)
        start += 64
    if start >= len(text) > bounds[count]:  # the last token has nothing after it
        count += 1
        bounds[count] = len(text) + 1
    return count


@kernel
def fetch_ahead(table: Table, text: Bytes, bounds: Offsets, gap: int, found: Keys) -> None:
    """Fill `found` with a batch's keys and prefetch their entries, so the cache misses overlap.

    Each word ends `gap` bytes before the next one starts.
    """
    for row in range(len(bounds) - 1):
        found[row] = word_key(text, bounds[row], bounds[row + 1] - gap)
    fetch_keys(table, found[: len(bounds) - 1])


@helper
def fetch_keys(table: Table, found: Keys) -> None:
    slots, keys, offsets, _ = table
    for row in range(len(found)):
        prefetch(np.int64(slots.ctypes.data) + 4 * np.int64(_home(found[row], slots)))
    for row in range(len(found)):
        word = np.int64(slots[_home(found[row], slots)])
        prefetch(np.int64(keys.ctypes.data) + 8 * word)
        prefetch(np.int64(offsets.ctypes.data) + 8 * (word if found[row] >= _HASHED else 0))


@helper
def _place(slots: Ids, key: np.uint64, word: int) -> None:
    slot = _home(key, slots)
    while slots[slot] != ABSENT:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    slots[slot] = word


@kernel
def _place_all(slots: Ids, keys: NDArray[np.uint64]) -> None:
    for word in range(len(keys)):
        _place(slots, keys[word], word)


@helper
def _find_or_add(
    table: Table, writable: Table, size: int, key: np.uint64, text: Bytes, start: int, end: int
) -> int:
    word = find_keyed(table, key, text, start, end, size)
    if word == size:
        slots, keys, offsets, spellings = writable
        first = offsets[word]
        keys[word], offsets[word + 1] = key, first + end - start
        for at in range(0, end - start, 8):
            store8(spellings, first + at, peek(text, start + at))
        _place(slots, key, word)
    return word


@kernel
def _add_words(
    table: Table, writable: Table, size: int, offsets: Offsets, text: Bytes, keys: Keys, ids: Ids
) -> int:
    for row in range(len(ids)):
        if row % BATCH == 0:
            fetch_ahead(table, text, offsets[row : row + BATCH + 1], 0, keys)
        start, end = offsets[row], offsets[row + 1]
        ids[row] = word = _find_or_add(table, writable, size, keys[row % BATCH], text, start, end)
        size += word == size
    return size


@kernel
def _add_text(
    table: Table,
    writable: Table,
    size: int,
    text: Bytes,
    start: int,
    keep_empty: bool,
    bounds: Offsets,
    keys: Keys,
    ids: Ids,
    count: int,
) -> tuple[int, int, int]:
    """Add words until the text ends or the table is full. Return the new size, start and count."""
    while start < len(text) and size + BATCH <= len(table[1]):
        tokens = next_tokens(text, start, bounds)
        fetch_ahead(table, text, bounds[: tokens + 1], 1, keys)
        for token in range(tokens):
            end = bounds[token + 1] - 1
            if end > start:
                word = _find_or_add(table, writable, size, keys[token], text, start, end)
                size += word == size
                ids[np.uint64(count)] = word if word > 2 else 0  # a marker within a line is unknown
                count += 1
            is_line_end = end < len(text) and text[np.uint64(end)] == NEWLINE
            if is_line_end and (keep_empty or (count and ids[count - 1] != 2)):
                ids[count] = 2
                count += 1
            start = end + 1
    return size, start, count


@kernel
def find_words(
    table: Table, offsets: Offsets, text: Bytes, default: int, keys: Keys, ids: Ids
) -> None:
    for row in range(len(ids)):
        if row % BATCH == 0:
            fetch_ahead(table, text, offsets[row : row + BATCH + 1], 0, keys)
        ids[row] = find_keyed(
            table, keys[row % BATCH], text, offsets[row], offsets[row + 1], default
        )


class WordTable:
    """Numbers words in the order of their first appearance."""

    def __init__(self) -> None:
        self.size = 0
        self._slots: Ids = np.empty(0, np.uint32)
        self._keys = np.empty(0, np.uint64)
        self._offsets = np.zeros(1, np.int64)
        self._spellings: Bytes = np.empty(0, np.uint8)

    def add_words(self, offsets: Offsets, spellings: Bytes) -> Ids:
        ids = np.empty(len(offsets) - 1, np.uint32)
        tables = self._with_room(len(ids), len(spellings))
        self.size = _add_words(
            *tables, self.size, frozen(offsets), view(spellings), np.empty(BATCH, np.uint64), ids
        )
        return ids

    def add_text(self, text: Bytes, keep_empty_lines: bool) -> Ids:
        """Add a text's space-separated tokens, and return their ids with </s> after each line.

        The table's first three words must be <unk>, <s> and </s>.
        """
        ids = np.empty(len(text) + 1, np.uint32)  # only the pages that are used take memory
        bounds, keys = np.empty(BATCH + 1, np.int64), np.empty(BATCH, np.uint64)
        start = count = 0
        while start < len(text):
            tables = self._with_room(max(len(text) >> 6, BATCH), len(text) - start)
            self.size, start, count = _add_text(
                *tables, self.size, view(text), start, keep_empty_lines, bounds, keys, ids, count
            )
        return ids[:count]

    def arrays(self) -> Table:
        """Return the table's arrays without their spare capacity."""
        offsets = self._offsets[: self.size + 1]
        return self._slots, self._keys[: self.size], offsets, self._spellings[: offsets[-1]]

    def _with_room(self, words: int, spelling_bytes: int) -> tuple[Table, Table]:
        """Return the table read-only, so that its look-ups are compiled once, and writable."""
        _, keys, offsets, spellings = self.arrays()
        if self.size + words > len(self._keys) or not len(self._slots):
            capacity = 1 << (self.size + words).bit_length()
            self._keys, self._offsets = _grown(keys, capacity), _grown(offsets, capacity + 1)
            self._slots = np.full(2 * capacity, ABSENT, np.uint32)
            _place_all(self._slots, keys)
        if len(spellings) + spelling_bytes + 8 > len(self._spellings):
            self._spellings = _grown(spellings, 2 * len(spellings) + spelling_bytes + 8)
        table: Any = self._slots, self._keys, self._offsets, self._spellings
        return cast(Table, tuple(map(frozen, table))), table


def _grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    grown = np.empty(length, array.dtype)
    grown[: len(array)] = array
    return grown
