"""Queries a probing file where it lies: one hash table for each order, with linear probing.

An n-gram's key is a hash of its ids from the predicted word back. An entry is the key, a log10
probability and, below the top order, a back-off. Two signs serve as flags:

- A probability is stored as positive if some longer n-gram ends with this one.
- A back-off of -0.0 means that no longer n-gram starts with this one.

`model` is the address of 64-bit fields: the order, then the address, the number of slots and the
entry size of the vocabulary's table and of each order's. Every read stays within a table, and every
value is brought into range, so a damaged file gives wrong numbers but never a stray read or a NaN.
"""

from typing import Any

import numpy as np
from numba import int64, uint64

from nextword.jit import allocating_kernel, cached_jit, helper, kernel
from nextword.jit.intrinsics import field, prefetch, value_at, word_at
from nextword.ngram.arpa import LOG10_ZERO, NATS_PER_LOG10
from nextword.ngram.binary.header import LARGEST_LOG10
from nextword.ngram.binary.words import Hashes, word_hash
from nextword.ngram.tree.layout import Index, Values
from nextword.safety.support import is_lone

Table = tuple[int, int, int]  # its address, its slots, and the bytes of each

KEY_BYTES = 8
SIGN = 1 << 31
_NEWER, _OLDER = np.uint64(8978948897894561157), np.uint64(17894857484156487943)
AHEAD = 16  # candidates whose bigram is fetched before it is needed


@helper
def order_of(model: int) -> int:
    return field(model, 0)


@helper
def table_of(model: int, order: int) -> Table:
    """Order 0 is the vocabulary's hash table. The unigrams are an array by id, with no keys."""
    return field(model, 3 * order + 1), field(model, 3 * order + 2), field(model, 3 * order + 3)


@helper
def longer_key(key: np.uint64, older: int) -> np.uint64:
    """Return the key of an n-gram with one more word on its left. A unigram's key is its id."""
    return key * _NEWER ^ (uint64(older) + uint64(1)) * _OLDER


@helper
def home(table: Table, key: np.uint64) -> int:
    """Return the address of the first slot that may hold `key`."""
    return table[0] + table[2] * int64(key % uint64(table[1]))


@helper
def fetch(entry: int) -> None:
    prefetch(entry)
    prefetch(entry + 64)  # A search for an absent key reads five slots on average.


@helper
def find_from(table: Table, entry: int, key: np.uint64) -> int:
    """Return the address of a key's values, or 0 if it is absent. `entry` is its `home`."""
    start, slots, size = table
    for _ in range(slots):
        held = uint64(field(entry, 0))
        if held == key:
            return entry + KEY_BYTES
        if held == uint64(0):
            break
        entry = start if entry + size == start + slots * size else entry + size
    return 0


@helper
def find(table: Table, key: np.uint64) -> int:
    return find_from(table, home(table, key), key)


@helper
def file_id(model: int, word: int) -> int:
    """An id past the file's own, such as that of a marker which it lacks, is the unknown word."""
    return int64(word) if uint64(word) < uint64(table_of(model, 1)[1]) else 0


@helper
def unigram(model: int, word: int) -> int:
    """Return the address of the values of a `file_id`."""
    start, _, size = table_of(model, 1)
    return start + size * word


@helper
def _in_range(log10: float) -> float:
    return log10 if abs(log10) <= LARGEST_LOG10 else LOG10_ZERO


@helper
def log10_of(values: int) -> float:
    return _in_range(-abs(value_at(values)))


@helper
def backoff_of(values: int) -> float:
    return _in_range(value_at(values + 4))


@helper
def is_suffix(values: int) -> bool:
    return word_at(values) < SIGN


@helper
def _is_context(values: int) -> bool:
    return word_at(values + 4) != SIGN


@helper
def word_id(model: int, hashed: np.uint64) -> int:
    """Return the id of the word with this hash, or 0, which is the unknown word's."""
    found = find(table_of(model, 0), hashed)
    return file_id(model, word_at(found)) if found else 0


@allocating_kernel
def word_ids(model: int, hashes: Hashes) -> Index:
    ids = np.empty(len(hashes), np.uint32)
    for at in range(len(ids)):
        ids[at] = word_id(model, hashes[at])
    return ids


@helper
def _match(model: int, word: int, ids: Any, start: int, end: int) -> tuple[float, int, int]:
    """Find the longest listed n-gram that ends with `word` after `ids[start:end]`.

    Return its log10 probability, its order, and how many of its words can affect a later score.
    """
    order, key, values = order_of(model), uint64(word), unigram(model, word)
    matched, kept = 1, int64(_is_context(values))
    while matched < min(order, end - start + 1) and is_suffix(values):
        key = longer_key(key, file_id(model, ids[end - matched]))
        found = find(table_of(model, matched + 1), key)
        if not found:
            break
        values, matched = found, matched + 1
        if matched < order and _is_context(values):
            kept = matched
    return log10_of(values), matched, kept


@helper
def _backoffs(model: int, ids: Any, start: int, end: int, least: int) -> tuple[int, float]:
    """Look up the history's contexts of `least` words or more.

    Return the length of the longest that can affect a score, and the sum of their back-offs.
    """
    longest, length, total, key = min(end - start, order_of(model) - 1), 0, 0.0, uint64(0)
    for depth in range(1, longest + 1 if least <= longest else 0):
        word = file_id(model, ids[end - depth])
        key = uint64(word) if depth == 1 else longer_key(key, word)
        if depth >= least:
            values = unigram(model, word) if depth == 1 else find(table_of(model, depth), key)
            if not values:
                break
            total += backoff_of(values)
            length = depth if _is_context(values) else length
    return length, total


@kernel
def reach(model: int, ids: Any, start: int, end: int) -> tuple[int, float]:
    """Return how many of a history's last words can affect a score, and their summed back-offs."""
    length, total = _backoffs(model, ids, start, end, 1)
    return length, total * NATS_PER_LOG10


@kernel
def logprob(model: int, ids: Any, start: int, at: int) -> tuple[float, int]:
    """Return the log-probability and the matched order of `ids[at]` after `ids[start:at]`."""
    log10, matched, _ = _match(model, file_id(model, ids[at]), ids, start, at)
    return (log10 + _backoffs(model, ids, start, at, matched)[1]) * NATS_PER_LOG10, matched


@allocating_kernel
def score_candidates(
    model: int, history: Index, words: Index, logprobs: Values, support: int
) -> None:
    """Write the score of each of `words` after `history`. Each costs a probe or more.

    With the address of a `support`, and not 0, it backs off past the n-grams that are lone.
    """
    end, bigrams = len(history), table_of(model, 2)
    backoffs = np.empty(order_of(model) + 1)  # by the order that matches
    for matched in range(1, len(backoffs)):
        backoffs[matched] = _backoffs(model, history, 0, end, matched)[1]
    for at in range(len(words)):
        if end and at + AHEAD < len(words):
            fetch(home(bigrams, longer_key(uint64(words[at + AHEAD]), history[end - 1])))
        start, logprobs[at] = 0, -np.inf
        while start <= end:
            log10, matched, _ = _match(model, file_id(model, words[at]), history, start, end)
            if not is_lone(support, history, matched - 1, words[at]):
                logprobs[at] = (log10 + backoffs[matched]) * NATS_PER_LOG10
                break
            start = end - matched + 2


@cached_jit(allocates=False, nogil=False)
def step(model: int, before: Any, text: Any, after: Any) -> tuple[float, int, bool]:
    """Score one word from its bytes, with the states and the results of `kenlm_kernels.step`."""
    word, end = word_id(model, word_hash(text, 0, len(text))), int64(before[0]) + 1
    key = uint64(word)
    for order in range(2, min(end, order_of(model)) + 1):
        key = longer_key(key, before[end + 1 - order])
        fetch(home(table_of(model, order), key))
    log10, matched, kept = _match(model, word, before, 1, end)
    log10 += _backoffs(model, before, 1, end, matched)[1]
    # `after` may be `before`, so the ids, which move towards the front, are copied from there.
    for at in range(1, kept):
        after[at] = before[end - kept + at]
    after[kept] = word
    after[0] = kept
    return log10, matched, word == 0
