"""Keeps the k best words that a kernel offers, among those that are allowed.

A word's rank is one integer that sorts like (score, -id). A min-heap holds the k best so far.
"""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper
from nextword.ngram.tree.layout import Index, Values


@helper
def rank_of(score: float, word: int) -> int:
    """Flipping the magnitude of a negative float makes its bits sort like its value."""
    bits = int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # -0 is 0
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | 0xFFFFFFFF - word


@helper
def score_of(rank: int) -> float:
    bits = rank >> 32
    return float(np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32))


@helper
def replace_worst(heap: NDArray[np.int64], size: int, rank: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        lower = 2 * at + 1
        lower += lower + 1 < size and heap[lower + 1] < heap[lower]
        if heap[lower] >= rank:
            break
        heap[at], at = heap[lower], lower
    heap[at] = rank


@helper
def is_set(bits: NDArray[np.uint8], word: int) -> bool:
    return word >> 3 < len(bits) and (bits[uint64(word >> 3)] >> (word & 7)) & 1 != 0


@allocating_kernel
def allowed_words(words: int, among: Index, is_all: bool, banned: Index) -> NDArray[np.uint8]:
    """Return a bitmap of all ids if `is_all`, or else of those in `among`, without `banned`."""
    bits = np.full((words + 7) >> 3, 255 if is_all else 0, np.uint8)
    bits[-1] &= 255 >> (-words & 7)
    for word in among:
        if word < words:
            bits[word >> 3] |= 1 << (word & 7)
    for word in banned:
        bits[word >> 3] &= ~(1 << (word & 7))
    return bits


@allocating_kernel
def drain(heap: NDArray[np.int64], nothing: int) -> tuple[Index, Values]:
    """Empty the heap, and return the ids and scores that rank above `nothing`, best first."""
    ids, bits, found = np.empty(len(heap), np.uint32), np.empty(len(heap), np.int32), 0
    for last in range(len(heap) - 1, -1, -1):
        rank, score = heap[0], heap[0] >> 32
        ids[last], bits[last] = ~rank, score ^ (score >> 31 & 0x7FFFFFFF)
        found += rank > nothing
        replace_worst(heap, last, heap[last])
    return ids[:found], bits.view(np.float32)[:found]
