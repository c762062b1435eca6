"""The hash table from spellings to ids, which vocabularies store and `prepare` grows.

A word of up to 7 bytes is its own 64-bit key, so most look-ups never touch a spelling. Both the
key and the slot of a word are part of the stored format. Look-ups check every index that they
read from a table, so a damaged one gives wrong ids but cannot crash or hang the process.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.text.octets import (
    NEWLINE,
    SPACE,
    Bytes,
    first_bytes,
    first_flagged,
    flag_equal,
    hash_span,
    helper,
    kernel,
    load8,
    mix,
    peek,
    view,
)

Ids = NDArray[np.uint32]
Offsets = NDArray[np.int64]
# slots (a power of two), keys (words,), offsets (words + 1,) into the spellings' bytes
Table = tuple[Ids, NDArray[np.uint64], Offsets, Bytes]

ABSENT = 0xFFFFFFFF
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
def find_word(table: Table, text: Bytes, start: int, end: int, default: int) -> int:
    """The id of the word `text[start:end]`, or `default`. For other kernels to call."""
    slots, keys, _, _ = table
    key = word_key(text, start, end)
    slot = _home(key, slots)
    for _ in range(len(slots)):
        word = np.int64(slots[slot])
        if word >= len(keys):
            break
        if keys[np.uint64(word)] == key and (
            end - start < 8 or _is_spelled(table, word, text, start, end)
        ):
            return word
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return default


@helper
def token_end(text: Bytes, start: int) -> int:
    """The position of the next space or newline, or the end of the text."""
    while start < len(text):
        octet = peek(text, start)
        flags = flag_equal(octet, SPACE) | flag_equal(octet, NEWLINE)
        if flags:
            return start + first_flagged(flags)
        start += 8
    return len(text)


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
def _find_or_add(table: Table, size: int, text: Bytes, start: int, end: int) -> int:
    word = find_word(table, text, start, end, size)
    if word == size:
        slots, keys, offsets, spellings = table
        keys[word] = word_key(text, start, end)
        offsets[word + 1] = offsets[word] + end - start
        for at in range(end - start):
            spellings[offsets[word] + at] = text[start + at]
        _place(slots, keys[word], word)
    return word


@kernel
def _add_words(table: Table, size: int, offsets: Offsets, text: Bytes, ids: Ids) -> int:
    for row in range(len(ids)):
        word = _find_or_add(table, size, text, offsets[row], offsets[row + 1])
        ids[row] = word
        size += word == size
    return size


@kernel
def _add_text(
    table: Table, size: int, text: Bytes, start: int, keep_empty: bool, ids: Ids, count: int
) -> tuple[int, int, int]:
    """Stops early when the table is full. Returns the new size, start and count."""
    while start < len(text) and size < len(table[1]):
        end = token_end(text, start)
        if end > start:
            word = _find_or_add(table, size, text, start, end)
            size += word == size
            ids[count] = word if word > 2 else 0  # a marker within a line is unknown
            count += 1
        if (
            end < len(text)
            and text[end] == NEWLINE
            and (keep_empty or (count and ids[count - 1] != 2))
        ):
            ids[count] = 2
            count += 1
        start = end + 1
    return size, start, count


@kernel
def find_words(table: Table, offsets: Offsets, text: Bytes, default: int, ids: Ids) -> None:
    for row in range(len(ids)):
        ids[row] = find_word(table, text, offsets[row], offsets[row + 1], default)


@kernel
def _count(ids: Ids, counts: NDArray[np.int64]) -> None:
    for at in range(len(ids)):
        counts[ids[at]] += 1


def count_ids(ids: Ids, size: int) -> NDArray[np.int64]:
    """`np.bincount`, without its copy of the ids in 64 bits."""
    counts = np.zeros(size, np.int64)
    _count(ids, counts)
    return counts


@kernel
def _translate(ids: Ids, new_ids: Ids, out: Ids) -> None:
    for at in range(len(ids)):
        out[at] = new_ids[min(ids[at], np.uint32(len(new_ids) - 1))]


def translate_ids(ids: Ids, new_ids: Ids) -> Ids:
    """`new_ids[ids]`, without its copy of the ids in 64 bits."""
    out = np.empty(len(ids), np.uint32)
    _translate(frozen(ids), frozen(new_ids), out)
    return out


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array = array.view()
    array.flags.writeable = False
    return array


class WordTable:
    """Numbers words in the order in which they first come."""

    def __init__(self) -> None:
        self.size = 0
        self._slots: Ids = np.empty(0, np.uint32)
        self._keys = np.empty(0, np.uint64)
        self._offsets = np.zeros(1, np.int64)
        self._spellings: Bytes = np.empty(0, np.uint8)

    def add_words(self, offsets: Offsets, spellings: Bytes) -> Ids:
        ids = np.empty(len(offsets) - 1, np.uint32)
        table = self._with_room(len(ids), len(spellings))
        self.size = _add_words(table, self.size, frozen(offsets), view(spellings), ids)
        return ids

    def add_text(self, text: Bytes, keep_empty_lines: bool) -> Ids:
        """The stream of a text whose tokens are set apart by spaces.

        The table's first three words must be <unk>, <s> and </s>.
        """
        ids = np.empty(len(text) + 1, np.uint32)  # only the pages that are used take memory
        start = count = 0
        while start < len(text):
            table = self._with_room(max(len(text) >> 6, 64), len(text) - start)
            self.size, start, count = _add_text(
                table, self.size, view(text), start, keep_empty_lines, ids, count
            )
        return ids[:count]

    def arrays(self) -> Table:
        """The table without its spare room."""
        offsets = self._offsets[: self.size + 1]
        return self._slots, self._keys[: self.size], offsets, self._spellings[: offsets[-1]]

    def _with_room(self, words: int, spelling_bytes: int) -> Table:
        _, keys, offsets, spellings = self.arrays()
        if self.size + words > len(self._keys) or not len(self._slots):
            capacity = 1 << (self.size + words).bit_length()
            self._keys, self._offsets = _grown(keys, capacity), _grown(offsets, capacity + 1)
            self._slots = np.full(2 * capacity, ABSENT, np.uint32)
            _place_all(self._slots, keys)
        if len(spellings) + spelling_bytes > len(self._spellings):
            self._spellings = _grown(spellings, 2 * len(spellings) + spelling_bytes)
        return self._slots, self._keys, self._offsets, self._spellings


def _grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    grown = np.empty(length, array.dtype)
    grown[: len(array)] = array
    return grown
