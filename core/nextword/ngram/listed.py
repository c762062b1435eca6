"""Turns the successor lists of a history's contexts into one list of scored words.

The exact tree and the quantised trie each have a kernel, `successor_lists`, that copies out those
lists. What follows is the same for both.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, kernel
from nextword.ngram.tree.layout import Index, Values
from nextword.safety.support import is_lone

# The list of the context of d words is at bounds[d - 1]:bounds[d], sorted by id. Its scores include
# the back-offs of the longer contexts.
Lists = tuple[Index, Values, NDArray[np.int64]]  # words, scores and bounds

_LEAST_REMEMBERED = 256  # rows


class LoneRows:
    """Finds the n-grams of successor lists that only one training sentence held.

    Each row costs several cache misses. Most rows are in the lists of a few frequent contexts, so
    the answers for long lists are remembered, in one bit for each row.
    """

    def __init__(self, support_address: int) -> None:
        self._support = support_address
        self._remembered: dict[bytes, NDArray[np.uint8]] = {}

    def drop(self, lists: Lists, history: Index) -> None:
        """Remove the lone rows from a history's lists, in place."""
        words, _, bounds = lists
        is_lone_row = np.empty(len(words), np.uint8)
        for depth, (start, end) in enumerate(pairwise(bounds.tolist()), 1):
            context, flags = history[-depth:], is_lone_row[start:end]
            if (bits := self._remembered.get(context.tobytes())) is not None:
                flags[:] = np.unpackbits(bits, count=end - start)
            elif start < end:
                _flag_lone(self._support, context, words[start:end], flags)
                if end - start >= _LEAST_REMEMBERED:
                    self._remembered[context.tobytes()] = np.packbits(flags)
        _drop_flagged(lists, is_lone_row)


@kernel
def _flag_lone(support: int, context: Index, words: Index, flags: NDArray[np.uint8]) -> None:
    for row in range(len(words)):
        flags[row] = is_lone(support, context, len(context), np.int64(words[row]))


@kernel
def _drop_flagged(lists: Lists, flags: NDArray[np.uint8]) -> None:
    (words, logprobs, bounds), start, kept = lists, 0, np.uint64(0)
    for depth in range(1, len(bounds)):
        for row in range(np.uint64(start), np.uint64(bounds[depth])):
            words[kept], logprobs[kept] = words[row], logprobs[row]
            kept += np.uint64(flags[row] == 0)
        start, bounds[depth] = bounds[depth], kept


@allocating_kernel
def listed_words(lists: Lists) -> tuple[Index, Values]:
    """Return each listed word once, by rising id, with its score from the longest context."""
    words, logprobs, bounds = lists
    ids, scores = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.float32)
    # Each merge is in place: it writes from far enough in front of the list that it reads.
    first = last = len(ids)
    for depth in range(len(bounds) - 1, 0, -1):
        start, end = bounds[depth - 1], bounds[depth]
        longer = first
        first = at = first - (end - start)
        while start < end or longer < last:
            if longer < last and (start == end or ids[longer] <= words[start]):
                start += start < end and ids[longer] == words[start]
                ids[at], scores[at] = ids[longer], scores[longer]
                longer += 1
            else:
                ids[at], scores[at] = words[start], logprobs[start]
                start += 1
            at += 1
        last = at
    return ids[first:last], scores[first:last]


@kernel
def fill_row(
    words: Index, logprobs: Values, backoff: float, is_floor: bool, unigrams: Values, row: Values
) -> None:
    """Write every word's score into `row`, given the `listed_words` and the others' back-off."""
    for word in range(len(row)):
        row[word] = backoff + (0.0 if is_floor else unigrams[word])
    for at in range(len(words)):
        row[words[at]] = logprobs[at]
