"""Adds the prefixes and suffixes that a model lacks, with the probabilities that it gives them.

No score changes. Counted models list them by construction, and imported ones get them here, so the
code that exports, mixes, prunes or quantises a model may rely on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from nextword.executor import Executor
from nextword.ngram.tree import flat_ngrams, layout
from nextword.ngram.tree.assembly import levels_from_records
from nextword.ngram.tree.layout import Bounds, Level, Values, WrittenShard, read_shard
from nextword.ngram.tree.levels import context_records, ngram_records
from nextword.ngram.tree.mapped import MappedTree
from nextword.ngram.tree.sharding import Records, write_scattered
from nextword.ngram.tree.suffixes import find_suffixes
from nextword.storage.folder import Folder
from nextword.storage.output import Output


@dataclass(frozen=True)
class _Draft:
    """A model whose shards are written but not committed."""

    data: Folder
    scratch: Folder
    order: int
    words: int
    bounds: Bounds

    @cached_property
    def tree(self) -> MappedTree:
        return MappedTree(self.data, self.order, len(self.bounds), layout.Traits())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Draft, (self.data, self.scratch, self.order, self.words, self.bounds)


def add_missing_ngrams(
    output: Output, unigrams: Values, bounds: Bounds, shards: list[WrittenShard], executor: Executor
) -> list[WrittenShard]:
    """Rewrite the shards if any n-gram is missing. Only listed n-grams may have a back-off."""
    if not shards:
        return shards
    layout.write_root(output.data, unigrams, bounds)
    draft = _Draft(output.data, output.scratch, len(shards[0]["ngrams"]) + 1, len(unigrams), bounds)
    task = partial(_scatter_gaps, draft)
    found = executor.map("find gaps", task, range(len(bounds)), output.scratch, unit="shards")
    if not (names := [name for name in found if name]):
        return shards
    levels_of = partial(_filled, draft, names)
    return flat_ngrams.write_shards(output, "fill gaps", bounds, levels_of, executor)


def _scatter_gaps(draft: _Draft, shard: int) -> str | None:
    """Scatter the n-grams that this shard needs and the model lacks. Return the file, if any."""
    levels, gaps = read_shard(draft.data, shard), list[flat_ngrams.Valued]()
    lacking = np.empty((draft.order, 0), np.int32)
    for order in range(draft.order - 1, 1, -1):
        doubtful = np.hstack([_doubtful(levels, order, draft.words), lacking[1:], lacking[:-1]])
        lacking = _distinct(doubtful)
        if lacking.size:
            logprobs, matched = draft.tree.score_records(lacking)
            lacking = lacking[:, matched < order]
            gaps.append((lacking, logprobs[matched < order]))
    records, logprobs = flat_ngrams.stacked(gaps, draft.order)
    if not len(logprobs):
        return None
    write_scattered(draft.scratch, f"gaps-{shard}", draft.bounds, records, logprobs)
    return f"gaps-{shard}"


def _doubtful(levels: list[Level], order: int, vocabulary: int) -> Records:
    """Return the prefixes and suffixes of this order that the shard alone cannot prove listed."""
    level = levels[order - 1]
    nodes = np.flatnonzero((level.backoffs == 0) & (np.diff(level.first_successor) > 0))
    rows = np.flatnonzero(find_suffixes(levels, order, vocabulary)[1])
    parts = [np.empty((order, 0), np.int32)]
    parts += [context_records(levels, order, nodes)] if len(nodes) else []
    parts += [ngram_records(levels, order, rows)[:-1]] if len(rows) else []
    return np.hstack(parts)


def _distinct(records: Records) -> Records:
    records = records[:, np.lexsort(records)]
    is_first = np.ones(records.shape[1], bool)
    is_first[1:] = (records[:, 1:] != records[:, :-1]).any(axis=0)
    return records[:, is_first]


def _filled(draft: _Draft, names: Sequence[str], shard: int) -> list[Level]:
    levels = read_shard(draft.data, shard)
    parts = [flat_ngrams.gather(draft.scratch, names, len(draft.bounds), shard, draft.order)]
    for depth, level in enumerate(levels, 1):
        parts.append((ngram_records(levels, depth), level.logprobs))
        parts.append(flat_ngrams.backoff_records(context_records(levels, depth), level.backoffs))
    return levels_from_records(*flat_ngrams.stacked(parts, draft.order))
