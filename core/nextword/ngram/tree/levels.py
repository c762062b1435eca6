"""Grows the tree of contexts that counts a shard's records, and flattens a tree into records.

The records are sorted by predicted word, and then, for each older word in turn, stably by (node so
far, that word). Node, word and position fit in one 64-bit key, which NumPy sorts with SIMD.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, kernel
from nextword.ngram.tree.layout import NO_WORD, Branches, Index
from nextword.ngram.tree.sharding import Records

_KEY_BITS = 64
_SORT_KEYS = 4096


@dataclass(frozen=True)
class Growth:
    """One depth of the tree. A record belongs to every depth up to the length of its context."""

    words: Index  # (nodes,)
    first_node: Index  # (parents + 1,) the parents' `first_child`
    first_successor: Index  # (nodes + 1,)
    successors: Index  # (n-grams,)
    suffixes: Index  # (n-grams,) the row, one depth up, of the n-gram without its oldest word
    first_record: Index  # (n-grams + 1,) into `columns`
    columns: Index  # record indices, stably grouped by n-gram; valid until the next depth


def grow(records: Records) -> Iterator[Growth]:
    """Yield the depths from 0, which is the root, to order - 1."""
    order, size = records.shape
    place_bits = size.bit_length()
    keys = np.empty(size, np.uint64)
    # For the last depth and this one, by sorted position: the record, its node and its n-gram.
    previous, current = np.empty((2, 3, size), np.uint32)
    previous[0], previous[1:] = np.arange(size, dtype=np.uint32), 0
    parents, successors = 1, np.empty(0, np.uint32)
    for depth in range(order):
        word_bits = int(records[depth].max(initial=0)).bit_length() if depth else 32
        node_bits = min(_KEY_BITS - place_bits - word_bits, 31)
        cuts = np.zeros((parents >> node_bits) + 2, np.int64)
        bits = (node_bits, word_bits, place_bits)
        size = _pack(records[depth], previous, size, depth > 0, bits, keys, cuts)
        for start, end in pairwise(cuts.tolist()):
            _sort_within_nodes(keys[start:end], word_bits + place_bits)
        found = np.empty((6, size + 1), np.uint32)
        first_node = np.zeros(parents + 1, np.uint32)
        nodes, ngrams = _scan(keys[:size], previous, current, bits, successors, first_node, found)
        words, first_successor = found[0, :nodes], found[1, : nodes + 1]
        successors, suffixes, first_record = found[2, :ngrams], found[3, :ngrams], found[4]
        if depth == 0:  # the sort word was the predicted one, so each "node" is a successor
            current[1] = 0
            successors, first_successor = words, np.array([0, ngrams], np.uint32)
            words, first_node, nodes = np.zeros(1, np.uint32), np.array([0, 1], np.uint32), 1
        yield Growth(
            words,
            first_node,
            first_successor,
            successors,
            suffixes,
            first_record[: ngrams + 1],
            current[0, :size],
        )
        previous, current, parents = current, previous, nodes


def _sort_within_nodes(keys: NDArray[np.uint64], low_bits: int) -> None:
    """Sort keys that are already in order of node. Short runs of whole nodes sort twice as fast."""
    starts = np.searchsorted(keys, keys[::_SORT_KEYS] >> low_bits << low_bits)
    for start, end in pairwise(dict.fromkeys([*starts.tolist(), len(keys)])):
        keys[start:end].sort()


def first_children(depths: Sequence[Growth]) -> list[Index]:
    """Return each depth's `first_child`, which is known only once the next depth is grown."""
    leaves = np.zeros(len(depths[-1].words) + 1, np.uint32)
    return [*(growth.first_node for growth in depths[1:]), leaves]


@allocating_kernel
def owners_of(firsts: Index) -> Index:
    """Return the run of each row, where run i has the rows from firsts[i] to firsts[i + 1]."""
    runs, run = np.zeros(firsts[-1] + 1, np.uint32), np.uint32(0)
    for at in range(1, len(firsts)):
        runs[firsts[at]] = at
    for row in range(len(runs)):
        runs[row] = run = max(run, runs[row])
    return runs[:-1]


def context_records(levels: Sequence[Branches], depth: int, nodes: Any = slice(None)) -> Records:
    """Return the (depth, nodes) contexts, newest word first. `levels` starts at depth 1."""
    nodes = np.arange(len(levels[depth - 1].words), dtype=np.uint32)[nodes]
    return _traced(levels, nodes, np.empty((depth, len(nodes)), np.int32))


def ngram_records(levels: Sequence[Branches], depth: int, rows: Any = slice(None)) -> Records:
    """Return one depth's n-grams as (depth + 1, rows) records. `levels` starts at depth 1."""
    nodes = owners_of(levels[depth - 1].first_successor)[rows]
    records = np.empty((depth + 1, len(nodes)), np.int32)
    records[0] = levels[depth - 1].successors[rows]
    _traced(levels, nodes, records[1:])
    return records


def _traced(levels: Sequence[Branches], nodes: Index, contexts: Records) -> Records:
    """Fill in the nodes' contexts. `nodes` is overwritten."""
    for place in reversed(range(len(contexts))):
        parents = owners_of(levels[place - 1].first_child) if place else nodes[:0]
        _step_up(levels[place].words, parents, nodes, contexts[place])
    return contexts


@kernel
def _step_up(words: Index, parents: Index, nodes: Index, found: Records) -> None:
    for at in range(len(nodes)):
        found[at] = words[nodes[at]]
        if len(parents):
            nodes[at] = parents[nodes[at]]


@kernel
def _pack(
    older: Records,
    previous: Index,
    size: int,
    drops_short: bool,
    bits: tuple[int, int, int],
    keys: NDArray[np.uint64],
    cuts: NDArray[np.int64],
) -> int:
    """Write a sort key for each record that reaches this depth, and return their number.

    A node's high bits may not fit in the key. `cuts` receives the ranges of keys that share those
    bits, and each range must be sorted apart.
    """
    columns, nodes = previous[0], previous[1]
    node_bits, low_bits, place_bits = uint64(bits[0]), uint64(bits[1] + bits[2]), uint64(bits[2])
    node_mask = (uint64(1) << node_bits) - uint64(1)
    count = uint64(0)
    for place in range(size):
        word, node = older[columns[place]], uint64(nodes[place])
        high = (node & node_mask) << low_bits
        keys[count] = high | uint64(np.uint32(word)) << place_bits | uint64(place)
        count += uint64((word != NO_WORD) | (not drops_short))
        cuts[(node >> node_bits) + uint64(1)] = count
    for block in range(1, len(cuts)):
        cuts[block] = max(cuts[block], cuts[block - 1])
    return int64(count)


@kernel
def _scan(
    keys: NDArray[np.uint64],
    previous: Index,
    current: Index,
    bits: tuple[int, int, int],
    shorter: Index,
    first_node: Index,
    found: Index,
) -> tuple[int, int]:
    """Read the nodes and n-grams off the sorted keys into `found`, and return their numbers.

    A branch on whether a record starts a new one would be unpredictable. So every record is written
    to the next free row, and the row advances only if it does.
    """
    words, first_successor, successors = found[0], found[1], found[2]
    suffixes, first_record, parents = found[3], found[4], found[5]
    one, shift = uint64(1), uint64(bits[2])
    place_mask, word_mask = (one << shift) - one, (one << uint64(bits[1])) - one
    nodes = ngrams = uint64(0)
    last_word = last_parent = last_suffix = ~uint64(0)
    for at in range(len(keys)):
        place, word = keys[at] & place_mask, keys[at] >> shift & word_mask
        parent, suffix = uint64(previous[1, place]), uint64(previous[2, place])
        words[nodes], parents[nodes], first_successor[nodes] = word, parent, ngrams
        suffixes[ngrams], first_record[ngrams] = suffix, at
        is_node = (word != last_word) | (parent != last_parent)
        nodes += uint64(is_node)
        ngrams += uint64(is_node | (suffix != last_suffix))
        current[0, at] = previous[0, place]
        current[1, at], current[2, at] = nodes - one, ngrams - one
        last_word, last_parent, last_suffix = word, parent, suffix
    first_successor[nodes], first_record[ngrams] = ngrams, len(keys)
    for node in range(int64(nodes)):
        first_node[parents[node] + 1] = node + 1
    for parent_end in range(1, len(first_node)):
        first_node[parent_end] = max(first_node[parent_end], first_node[parent_end - 1])
    if len(shorter):
        for row in range(int64(ngrams)):
            successors[row] = shorter[suffixes[row]]
    return int64(nodes), int64(ngrams)
