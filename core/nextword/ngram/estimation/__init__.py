"""Turns count tables into a model: the unigrams first, and then each shard on its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextword.arrays.memory import keep_freed_memory
from nextword.errors import UserError
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_tables import Context, CountLevel, CountTables, Sums
from nextword.ngram.estimation.smoothing import Mask, Probabilities, Smoother, smoother_class
from nextword.ngram.settings import NgramSettings
from nextword.ngram.tree import layout
from nextword.ngram.tree.filtering import KeptWords, kept_levels
from nextword.ngram.tree.layout import Bounds, Index, Level, Values, WrittenShard, bound
from nextword.storage.folder import Folder, damaged
from nextword.text.codec import Codec

_ROOT_FILE = "root.arrow"  # in scratch: each counted word's probability and its id in the model


@dataclass(frozen=True)
class _Node:
    """A context that spreads over shards, with its successors from all of them."""

    successors: Index
    is_kept: Mask
    probabilities: Probabilities
    weight: float


@dataclass(frozen=True)
class Estimation:
    """The state that all tasks of one estimation job share."""

    smoother: Smoother
    lists_all: bool  # keep even zero counts, which are the prefixes and suffixes of cut-off counts
    tables: Folder
    table_bounds: Bounds
    bounds: Bounds  # the model's
    data: Folder
    scratch: Folder
    observer: Callable[[int, list[CountLevel]], None] | None = None  # of each shard's counts

    @classmethod
    def begin(
        cls, tables: CountTables, settings: NgramSettings, order: int, data: Folder, scratch: Folder
    ) -> tuple[Self, Codec, Values]:
        """Estimate the unigrams, and save them in `scratch` for the shards' tasks."""
        if not tables.is_complete and max(settings.min_counts) > 1:
            raise UserError(
                "These counts are cut off already, or are not those of whole sentences; leave out "
                "--min-counts."
            )
        words, root, least = tables.codec.vocabulary, tables.root, settings.min_count(1)
        is_word = (root.counts >= least) | (least == 1)
        is_word[words.marker_ids] = True
        size = int(is_word.sum()) - 1
        smoother = smoother_class(settings)(settings, order, size, tables.facts)
        uniform = is_word / size
        uniform[words.bos_id] = 0
        unigrams = _estimate(smoother, 1, root, is_word & (root.counts > 0), uniform).probabilities
        unigrams[words.bos_id] = 0

        kept, old = KeptWords(is_word), tables.bounds
        scratch.write_arrays(_ROOT_FILE, {"probabilities": unigrams, "new_ids": kept.new_ids})
        if not is_word.all():
            words = words.capped(root.counts, None, least)[0]
        lists_all = not tables.is_complete and smoother.traits(order).has_arpa_form
        job = cls(smoother, lists_all, tables.data, old, kept.bounds(old), data, scratch)
        return job, tables.codec.with_vocabulary(words), _log(unigrams[is_word])

    def finish_shard(self, shard: int) -> WrittenShard:
        """The task that writes one shard of the model. Safe to run again."""
        keep_freed_memory()
        root = self.scratch.read_arrays(_ROOT_FILE)
        try:
            levels, listed = self._estimate_shard(shard, root["probabilities"])
            if not all(is_listed.all() for is_listed in listed):
                levels = kept_levels(levels, listed)
            if len(ids := root["new_ids"]) > self.smoother.words + 1:
                levels = [
                    replace(level, words=ids[level.words], successors=ids[level.successors])
                    for level in levels
                ]
        except LookupError:
            raise damaged(self.tables / layout.shard_name(shard)) from None
        newest = levels[0].words
        if (newest[1:] <= newest[:-1]).any() or newest.max(initial=0) > self.smoother.words:
            raise damaged(self.tables / layout.shard_name(shard))
        return layout.write_shard(self.data, self.bounds, shard, levels)

    def _estimate_shard(
        self, shard: int, unigrams: Probabilities
    ) -> tuple[list[Level], list[Mask]]:
        """Return the shard's levels, and for each a mask of the n-grams that the model lists."""
        smoother, levels, listed = self.smoother, [], []
        tables = count_tables.read_count_shard(self.tables, shard, smoother.order)
        if self.observer:
            self.observer(shard, tables)
        probs, shared = unigrams[tables[0].successors], dict[Context, _Node]()
        for depth, table in enumerate(tables[1:], 1):
            order, firsts = depth + 1, table.first_successor
            is_kept = table.counts >= smoother.settings.min_count(order)
            is_adjusted = smoother.uses_extensions(order)
            extensions = count_tables.extensions(tables, depth) if is_adjusted else None
            lower = probs.take(table.suffixes)
            probs, weights = smoother.level(order, firsts, table.counts, extensions, is_kept, lower)
            level, is_listed = _level(table, probs, weights), is_kept | self.lists_all
            for context, node in count_tables.split_nodes(self.table_bounds, shard, depth).items():
                whole = shared[context] = self._shared_node(context, shared, unigrams)
                rows = table.rows(node)
                places = np.searchsorted(whole.successors, table.successors[rows])
                probs[rows] = whole.probabilities[places]
                is_listed[rows], level.backoffs[node] = False, 0
                if bound(self.table_bounds, shard)[:-1][:depth] != context:  # this shard owns it
                    level = _with_last(level, whole)
                    is_listed = np.append(is_listed, whole.is_kept | self.lists_all)
            levels.append(level)
            listed.append(is_listed)
        return levels, listed

    def _shared_node(
        self, context: Context, shared: dict[Context, _Node], unigrams: Probabilities
    ) -> _Node:
        sums, order = count_tables.read_sums(self.tables, context), len(context) + 1
        if len(context) == 1:
            lower = unigrams[sums.successors]
        else:
            parent = shared[context[:-1]]
            lower = parent.probabilities[np.searchsorted(parent.successors, sums.successors)]
        is_kept = sums.counts >= self.smoother.settings.min_count(order)
        return _estimate(self.smoother, order, sums, is_kept, lower)


def _estimate(
    smoother: Smoother, order: int, sums: Sums, is_kept: Mask, lower: Probabilities
) -> _Node:
    firsts = np.array([0, len(is_kept)], np.uint32)
    probs, weights = smoother.level(order, firsts, sums.counts, sums.extensions, is_kept, lower)
    return _Node(sums.successors, is_kept, probs, weights[0])


def _log(values: Probabilities) -> Values:
    with np.errstate(divide="ignore"):
        return np.log(values, dtype=np.float32)


def _level(table: CountLevel, probabilities: Probabilities, weights: Probabilities) -> Level:
    branches = (table.words, table.first_child, table.first_successor, table.successors)
    return Level(*branches, _log(weights), _log(probabilities))


def _with_last(level: Level, node: _Node) -> Level:
    """Give the last node its weight and all its successors. The caller masks out its old rows."""
    first_successor = level.first_successor.copy()
    first_successor[-1] += len(node.successors)
    level.backoffs[-1:] = _log(np.array([node.weight]))
    return replace(
        level,
        first_successor=first_successor,
        successors=np.append(level.successors, node.successors),
        logprobs=np.append(level.logprobs, _log(node.probabilities)),
    )
