"""Stores the support of an n-gram model: its lone words, and the n-grams that are not lone."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numba import uint64

from nextword.arrays.hashes import Hashes
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.jit.byte_ops import frozen, mix
from nextword.ngram.counting.count_tables import (
    Context,
    CountLevel,
    CountTables,
    read_count_shard,
    read_sums,
    split_nodes,
)
from nextword.ngram.tree.layout import Bounds, Index, bound
from nextword.safety.repeats import Counts, Repeats, extend_hashes, with_counts
from nextword.safety.support import SMALL_CORPUS
from nextword.safety.table import HASH_BITS, SEED, Entries
from nextword.safety.writing import TableJob, with_root
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Keys

_BITS = 20  # so that one lone n-gram in a million passes for one that is not


def support_of_counts(
    tables: CountTables, words: Vocabulary, order: int, output: Output, executor: Executor
) -> dict[str, FileEntry]:
    """Write the support of a model of `tables` that has `words`, unless the corpus is small."""
    if tables.word_counts.sum() < SMALL_CORPUS:
        return {}
    repeats = Repeats.read(tables.stored)
    listing = partial(_read_entries, tables.data, tables.bounds, order, repeats.units, repeats.most)
    shards, finish = tables.shards * (order > 1), partial(_without_repeats, tables.stored)
    written = TableJob(listing, shards, _BITS, output.data, output.scratch, finish).run(executor)
    counted = tables.codec.vocabulary
    lone_words = repeats.lone_words(counted, tables.word_counts)
    if len(words) < len(counted):
        lone_words = lone_words[counted.lookup(words.spellings)]
    return with_root(output.data, written, lone_words, _BITS, order)


def _read_entries(
    data: Folder, bounds: Bounds, order: int, units: Counts, most: int, shard: int
) -> Entries:
    levels, keys = read_count_shard(data, shard, order), Vocabulary.load(data).table[1]
    listed = _own_ngrams(levels, keys, bounds, shard)
    # A context that spreads over shards is listed by the first of them, with its whole counts.
    for depth in range(1, order):
        for context in split_nodes(bounds, shard, depth):
            if bound(bounds, shard)[:-1][:depth] != context:
                listed.append(_split_ngrams(data, context, keys))
    entries = [with_counts(*part, most)[~np.isin(part[1], units)] for part in listed]
    return np.concatenate(entries)


def _own_ngrams(
    levels: Sequence[CountLevel], keys: Keys, bounds: Bounds, shard: int
) -> list[tuple[Hashes, Counts]]:
    """Return the hashes and counts of the n-grams wholly in a shard, except counts of 1."""
    listed, shorter = [], np.full(len(levels[0].successors), SEED)
    extend_hashes(shorter, keys[levels[0].successors])
    for depth, level in enumerate(levels[1:], 1):
        rows, hashes = np.flatnonzero(level.counts != 1), np.zeros(len(level.counts), np.uint64)
        nodes = frozen(level.words), frozen(level.first_successor)
        _hash_rows(rows, *nodes, frozen(level.suffixes), keys, shorter, hashes)
        for node in split_nodes(bounds, shard, depth).values():
            rows = rows[(rows < level.rows(node).start) | (rows >= level.rows(node).stop)]
        listed.append((hashes[rows], level.counts[rows]))
        shorter = hashes
    return listed


def _split_ngrams(data: Folder, context: Context, keys: Keys) -> tuple[Hashes, Counts]:
    sums = read_sums(data, context)
    hashes = np.full(len(sums.counts), SEED)
    for words in (sums.successors, *(np.full(len(hashes), word) for word in context)):
        extend_hashes(hashes, keys[words])
    return hashes, sums.counts


def _without_repeats(tables: Stored, counted: Entries) -> Entries:
    return counted[~Repeats.read(tables).are_repeats(counted)] & HASH_BITS


@kernel
def _hash_rows(
    rows: Counts,
    words: Index,
    first_successor: Index,
    suffixes: Index,
    keys: Keys,
    shorter: Hashes,
    hashes: Hashes,
) -> None:
    """Hash the sorted `rows` of a level from their suffixes, whose hashes are in `shorter`."""
    node = uint64(0)
    for row in rows:
        while first_successor[node + uint64(1)] <= row:
            node += uint64(1)
        hashes[uint64(row)] = mix(
            shorter[suffixes[uint64(row)]], keys[min(words[node], len(keys) - 1)]
        )
