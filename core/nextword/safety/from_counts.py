"""Stores the support of an n-gram model: its lone words, and the n-grams that are not lone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.jit.byte_ops import frozen, mix
from nextword.ngram.counting.count_tables import (
    Context,
    CountLevel,
    CountTables,
    read_sums,
    split_nodes,
)
from nextword.ngram.tree.layout import Bounds, Index, bound
from nextword.safety.repeats import Counts, Repeats, with_counts
from nextword.safety.support import SMALL_CORPUS
from nextword.safety.table import HASH_BITS, VALUE_BITS, Entries
from nextword.safety.writing import gather_tables, ngram_hashes, scatter, with_root
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Keys

_BITS = 20  # so that one lone n-gram in a million passes for one that is not


@dataclass(frozen=True)
class SharedNgrams:
    """Each task that estimates a shard calls this with the counts that it has read."""

    tables: Folder
    bounds: Bounds
    units: Counts
    most: int
    scratch: Folder

    @classmethod
    def of(cls, tables: CountTables, scratch: Folder) -> Self | None:
        """Return None if the corpus is too small for anything to be withheld."""
        if tables.word_counts.sum() < SMALL_CORPUS:
            return None
        repeats = Repeats.read(tables.stored)
        return cls(tables.data, tables.bounds, repeats.units, repeats.most, scratch)

    def __call__(self, shard: int, levels: Sequence[CountLevel]) -> None:
        keys, bounds = Vocabulary.load(self.tables).table[1], self.bounds
        parts, shorter = [], ngram_hashes(keys, levels[0].successors)
        for depth, level in enumerate(levels[1:], 1):
            rows = np.flatnonzero(level.counts != 1)
            hashes, entries = np.zeros(len(level.counts), np.uint64), np.empty(len(rows), np.uint64)
            tree = map(frozen, (level.words, level.first_successor, level.suffixes))
            _list_rows(rows, *tree, frozen(level.counts), keys, self.most, shorter, hashes, entries)
            shorter, first, end = hashes, 0, len(rows)
            # A context that spreads over shards is listed by the first, with its whole counts.
            for context, node in split_nodes(bounds, shard, depth).items():
                cuts = np.searchsorted(rows, [level.rows(node).start, level.rows(node).stop])
                first, end = (cuts[1], end) if node == 0 else (first, cuts[0])
                if bound(bounds, shard)[:-1][:depth] != context:
                    parts.append(self._split_ngrams(context, keys))
            parts.append(entries[first:end])
            if self.units.max() > 1:
                parts[-1] = parts[-1][~np.isin(level.counts[rows[first:end]], self.units)]
        scatter(self.scratch, shard, np.concatenate(parts))

    def _split_ngrams(self, context: Context, keys: Keys) -> Entries:
        sums = read_sums(self.tables, context)
        hashes = ngram_hashes(keys, *np.broadcast_arrays(sums.successors, *context))
        return with_counts(hashes, sums.counts, self.most)[~np.isin(sums.counts, self.units)]


def support_of_counts(
    tables: CountTables, words: Vocabulary, order: int, output: Output, executor: Executor
) -> dict[str, FileEntry]:
    """Write the support of a model that has `words`, once `SharedNgrams` has seen every shard."""
    if tables.word_counts.sum() < SMALL_CORPUS:
        return {}
    counted, facts = tables.codec.vocabulary, tables.facts
    lone_words = Repeats.read(tables.stored).lone_words(counted, tables.word_counts)
    if len(words) < len(counted):
        lone_words = lone_words[counted.lookup(words.spellings)]
    most = sum(facts["ngrams"][n] - facts["counts_of_counts"][n][0] for n in range(1, order))
    shards, finish = tables.shards * (order > 1), partial(_without_repeats, tables.stored)
    written = gather_tables(shards, most, _BITS, finish, output, executor)
    return with_root(output.data, written, lone_words, _BITS, order)


def _without_repeats(tables: Stored, counted: Entries) -> Entries:
    return np.delete(counted, Repeats.read(tables).places_in(counted)) & HASH_BITS


@kernel
def _list_rows(
    rows: NDArray[np.int64],
    words: Index,
    first_successor: Index,
    suffixes: Index,
    counts: Counts,
    keys: Keys,
    most: int,
    shorter: Hashes,
    hashes: Hashes,
    entries: Entries,
) -> None:
    """Hash the sorted `rows` of a level from their suffixes, and list them `with_counts`."""
    node = uint64(0)
    for at in range(len(rows)):
        row = uint64(rows[at])
        while first_successor[node + uint64(1)] <= row:
            node += uint64(1)
        hashes[row] = hashed = mix(shorter[suffixes[row]], keys[min(words[node], len(keys) - 1)])
        entries[at] = hashed & HASH_BITS | uint64(counts[row] * (counts[row] <= most)) & VALUE_BITS
