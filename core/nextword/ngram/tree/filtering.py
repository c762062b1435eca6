"""Drops n-grams from a shard's levels, and words from a model's numbering."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.jit.byte_ops import frozen
from nextword.ngram.tree.layout import NO_WORD, Bounds, Index, Level, Values

Mask = NDArray[np.bool_]


class KeptWords(NamedTuple):
    """The part of a vocabulary that a model keeps. The words stay in their order."""

    is_kept: Mask  # by word

    @property
    def new_ids(self) -> Index:
        """A dropped word takes the next kept word's id, which keeps the bounds in order."""
        return (np.cumsum(self.is_kept) - self.is_kept).astype(np.uint32)

    def unigrams(self, logprobs: Values) -> Values:
        """Return the kept words' log-probabilities, normalised again."""
        kept = logprobs[self.is_kept].astype(np.float64)
        return (kept - np.log(np.exp(kept).sum())).astype(np.float32)

    def bounds(self, old: Bounds) -> Bounds:
        """Return the shards' bounds in the new ids. Each ends at its first dropped word."""
        is_dropped = ~self.is_kept.take(old, mode="clip") & (old != NO_WORD)
        follows_dropped = np.cumsum(is_dropped, axis=1) > is_dropped
        ids = np.append(self.new_ids, self.is_kept.sum()).astype(np.int32)[old]
        return np.where((old == NO_WORD) | follows_dropped, NO_WORD, ids).astype(np.int32)


def kept_levels(levels: Sequence[Level], masks: Sequence[Mask]) -> list[Level]:
    """Keep the n-grams that `masks` mark, and the nodes that lead to one.

    A node that is left without successors gets a back-off of 0.
    """
    kept, children = list[Level](), np.zeros(1, np.uint32)  # ranks among the kept nodes below
    for level, is_kept in zip(levels[::-1], masks[::-1], strict=True):
        rows = map(frozen, (level.successors, level.logprobs, level.first_successor))
        successors, logprobs, firsts = _kept_rows(is_kept, *rows)
        found, ranks = _kept_nodes(firsts, frozen(level.first_child), children)
        nodes = found.astype(np.intp)
        own, firsts = nodes[:-1], firsts[nodes]
        backoffs = np.where(firsts[1:] > firsts[:-1], level.backoffs[own], np.float32(0))
        branches = level.words[own], children[level.first_child[nodes]], firsts, successors
        kept.insert(0, Level(*branches, backoffs, logprobs))
        children = ranks
    return kept


@allocating_kernel
def _kept_rows(
    is_kept: Mask, words: Index, logprobs: Values, firsts: Index
) -> tuple[Index, Values, Index]:
    ranks, count = np.empty(len(words) + 1, np.uint32), np.uint64(0)
    kept_words, kept_logprobs = np.empty_like(words), np.empty_like(logprobs)
    for row in range(len(words)):
        ranks[row], kept_words[count], kept_logprobs[count] = count, words[row], logprobs[row]
        count += np.uint64(is_kept[row])
    ranks[-1], kept_firsts = count, np.empty_like(firsts)
    for node in range(len(firsts)):
        kept_firsts[node] = ranks[firsts[node]]
    return kept_words[:count], kept_logprobs[:count], kept_firsts


@allocating_kernel
def _kept_nodes(firsts: Index, first_child: Index, children: Index) -> tuple[Index, Index]:
    """Return the nodes that have rows or children, and then the end; and each node's rank."""
    nodes, ranks, count = np.empty_like(firsts), np.empty_like(firsts), np.uint64(0)
    for node in range(len(firsts) - 1):
        nodes[count], ranks[node] = node, count
        has_children = children[first_child[node + 1]] > children[first_child[node]]
        count += np.uint64((firsts[node + 1] > firsts[node]) | has_children)
    nodes[count], ranks[-1] = len(firsts) - 1, count
    return nodes[: count + np.uint64(1)], ranks
