"""Turns a tree of contexts into the entries of a probing file, one order at a time.

An n-gram's probability and its back-off lie in different shards, and meet in the hash table. The
bytes depend on neither the threads nor the shards. Memory holds one order: 24 bytes an n-gram.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import uint64

from nextword.executor import map_in_order
from nextword.jit import allocating_kernel
from nextword.ngram.binary.export import Export, in_log10
from nextword.ngram.binary.hash_table import IS_SUFFIX, HashTable, Sorted
from nextword.ngram.binary.header import Header
from nextword.ngram.binary.probing_lookup import SIGN, longer_key
from nextword.ngram.binary.words import Hashes
from nextword.ngram.tree.layout import Index, Level, Values
from nextword.ngram.tree.levels import owners_of
from nextword.ngram.tree.suffixes import find_suffixes


def probing_sections(export: Export, header: Header, workers: int) -> Iterator[tuple[Any, int]]:
    """Yield the bytes between the header and the words, each run with its number of n-grams."""
    words, top = len(export.old_ids), len(header.counts)
    table = HashTable(header.slots(words), 3)
    ids = table.sort(export.words.hashes[1:], np.arange(1, words, dtype=np.uint32))
    yield np.array([0, words], "<u4"), 1
    yield from table.regions([ids], [], workers)
    read = map_in_order(export.model.levels, range(export.model.shards), workers)
    shards = [levels[: top - 1] for levels in read]
    yield _unigrams(export, shards), 0
    for order, count in enumerate(header.counts[1:], 2):
        table = HashTable(header.slots(count), 3 if order == top else 4)
        parts = list(map_in_order(partial(_sorted, table, export, order), shards, workers))
        yield from table.regions([p[0] for p in parts], [u for p in parts for u in p[1:]], workers)
        del parts


def _unigrams(export: Export, shards: list[list[Level]]) -> Values:
    log10s, backoffs = export.unigram_values()
    is_suffix = np.zeros(len(log10s), bool)
    for levels in shards:
        is_suffix[export.renumbered(levels[0].successors)] = True
    values = np.zeros((len(log10s) + 1, 2), np.float32)
    values[:-1, 0], values[:-1, 1] = np.copysign(log10s, is_suffix - 0.5), backoffs
    return values


def _sorted(table: HashTable, export: Export, order: int, levels: list[Level]) -> list[Sorted]:
    """Return one shard's entries of an order, and then its updates to that order's entries."""
    contexts, parents = np.empty((1, 0), np.uint32), np.zeros(len(levels[0].words), np.uint32)
    for depth, level in enumerate(levels[: order - 1], 1):
        contexts = _deepen(contexts, parents, export.renumbered(level.words))
        if depth < len(levels):
            parents = owners_of(level.first_child)
    successors = export.renumbered(level.successors)
    keys = _ngram_keys(contexts, owners_of(level.first_successor), successors)
    log10s = in_log10(np.minimum(level.logprobs, 0)).view(np.uint32) | np.uint32(SIGN)
    if order > len(levels) or not len(contexts):
        return [table.sort(keys, log10s)]

    children = levels[order - 1]
    rows, is_missing = find_suffixes(levels, order, len(export.new_ids))
    log10s[rows[~is_missing]] &= ~np.uint32(SIGN)  # a clear sign marks the suffix of a longer one
    # The first node may be a stub, whose own n-grams are the entries of an earlier shard.
    under_first = children.successors[: children.first_successor[level.first_child[1]]]
    of_stub = np.unique(export.renumbered(under_first))
    suffixes = _ngram_keys(contexts, np.zeros(len(of_stub), np.uint32), of_stub)

    oldest, sizes = export.renumbered(children.words), np.diff(children.first_successor)
    own, backoffs = _backoffs(contexts, parents, oldest, sizes, in_log10(children.backoffs))
    return [
        table.sort(keys, log10s),
        table.sort(own, backoffs.view(np.uint32)),
        table.sort(suffixes, np.full(len(suffixes), IS_SUFFIX, np.uint32)),
    ]


@allocating_kernel
def _deepen(contexts: Index, parents: Index, words: Index) -> Index:
    """Return the (nodes, depth) contexts of the next depth, newest word first."""
    depth = contexts.shape[1]
    longer = np.empty((len(words), depth + 1), np.uint32)
    for node in range(len(words)):
        for place in range(depth):
            longer[node, place] = contexts[parents[node], place]
        longer[node, depth] = words[node]
    return longer


@allocating_kernel
def _ngram_keys(contexts: Index, nodes: Index, successors: Index) -> Hashes:
    keys = np.empty(len(successors), np.uint64)
    for row in range(len(keys)):
        key = uint64(successors[row])
        for place in range(contexts.shape[1]):
            key = longer_key(key, contexts[nodes[row], place])
        keys[row] = key
    return keys


@allocating_kernel
def _backoffs(
    contexts: Index, parents: Index, words: Index, successors: Index, backoffs: Values
) -> tuple[Hashes, Values]:
    """Return the keys and back-offs of the next depth's contexts that can affect a score."""
    keys, size = np.empty(len(words), np.uint64), 0
    for node in range(len(keys)):
        key = uint64(contexts[parents[node], 0])
        for place in range(1, contexts.shape[1]):
            key = longer_key(key, contexts[parents[node], place])
        matters = (backoffs[node] != 0) | (successors[node] > 0)
        keys[size], backoffs[size] = longer_key(key, words[node]), backoffs[node]
        size += matters
    return keys[:size], backoffs[:size]
