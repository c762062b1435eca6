"""Turns count tables into a model: the unigrams first, and then each shard on its own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.ngram import counts, layout
from nextword.ngram.counts import Context, CountLevel, CountTables, Sums
from nextword.ngram.layout import NO_WORD, Bounds, Index, Level, Values, WrittenShard, bound
from nextword.ngram.settings import NgramSettings
from nextword.ngram.smoothing import Mask, Probabilities, Smoother
from nextword.storage.folder import Folder
from nextword.text.codec import Codec

_ROOT_FILE = "root.arrow"  # in scratch: by the tables' ids, the probability and the model's id


@dataclass(frozen=True)
class _Node:
    """One context with all its successors, wherever they were counted."""

    successors: Index
    is_kept: Mask
    probabilities: Probabilities
    weight: float


@dataclass(frozen=True)
class Estimation:
    """What every task of one job knows."""

    smoother: Smoother
    tables: Folder
    table_bounds: Bounds
    bounds: Bounds  # the model's
    data: Folder
    scratch: Folder

    @classmethod
    def begin(
        cls, tables: CountTables, settings: NgramSettings, order: int, data: Folder, scratch: Folder
    ) -> tuple[Self, Codec, Values]:
        """Estimate the unigrams, and leave them for the shards' tasks."""
        words, root = tables.codec.vocabulary, tables.root
        is_word = root.counts >= (settings.min_count(1) if settings.min_count(1) > 1 else 0)
        is_word[[words.unk_id, words.bos_id, words.eos_id]] = True
        smoother = Smoother.fit(
            settings, order, int(is_word.sum()) - 1, tables.stored.manifest.info
        )
        uniform = is_word / smoother.words
        uniform[words.bos_id] = 0
        probabilities = _estimate(
            smoother, 1, root, is_word & (root.counts > 0), uniform
        ).probabilities
        probabilities[words.bos_id] = 0

        # A dropped word takes the next kept word's id, which keeps the bounds in order.
        new_ids = (np.cumsum(is_word) - is_word).astype(np.uint32)
        scratch.write_arrays(
            _ROOT_FILE,
            {"probabilities": probabilities, "new_ids": new_ids, "is_word": is_word.view(np.uint8)},
        )
        old = tables.bounds
        follows_dropped = np.cumsum(~is_word[old], axis=1) - ~is_word[old] > 0
        bounds = np.where((old == NO_WORD) | follows_dropped, NO_WORD, new_ids.view(np.int32)[old])
        if not is_word.all():
            words = words.capped(root.counts, None, settings.min_count(1))[0]
        job = cls(smoother, tables.data, old, bounds, data, scratch)
        return job, tables.codec.with_vocabulary(words), _log(probabilities[is_word])

    def finish_shard(self, shard: int) -> WrittenShard:
        """The task that writes one shard of the model. Safe to run again."""
        root = self.scratch.read_arrays(_ROOT_FILE)
        try:
            levels, kept = self._estimate_shard(shard, root["probabilities"])
            if not all(is_kept.all() for is_kept in kept):
                levels = _prune(levels, kept)
            if len(root["new_ids"]) > self.smoother.words + 1:
                levels = [_renumber(level, root["is_word"], root["new_ids"]) for level in levels]
        except LookupError:
            raise layout.damaged(self.tables / layout.shard_name(shard)) from None
        newest = levels[0].words
        if (newest[1:] <= newest[:-1]).any() or newest.max(initial=0) > self.smoother.words:
            raise layout.damaged(self.tables / layout.shard_name(shard))
        return layout.write_shard(self.data, self.bounds, shard, levels)

    def _estimate_shard(
        self, shard: int, unigrams: Probabilities
    ) -> tuple[list[Level], list[Mask]]:
        smoother, levels, kept = self.smoother, [], []
        tables = counts.read_count_shard(self.tables, shard, smoother.order)
        shorter, shared = unigrams[tables[0].successors], dict[Context, _Node]()
        for depth, table in enumerate(tables[1:], 1):
            order = depth + 1
            is_kept = table.counts >= smoother.settings.min_count(order)
            extensions = (
                counts.extensions(tables, depth) if smoother.uses_extensions(order) else None
            )
            lower = shorter.take(table.suffixes)
            shorter, weights = smoother.level(
                order, table.first_successor, table.counts, extensions, is_kept, lower
            )
            level = _level(table, shorter, weights)
            for context, node in counts.split_nodes(self.table_bounds, shard, depth).items():
                whole = shared[context] = self._shared_node(context, shared, unigrams)
                rows = table.rows(node)
                places = np.searchsorted(whole.successors, table.successors[rows])
                shorter[rows], is_kept[rows], level.backoffs[node] = (
                    whole.probabilities[places],
                    False,
                    0,
                )
                if bound(self.table_bounds, shard)[:-1][:depth] != context:  # this shard owns it
                    level, is_kept = _with_last(level, whole), np.append(is_kept, whole.is_kept)
            levels.append(level)
            kept.append(is_kept)
        return levels, kept

    def _shared_node(
        self, context: Context, shared: dict[Context, _Node], unigrams: Probabilities
    ) -> _Node:
        sums, order = counts.read_sums(self.tables, context), len(context) + 1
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
    found, weights = smoother.level(order, firsts, sums.counts, sums.extensions, is_kept, lower)
    return _Node(sums.successors, is_kept, found, weights[0])


def _log(values: Probabilities) -> Values:
    with np.errstate(divide="ignore"):
        return np.log(values, dtype=np.float32)


def _level(table: CountLevel, probabilities: Probabilities, weights: Probabilities) -> Level:
    firsts = (table.first_child, table.first_successor)
    return Level(table.words, _log(weights), *firsts, table.successors, _log(probabilities))


def _with_last(level: Level, node: _Node) -> Level:
    """Give the last node its weight, and append all its successors to its share of them."""
    first_successor = level.first_successor.copy()
    first_successor[-1] += len(node.successors)
    level.backoffs[-1:] = _log(np.array([node.weight]))
    return replace(
        level,
        first_successor=first_successor,
        successors=np.append(level.successors, node.successors),
        logprobs=np.append(level.logprobs, _log(node.probabilities)),
    )


def _prune(levels: list[Level], kept: list[Mask]) -> list[Level]:
    """Only the kept n-grams, and the nodes that lead to one."""
    pruned, children = [], np.zeros(1, np.uint32)
    for level, is_kept in zip(reversed(levels), reversed(kept), strict=True):
        first_successor, first_child = (
            _ranks(is_kept)[level.first_successor],
            children[level.first_child],
        )
        has_successors = np.diff(first_successor) > 0
        is_needed = has_successors | (np.diff(first_child) > 0)
        with_end = np.append(is_needed, True)
        pruned.append(
            Level(
                level.words[is_needed],
                np.where(has_successors, level.backoffs, np.float32(0))[is_needed],
                first_child[with_end],
                first_successor[with_end],
                level.successors[is_kept],
                level.logprobs[is_kept],
            )
        )
        children = _ranks(is_needed)
    return pruned[::-1]


def _renumber(level: Level, is_word: NDArray[np.uint8], new_ids: Index) -> Level:
    if not (is_word[level.words].all() and is_word[level.successors].all()):
        raise UserError(
            "The counts hold an n-gram that is more frequent than one of its words; mend them, or "
            "start --min-counts with 1."
        )
    return replace(level, words=new_ids[level.words], successors=new_ids[level.successors])


def _ranks(is_kept: NDArray[np.bool_]) -> Index:
    """How many are kept before each place, and before the end."""
    ranks = np.zeros(len(is_kept) + 1, np.uint32)
    np.cumsum(is_kept, dtype=np.uint32, out=ranks[1:])
    return ranks
