"""Finds the words that follow a word in a probing file, which can only be asked pair by pair.

Every word of the vocabulary has to be tried. A bitmap of the bigrams' keys rules out most of them
within the processor's cache, where each probe of the table itself would miss it.
"""

from functools import lru_cache

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper
from nextword.jit.intrinsics import field
from nextword.ngram.binary.probing_lookup import (
    AHEAD,
    fetch,
    file_id,
    find,
    home,
    longer_key,
    table_of,
)
from nextword.ngram.tree.layout import Index

Bitmap = NDArray[np.uint8]

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # mixes all of a key's bits into its upper half
_REMEMBERED_WORDS = 1024
_SLOTS_PER_PROBE = 4  # making the bitmap reads about this many slots in the time of one probe


class Successors:
    """The bitmap reads the whole table, so it is made only once the probes have cost as much."""

    def __init__(self, model: int, words: int, bigrams: int) -> None:
        self._model, self._words = model, words
        self._searches_left = bigrams // (_SLOTS_PER_PROBE * words)
        self._bitmap: Bitmap | None = None
        self.of = lru_cache(_REMEMBERED_WORDS)(self._search)

    def _search(self, word: int) -> Index:
        """Return, in ascending order, the ids that form a listed bigram after `word`."""
        if self._bitmap is None and self._searches_left <= 0:
            self._bitmap = _bitmap(self._model)
        self._searches_left -= 1
        bitmap = np.full(1, 255, np.uint8) if self._bitmap is None else self._bitmap
        return _successors(self._model, self._words, word, bitmap)


@helper
def _bit_of(key: np.uint64, bitmap: Bitmap) -> tuple[np.uint64, np.uint64]:
    """Return the byte and the mask of a key's bit."""
    mixed = key * _SPREAD >> uint64(32)
    return mixed * uint64(len(bitmap)) >> uint64(32), uint64(1) << (mixed & uint64(7))


@allocating_kernel
def _bitmap(model: int) -> Bitmap:
    """It has a byte for each slot, so about one absent key in twelve passes it."""
    start, slots, size = table_of(model, 2)
    bitmap = np.zeros(slots, np.uint8)
    for entry in range(start, start + slots * size, size):
        byte, mask = _bit_of(uint64(field(entry, 0)), bitmap)
        bitmap[byte] |= mask
    return bitmap


@allocating_kernel
def _successors(model: int, words: int, older: int, bitmap: Bitmap) -> Index:
    ids, bigrams, older = np.empty(words, np.uint32), table_of(model, 2), file_id(model, older)
    passed = found = 0
    for word in range(words):
        byte, mask = _bit_of(longer_key(uint64(file_id(model, word)), older), bitmap)
        ids[passed] = word
        passed += bitmap[byte] & mask != 0
    for at in range(passed):
        if at + AHEAD < passed:
            fetch(home(bigrams, longer_key(uint64(ids[at + AHEAD]), older)))
        ids[found] = ids[at]
        found += find(bigrams, longer_key(uint64(file_id(model, ids[at])), older)) != 0
    return ids[:found].copy()
