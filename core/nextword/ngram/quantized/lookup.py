"""Queries of a quantised model's trie, as Numba kernels.

Each order lists its n-grams by first word, then second, and so on, so the successors of an n-gram
are a run of rows in the next order. A bigram's key is its last word. A longer n-gram's key is the
position of its suffix within that suffix's own run, which is small. So a word is looked up from the
shortest history to the longest, and each search gives the key for the next.

`trie` is the address of a header; `level` is that of the fields of one order in one shard. A shard
holds the n-grams of a range of first words. Every position read from a file is clamped.
"""

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper, kernel
from nextword.jit.intrinsics import choose, field, value_at
from nextword.ngram.listed import Lists
from nextword.ngram.quantized import packing
from nextword.ngram.quantized.packing import packed_at
from nextword.ngram.top_k import allowed_words, drain, is_set, rank_of, replace_worst
from nextword.ngram.tree.layout import PEAK_BLOCK, Index, Values
from nextword.ngram.tree.lookup import shard_of, worth_searching
from nextword.ngram.tree.sharding import Records
from nextword.safety.support import is_lone

ORDER, WORDS, UNIGRAMS, SHARDS, LEVELS, HEADS = range(6)
COUNT, LOGPROBS, LOGPROB_BOOK, BACKOFFS, BACKOFF_BOOK, KEYS = range(6)
FIRSTS = KEYS + packing.FIELDS
LEVEL_FIELDS = FIRSTS + packing.FIELDS
LEVEL_BYTES = 8 * LEVEL_FIELDS

Path = NDArray[np.int64]  # (order, 2): the level and row of the history's last 1, 2, ... words


@helper
def decode(level: int, codes: int, row: int) -> float:
    """Return a row's value in LOGPROBS or BACKOFFS. Codes are padded, so reading 8 is safe."""
    return value_at(field(level, codes + 1) + 4 * (field(field(level, codes) + row, 0) & 255))


@helper
def run_of(level: int, row: int) -> tuple[int, int]:
    """Return the start and the end of the row's successors in the next order."""
    end = min(packed_at(level + 8 * FIRSTS, row + 1), field(level + LEVEL_BYTES, COUNT))
    return min(packed_at(level + 8 * FIRSTS, row), end), end


@helper
def _find(level: int, start: int, end: int, key: int) -> int:
    size = worth_searching(end - start, key)
    while size > 1:
        half = size >> 1
        start += choose(packed_at(level + 8 * KEYS, start + half) <= key, half, 0)
        size -= half
    return start if size and packed_at(level + 8 * KEYS, start) == key else -1


@helper
def unigram_row(trie: int, word: int) -> tuple[int, int]:
    shard = shard_of(trie + 8 * HEADS, field(trie, SHARDS), word)
    level = field(trie, LEVELS) + shard * field(trie, ORDER) * LEVEL_BYTES
    return level, word - field(trie, HEADS + shard)


@kernel
def _extend(trie: int, path: Path, depth: int, word: int) -> tuple[float, int]:
    """Return a word's (score, matched order) after `depth` rows of `path`, and advance the path."""
    if not 0 <= word < field(trie, WORDS):
        return -np.inf, 0
    level, row = unigram_row(trie, word)
    total, key, matched = value_at(field(trie, UNIGRAMS) + 4 * word), word, 1
    for at in range(depth):
        context_level, context = path[at, 0], path[at, 1]
        if matched > at:
            path[at, 0], path[at, 1] = level, row
            start, end = run_of(context_level, context)
            level = context_level + LEVEL_BYTES
            row = _find(level, start, end, key)
            if row >= 0:
                total, key, matched = decode(level, LOGPROBS, row), row - start, matched + 1
                continue
        total += decode(context_level, BACKOFFS, context)
    if matched > depth:
        path[depth, 0], path[depth, 1] = level, row
    return total, matched


@helper
def _follow(trie: int, path: Path, history: Index, start: int, end: int) -> int:
    """Set `path` to that of `history[start:end]`, and return its depth."""
    depth = 0
    for at in range(start, end):
        depth = min(_extend(trie, path, depth, np.int64(history[at]))[1], field(trie, ORDER) - 1)
    return depth


@allocating_kernel
def _new_path(trie: int) -> Path:
    return np.empty((field(trie, ORDER), 2), np.int64)


@helper
def _word_of(trie: int, path: Path, at: int, row: int) -> int:
    """Return the last word of a successor of `path[at]`, by following keys down to the bigram."""
    key = packed_at(path[at, 0] + LEVEL_BYTES + 8 * KEYS, row)
    for shorter in range(at - 1, -1, -1):
        level, context = path[shorter, 0], path[shorter, 1]
        key = packed_at(level + LEVEL_BYTES + 8 * KEYS, run_of(level, context)[0] + key)
    return min(key, field(trie, WORDS) - 1)


@allocating_kernel
def logprob(trie: int, ids: Index, start: int, at: int) -> tuple[float, int]:
    """Return the log-probability and the matched order of `ids[at]` after `ids[start:at]`."""
    path = _new_path(trie)
    return _extend(trie, path, _follow(trie, path, ids, start, at), np.int64(ids[at]))


@allocating_kernel
def reach(trie: int, ids: Index, start: int, end: int) -> tuple[int, float]:
    """Return how many of a history's last words can affect a score, and their summed back-offs."""
    path, length, total = _new_path(trie), 0, 0.0
    for at in range(_follow(trie, path, ids, start, end)):
        first, last = run_of(path[at, 0], path[at, 1])
        backoff = decode(path[at, 0], BACKOFFS, path[at, 1])
        length, total = at + 1 if backoff or first < last else length, total + backoff
    return length, total


@allocating_kernel
def _contexts(trie: int, history: Index) -> tuple[Path, NDArray[np.float64]]:
    """Return the history's path and weights: weights[n] sums the back-offs above length n."""
    path = _new_path(trie)
    depth = _follow(trie, path, history, 0, len(history))
    weights = np.zeros(depth + 1)
    for at in range(depth - 1, -1, -1):
        weights[at] = weights[at + 1] + decode(path[at, 0], BACKOFFS, path[at, 1])
    return path[:depth], weights


@allocating_kernel
def successor_lists(trie: int, history: Index) -> tuple[Lists, float, bool]:
    """As `tree.next_words.successor_lists`. A quantised model has no floors."""
    path, weights = _contexts(trie, history)
    bounds = np.empty(len(path) + 1, np.int64)
    bounds[0] = 0
    for at in range(len(path)):
        start, end = run_of(path[at, 0], path[at, 1])
        bounds[at + 1] = bounds[at] + end - start
    words, logprobs = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.float32)
    for at in range(len(path)):
        start, end = run_of(path[at, 0], path[at, 1])
        for row in range(start, end):
            place = bounds[at] + row - start
            words[place] = _word_of(trie, path, at, row)
            logprobs[place] = weights[at + 1] + decode(path[at, 0] + LEVEL_BYTES, LOGPROBS, row)
    return (words, logprobs, bounds), weights[0], False


@kernel
def _offer(
    heap: NDArray[np.int64],
    rank: int,
    path: Path,
    longer: int,
    key: int,
    word: int,
    support: int,
    history: Index,
) -> None:
    """Add a word to the heap, unless the next longer context lists it too and so scores it."""
    if rank > heap[0] and not is_lone(support, history, longer, word):
        if longer < len(path):
            start, end = run_of(path[longer, 0], path[longer, 1])
            is_listed = _find(path[longer, 0] + LEVEL_BYTES, start, end, key) >= 0
            if is_listed and not is_lone(support, history, longer + 1, word):
                return
        replace_worst(heap, len(heap), rank)


@allocating_kernel
def best_words(
    trie: int,
    peaks: Values,
    history: Index,
    k: int,
    among: Index,
    is_all: bool,
    banned: Index,
    support: int,
) -> tuple[Index, Values]:
    """As `tree.next_words.best_words`. Only unigrams have peaks, so other lists are read whole."""
    (path, weights), words = _contexts(trie, history), field(trie, WORDS)
    allowed, nothing = allowed_words(words, among, is_all, banned), rank_of(-np.inf, 0)
    heap = np.full(k, nothing, np.int64)
    for at in range(len(path) - 1, -1, -1):
        start, end = run_of(path[at, 0], path[at, 1])
        for row in range(start, end):
            score = weights[at + 1] + decode(path[at, 0] + LEVEL_BYTES, LOGPROBS, row)
            if rank_of(score, 0) > heap[0]:
                word = _word_of(trie, path, at, row)
                if is_set(allowed, word):
                    rank = rank_of(score, word)
                    _offer(heap, rank, path, at + 1, row - start, word, support, history)
    for block in range(len(peaks)):
        first = block * PEAK_BLOCK
        if rank_of(weights[0] + peaks[block], first) > heap[0]:
            for word in range(first, min(first + PEAK_BLOCK, words)):
                if is_set(allowed, word):
                    score = weights[0] + value_at(field(trie, UNIGRAMS) + 4 * word)
                    _offer(heap, rank_of(score, word), path, 0, word, word, support, history)
    return drain(heap, nothing)


@allocating_kernel
def successors(trie: int, contexts: Records) -> tuple[Values, Index, Index, Values]:
    """Return the contexts' back-offs and successor counts, and the successors' ids and scores."""
    length, size = contexts.shape
    backoffs, counts = np.zeros(size, np.float32), np.zeros(size, np.uint32)
    paths, history = np.empty((size, field(trie, ORDER), 2), np.int64), np.empty(length, np.uint32)
    for column in range(size):
        for place in range(length):
            history[place] = contexts[length - 1 - place, column]
        if _follow(trie, paths[column], history, 0, length) == length:
            level, row = paths[column, length - 1, 0], paths[column, length - 1, 1]
            start, end = run_of(level, row)
            backoffs[column] = decode(level, BACKOFFS, row)
            counts[column] = min(end - start, field(trie, WORDS))
    words, logprobs, at = np.empty(counts.sum(), np.uint32), np.empty(counts.sum(), np.float32), 0
    for column in range(size):
        if counts[column]:
            path = paths[column]
            start = run_of(path[length - 1, 0], path[length - 1, 1])[0]
            for row in range(start, start + counts[column]):
                words[at] = _word_of(trie, path, length - 1, row)
                logprobs[at] = decode(path[length - 1, 0] + LEVEL_BYTES, LOGPROBS, row)
                at += 1
    return backoffs, counts, words, logprobs
