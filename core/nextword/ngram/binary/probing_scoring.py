"""Scores text under a probing file in bulk, with the cache misses of many tokens overlapped.

A block of tokens goes up the orders together. At each, the tokens that may have a longer match
prefetch their slots, and then read them. A token's contexts are the n-grams that the token before
it matched, so their back-offs cost no probe.
"""

from typing import Any

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, cached_jit, helper, kernel
from nextword.jit.intrinsics import prefetch
from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.ngram.binary import probing_lookup as lookup
from nextword.ngram.binary.words import word_hash
from nextword.ngram.kenlm_kernels import word_end
from nextword.ngram.tree.layout import Index, Values

BLOCK = 512

# Rows of the scratch table, which has a column for each token of a block, histories included.
# _FOLLOWS is 1 if the column before is the token's context. _TARGET is the token's place in the
# results, or -1 for a token of a history. _VALUES is the address of its longest match so far.
# _LIVE lists the columns that matched the last order, and _HOME has the first slot of each probe.
_WORD, _FOLLOWS, _TARGET, _KEY, _VALUES, _MATCHED, _LIVE, _HOME = range(8)

Scratch = NDArray[np.int64]


@helper
def _push(block: Scratch, size: int, word: int, follows: bool, target: int) -> int:
    column = uint64(size)
    block[_WORD, column], block[_FOLLOWS, column], block[_TARGET, column] = word, follows, target
    return size + 1


@allocating_kernel
def score_spans(
    model: int, ids: Index, offsets: NDArray[np.int64], history: Index, bos: int, eos: int
) -> tuple[Values, NDArray[np.uint8]]:
    """Return scores and matched orders. Each span follows `history`; `bos` follows each `eos`."""
    logprobs, orders = np.empty(len(ids), np.float32), np.empty(len(ids), np.uint8)
    longest = lookup.order_of(model) - 1  # of a history
    room = min(len(ids), BLOCK) + 2 * longest
    block, backoffs = np.empty((8, room + longest + 2), np.int64), np.empty(room + longest + 2)
    at = span = size = 0
    while at < len(ids):
        first, size = max(size - longest, 0), min(size, longest)
        for column in range(size):  # The end of the last block is the history of this one.
            _push(block, column, block[_WORD, first + column], block[_FOLLOWS, first + column], -1)
        while at < len(ids) and size < room:
            is_start, follows = at == 0, True
            while span < len(offsets) and offsets[span] <= at:
                is_start, span = True, span + 1
            if is_start:
                follows = False
                for place in range(max(len(history) - longest, 0), len(history)):
                    size, follows = _push(block, size, history[place], follows, -1), True
            elif ids[uint64(at - 1)] == eos:
                size = _push(block, size, bos, False, -1)
            size, at = _push(block, size, ids[uint64(at)], follows, at), at + 1
        _match_block(model, block, size, backoffs)
        for column in range(size):
            target = block[_TARGET, column]
            if target >= 0:
                log10 = lookup.log10_of(block[_VALUES, column]) + backoffs[column]
                logprobs[uint64(target)] = log10 * NATS_PER_LOG10
                orders[uint64(target)] = block[_MATCHED, column]
    return logprobs, orders


@kernel
def _match_block(model: int, block: Scratch, size: int, backoffs: NDArray[np.float64]) -> None:
    """Find each column's longest match, and the sum of the back-offs of its longer contexts."""
    words, follows, keys, values = block[_WORD], block[_FOLLOWS], block[_KEY], block[_VALUES]
    matched, live, homes = block[_MATCHED], block[_LIVE], block[_HOME]
    for column in range(size):
        words[column] = lookup.file_id(model, words[column])
        values[column] = lookup.unigram(model, words[column])
        prefetch(values[column])
        keys[column], matched[column], live[column], backoffs[column] = words[column], 1, column, 0
    follows[size], alive = 0, size
    for order in range(2, lookup.order_of(model) + 1):
        table, probes = lookup.table_of(model, order), uint64(0)
        for at in range(alive):
            context = uint64(live[at])
            column = context + uint64(1)
            if follows[column]:
                backoffs[column] += lookup.backoff_of(values[context])
                live[probes] = column
                probes += uint64((matched[column] == order - 1) & lookup.is_suffix(values[column]))
        for at in range(int64(probes)):
            column = uint64(live[at])
            key = lookup.longer_key(uint64(keys[column]), words[column - uint64(order - 1)])
            keys[column], homes[at] = key, lookup.home(table, key)
            lookup.fetch(homes[at])
        alive = 0
        for at in range(int64(probes)):
            column = uint64(live[at])
            found = lookup.find_from(table, homes[at], uint64(keys[column]))
            if found:
                values[column], matched[column], backoffs[column] = found, order, 0
                live[uint64(alive)] = column
                alive += 1


@cached_jit(allocates=True, nogil=False)
def sentence(model: int, bos: int, eos: int, text: Any, has_bos: bool, has_eos: bool) -> float:
    """Return the log10 probability of the words of a text."""
    hashes, size, end = np.empty(len(text) // 2 + 1, np.uint64), 0, 0
    while end < len(text):
        start, end = end, word_end(text, end)
        if end > start:
            hashes[size] = word_hash(text, start, end)
            prefetch(lookup.home(lookup.table_of(model, 0), hashes[size]))
            size += 1
        end += 1
    ids = np.empty(size + 2, np.uint32)
    ids[0], ids[size + 1] = bos, eos
    for at in range(size):
        ids[at + 1] = lookup.word_id(model, hashes[at])
    tokens, history = ids[1 : size + 1 + has_eos], ids[: int64(has_bos)]
    total = 0.0
    for logprob in score_spans(model, tokens, np.empty(0, np.int64), history, bos, -1)[0]:
        total += logprob
    return total / NATS_PER_LOG10
