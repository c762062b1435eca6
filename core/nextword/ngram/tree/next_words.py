"""Finds the words that may follow one history in an exact model: those listed, or the best few."""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, kernel
from nextword.jit.intrinsics import field, value_at, word_at
from nextword.ngram import listed
from nextword.ngram.top_k import allowed_words, drain, is_set, rank_of, replace_worst, score_of
from nextword.ngram.tree import lookup
from nextword.ngram.tree.layout import PEAK_BLOCK, Index, Values
from nextword.ngram.tree.lookup import ROW_BYTES
from nextword.safety.support import is_lone

_SCANS_PER_SEARCH = 24  # rows that a scan reads in the time of one binary search

Lists = NDArray[np.int64]  # (lists, 4): level, address, length and depth, deepest first


@allocating_kernel
def _lists(tree: int, history: Index) -> tuple[Lists, NDArray[np.float64], bool]:
    """Return the history's successor lists, the back-off added to each, and `is_floor`.

    One more weight, the last, is for the unigrams. If `is_floor`, it replaces their scores.
    """
    length = min(len(history), field(tree, lookup.ORDER) - 1)
    path, depth = np.empty((length, 2), np.int64), 0
    level, node = lookup.longer_context(tree, 0, 0, 0, history, 0, len(history))
    while node >= 0:
        path[depth, 0], path[depth, 1] = level, node
        depth += 1
        level, node = lookup.longer_context(tree, level, node, depth, history, 0, len(history))
    lists, weights = np.empty((depth, 4), np.int64), np.empty(depth + 1)
    weights[0] = (length - depth) * lookup.step_backoff(tree)
    for at in range(depth):
        level, node = path[depth - 1 - at, 0], path[depth - 1 - at, 1]
        lists[at, 0], lists[at, 3] = level, depth - at
        lists[at, 1], lists[at, 2] = lookup.successors(level, node)
        weights[at + 1] = weights[at] + (lookup.backoff(level, node) + lookup.step_backoff(tree))
        if lookup.ends_query(tree, level, node):
            return lists[: at + 1], weights[: at + 2], True
    return lists, weights, False


@allocating_kernel
def successor_lists(tree: int, history: Index) -> tuple[listed.Lists, float, bool]:
    """Return the history's lists, the back-off of any other word, and `is_floor` as in `_lists`."""
    lists, weights, is_floor = _lists(tree, history)
    bounds = np.empty(lists[0, 3] + 1 if len(lists) else 1, np.int64)
    bounds[0] = 0
    for depth in range(1, len(bounds)):
        at = len(bounds) - 1 - depth
        bounds[depth] = bounds[depth - 1] + (lists[at, 2] if at < len(lists) else 0)
    words, logprobs = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.float32)
    last_word = field(tree, lookup.WORDS) - 1
    for at in range(len(lists)):
        address, first, weight = lists[at, 1], bounds[lists[at, 3] - 1], weights[at]
        for index in range(lists[at, 2]):
            row, place = address + ROW_BYTES * index, uint64(first + index)
            words[place] = min(word_at(row), last_word)
            logprobs[place] = weight + lookup.row_logprob(row)
    return (words, logprobs, bounds), weights[-1], is_floor


@kernel
def _offer(
    heap: NDArray[np.int64],
    rank: int,
    word: int,
    lists: Lists,
    deeper: int,
    support: int,
    history: Index,
) -> None:
    """Add the word to the heap, unless one of the first `deeper` lists has it and so scores it."""
    for at in range(deeper):
        is_listed = lookup.search(lists[at, 1], lists[at, 2], ROW_BYTES, word)
        if is_listed and not is_lone(support, history, lists[at, 3], word):
            return
    if not is_lone(support, history, lists[deeper, 3] if deeper < len(lists) else 0, word):
        replace_worst(heap, len(heap), rank)


@allocating_kernel
def best_words(
    tree: int,
    peaks: Values,
    history: Index,
    k: int,
    among: Index,
    is_all: bool,
    banned: Index,
    support: int,
) -> tuple[Index, Values]:
    """Return the k >= 1 best of the `allowed_words`, best first, with ties by id and no -inf.

    N-grams that the `support` at that address calls lone are passed over. A block of rows is read
    only if its peak could enter the k best so far.
    """
    lists, weights, is_floor = _lists(tree, history)
    words = field(tree, lookup.WORDS)
    allowed, nothing = allowed_words(words, among, is_all, banned), rank_of(-np.inf, 0)
    heap = np.full(k, nothing, np.int64)
    for at in range(len(lists)):
        level, address, size, weight = lists[at, 0], lists[at, 1], lists[at, 2], weights[at]
        if not is_all and len(among) * _SCANS_PER_SEARCH < size:
            for candidate in among:
                word = int64(candidate)
                row = lookup.search(address, size, ROW_BYTES, word)
                if row and is_set(allowed, word):
                    rank = rank_of(weight + lookup.row_logprob(row), word)
                    if rank > heap[0]:
                        _offer(heap, rank, word, lists, at, support, history)
            continue
        rows = field(level, lookup.ROWS)
        start = (address - rows) // ROW_BYTES
        for block in range(start // PEAK_BLOCK, (start + size + PEAK_BLOCK - 1) // PEAK_BLOCK):
            if rank_of(weight + value_at(field(level, lookup.PEAKS) + 4 * block), 0) <= heap[0]:
                continue
            first = block * PEAK_BLOCK
            for index in range(max(start, first), min(start + size, first + PEAK_BLOCK)):
                row = rows + ROW_BYTES * index
                word = word_at(row)
                rank = rank_of(weight + lookup.row_logprob(row), word)
                if (rank > heap[0]) & is_set(allowed, word):
                    _offer(heap, rank, word, lists, at, support, history)

    weight, is_few = weights[-1], not is_all and len(among) < len(peaks) // 8
    for candidate in among[: len(among) * is_few]:
        word = int64(candidate)
        if is_set(allowed, word):
            rank = rank_of(weight + (0.0 if is_floor else lookup.unigram(tree, word)), word)
            if rank > heap[0]:
                _offer(heap, rank, word, lists, len(lists), support, history)
    # Most of a large vocabulary's blocks fail this cheap test, which leaves room for rounding.
    hopeless = np.float32(-np.inf if is_floor else score_of(heap[0]) - weight - 0.01)
    for block in range(0 if is_few else (words + PEAK_BLOCK - 1) // PEAK_BLOCK):
        if peaks[uint64(block)] < hopeless:
            continue
        first = block * PEAK_BLOCK
        peak = 0.0 if is_floor else np.float64(peaks[block])
        if rank_of(weight + peak, first) <= heap[0]:
            continue
        for byte in range(first >> 3, min((first + PEAK_BLOCK) >> 3, len(allowed))):
            for word in range(8 * byte, 8 * byte + 8 * (allowed[byte] != 0)):
                if is_set(allowed, word):
                    rank = rank_of(weight + (0.0 if is_floor else lookup.unigram(tree, word)), word)
                    if rank > heap[0]:
                        _offer(heap, rank, word, lists, len(lists), support, history)
    return drain(heap, nothing)
