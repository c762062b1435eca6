"""Links a slab's contexts to the n-grams that spell them.

A context is a node of one slab, and as an n-gram it is a row of another. So each slab sends its
nodes' hashes to the slabs that list them. Nodes are in order of their words from the newest back,
and a stable sort by predicted word puts a slab's rows into that same order. The hashes that a slab
receives are therefore a subsequence of its sorted rows' hashes, and one pass pairs them up. A hash
is compared only with the next one expected, so a false match has a chance of about 2^-64 a row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper
from nextword.jit.intrinsics import choose
from nextword.ngram.slabs import Slab, Slabs
from nextword.ngram.slabs.packets import Counts
from nextword.ngram.tree.layout import NO_WORD, Index, Level
from nextword.ngram.tree.levels import owners_of
from nextword.storage.folder import damaged

Hashes = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15  # an n-gram's hash is a polynomial in this, with the newest word lowest


class Requests(NamedTuple):
    """One depth's nodes, by the slab that lists each as an n-gram or borrows that n-gram."""

    nodes: Index
    hashes: Hashes
    counts: Counts  # for each slab


def node_hashes(levels: list[Level]) -> Iterator[tuple[Index, Hashes]]:
    """Yield each depth's parents and the hashes of its contexts."""
    parents, hashes = np.zeros(len(levels[0].words), np.uint32), np.zeros(1, np.uint64)
    for depth, level in enumerate(levels):
        parents = owners_of(levels[depth - 1].first_child) if depth else parents
        hashes = _with_older(hashes, parents, level.words, np.uint64(pow(_BASE, depth, 1 << 64)))
        yield parents, hashes


def requests(slabs: Slabs, slab: Slab, *, by_backoff: bool = False) -> Iterator[Requests]:
    """Yield, for each depth from 2, the nodes that have successors, or else a back-off."""
    bounds = np.full((slabs.order + slabs.bounds.shape[1], len(slabs)), NO_WORD, np.int64)
    bounds[: slabs.bounds.shape[1]] = slabs.bounds.T
    places = 2 * bounds[:-1] + (bounds[1:] != NO_WORD)  # a bound that goes on follows its word
    spans = np.tile(np.array([0, len(slabs) - 1], np.uint16), (len(slab.levels[0].words), 1))
    for depth, (parents, hashes) in enumerate(node_hashes(slab.levels), 1):
        if depth > 1:
            level = slab.levels[depth - 1]
            spans = _narrowed(spans, parents, level.words, places[depth - 2])
            firsts = level.first_successor
            is_wanted = level.backoffs != 0 if by_backoff else firsts[1:] > firsts[:-1]
            is_wanted[: depth <= slab.stubs] = False
            yield Requests(*_by_slab(spans, is_wanted, hashes, len(slabs)))


def matching_rows(
    slabs: Slabs, words: Index, nodes: Index, contexts: Hashes, wanted: Hashes
) -> Index:
    """Return the row of each `wanted` n-gram, from the rows' words and nodes and their hashes."""
    rows = _match(words, nodes, contexts, wanted, slabs.words)
    if len(rows) < len(wanted):
        raise damaged(slabs.stored.data, "has a context that it does not list as an n-gram")
    return rows


@helper
def _scrambled(word: int) -> np.uint64:
    bits = (uint64(word) + uint64(1)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(29)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(32)


@allocating_kernel
def _with_older(above: Hashes, parents: Index, words: Index, power: np.uint64) -> Hashes:
    hashes = np.empty(len(words), np.uint64)
    for node in range(len(words)):
        hashes[node] = above[parents[node]] + _scrambled(words[node]) * power
    return hashes


@allocating_kernel
def _narrowed(
    above: NDArray[np.uint16], parents: Index, words: Index, places: Counts
) -> NDArray[np.uint16]:
    """Return the first and last slab that hold each node's context less its newest word.

    The bounds within the parent's span, after the first, all start with the parent's words.
    """
    spans = np.empty((len(words), 2), np.uint16)
    for node in range(len(words)):
        first, last = int64(above[parents[node], 0]), int64(above[parents[node], 1])
        if first < last:
            place, size, end = 2 * int64(words[node]), last - first + 1, last
            while size > 1:
                half = size >> 1
                first += choose(places[uint64(first + half)] <= place, half, 0)
                size -= half
            last = first
            while last < end and places[uint64(last + 1)] == place + 1:
                last += 1
        spans[node, 0], spans[node, 1] = first, last
    return spans


@allocating_kernel
def _by_slab(
    spans: NDArray[np.uint16], is_wanted: NDArray[np.bool_], hashes: Hashes, slabs: int
) -> tuple[Index, Hashes, Counts]:
    counts = np.zeros(slabs, np.int64)
    for node in range(len(spans)):
        counts[spans[node, 0]] += is_wanted[node]
        for slab in range(spans[node, 0], spans[node, 1]):
            counts[slab + 1] += is_wanted[node]
    ends = np.cumsum(counts)
    nodes, sent = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.uint64)
    ends -= counts
    for node in range(len(spans)):
        slab = uint64(spans[node, 0])
        while is_wanted[node] and slab <= spans[node, 1]:
            at = uint64(ends[slab])
            nodes[at], sent[at] = node, hashes[node]
            ends[slab] += 1
            slab += uint64(1)
    return nodes, sent, counts


@allocating_kernel
def _match(words: Index, nodes: Index, contexts: Hashes, wanted: Hashes, vocabulary: int) -> Index:
    ends, total = np.zeros(vocabulary, np.uint32), np.uint32(0)
    for word in words:
        ends[word] += 1
    for word in range(vocabulary):
        ends[word], total = total, np.uint32(total + ends[word])
    rows, hashes = np.empty(len(words), np.uint32), np.empty(len(words), np.uint64)
    for row in range(len(words)):
        at = ends[words[row]]
        rows[at], ends[words[row]] = row, at + 1
        hashes[at] = contexts[nodes[row]] * uint64(_BASE) + _scrambled(words[row])
    found = uint64(0)
    for at in range(len(words)):
        if found == len(wanted):
            break
        rows[found] = rows[at]
        found += uint64(hashes[at] == wanted[found])
    return rows[:found]
