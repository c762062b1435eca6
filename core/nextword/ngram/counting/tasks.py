"""The tasks that make count tables: sample, scatter, count a shard, and sum what shards share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.memory import keep_freed_memory
from nextword.jit import kernel
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_tables import SMALL_COUNTS, Context, CountLevel, Counts, Sums
from nextword.ngram.counting.folding import fold_repeats
from nextword.ngram.counting.routes import SCATTERED, Route
from nextword.ngram.tree.layout import Bounds, Index, bound
from nextword.ngram.tree.sharding import Packets, Records, write_scattered
from nextword.storage.folder import FileEntry, Folder

Weighted = tuple[Records, Counts | None]  # records and their weights; None if all are 1

_FILES_AT_A_TIME = 32


class RecordSet(NamedTuple):
    """One task's share of the input. It fits in memory, and is described in a few bytes."""

    size: int  # about how many records it has
    read: Callable[[count_tables.Pick], Weighted]  # returns the picked records


class CountedFile(TypedDict):
    """A file, and by order the statistics of the n-grams whose whole counts it holds."""

    file: FileEntry
    statistics: list[list[int]]  # (order, 1 + 2 * SMALL_COUNTS); see `_statistics`


@dataclass(frozen=True)
class CountJob:
    """The state that all tasks of one counting job share. Each method is a task, safe to rerun."""

    order: int
    words: int
    bounds: Bounds
    most_records: int  # a shard with more has its duplicates summed while it is read
    data: Folder
    scratch: Folder

    def scatter(self, task: tuple[int, RecordSet]) -> list[int]:
        keep_freed_memory()
        index, part = task
        records, weights = part.read(count_tables.pick_all)
        if weights is None:
            records, weights = fold_repeats(np.ascontiguousarray(records))
        return write_scattered(self.scratch, f"{SCATTERED}/{index}", self.bounds, records, weights)

    def regroup(self, task: tuple[str, Route]) -> None:
        """Gather a range of shards' records from many files into one, which has larger packets."""
        keep_freed_memory()
        name, route = task
        batches = [batch for shard in self._received(route) for batch in shard]
        write_scattered(self.scratch, name, self.bounds, *_concatenated(batches))

    def count(self, route: Route) -> list[CountedFile]:
        keep_freed_memory()
        return [
            self._write(shard, _count_batches(batches, self.most_records))
            for shard, batches in zip(route.shards, self._received(route), strict=True)
        ]

    def _received(self, route: Route) -> Iterator[Iterable[Weighted]]:
        """Yield each shard's records in batches. A shard that is alone may not fit in memory."""
        read = partial(Packets.read, self.scratch, shards=len(self.bounds), wanted=route.shards)
        names = [f"{route.folder}/{file}" for file in route.files]
        step = _FILES_AT_A_TIME if len(route.shards) == 1 else len(names)
        groups = (names[start : start + step] for start in range(0, len(names), step))
        packets: Iterable[Packets] = map(read, groups)
        packets = list(packets) if len(route.shards) > 1 else packets
        for index in range(len(route.shards)):
            yield map(methodcaller("unpack", index, self.order, np.int64), packets)

    def _write(self, shard: int, levels: list[CountLevel]) -> CountedFile:
        statistics = []
        for depth, level in enumerate(levels):
            extensions = count_tables.extensions(levels, depth)
            is_whole = np.ones(len(level.counts), bool)
            for context, node in count_tables.split_nodes(self.bounds, shard, depth).items():
                rows = level.rows(node)
                share = Sums(level.successors[rows], level.counts[rows], extensions[rows])
                self._shares(shard).write_arrays(count_tables.sums_name(context), vars(share))
                is_whole[rows] = False
            statistics.append(_statistics(level.counts, extensions, is_whole))
        file = count_tables.write_count_shard(self.data, shard, levels)
        return {"file": file, "statistics": statistics}

    def sum_shares(self, context: Context) -> CountedFile:
        """Add up the shares of a context that spreads over shards."""
        holders = shared_contexts(self.bounds)
        total, extensions = np.zeros((2, self.words), np.int64)
        is_listed = np.full(self.words, not context)
        for shard in holders[context]:
            share = count_tables.read_sums(self._shares(shard), context)
            _add(share.successors, share.counts, share.extensions, total, extensions, is_listed)
        # A child context that also spreads over shards added an extension in each. Keep only one.
        for child in (child for child in holders if child and child[:-1] == context):
            is_seen = np.zeros(self.words, bool)
            for shard in holders[child]:
                share = count_tables.read_sums(self._shares(shard), child)
                words = share.successors.astype(np.intp)
                extensions[words] -= is_seen[words]
                is_seen[words] = True
        successors = np.flatnonzero(is_listed).astype(np.uint32)
        sums = Sums(successors, total[is_listed], extensions[is_listed])
        statistics = [[0] * (1 + 2 * SMALL_COUNTS)] * self.order
        statistics[len(context)] = _statistics(sums.counts, sums.extensions, sums.counts > 0)
        file = self.data.write_arrays(count_tables.sums_name(context), vars(sums))
        return {"file": file, "statistics": statistics}

    def _shares(self, shard: int) -> Folder:
        return self.scratch / f"shares/{shard}"


def sample_contexts(task: tuple[int, RecordSet, float]) -> list[list[int]]:
    """Return the contexts of a seeded random sample of a record set."""
    index, part, share = task
    draw = np.random.default_rng(index).integers
    records, _ = part.read(lambda size: draw(max(size, 1), size=math.ceil(size * share)))
    return records[1:].tolist()


def shared_contexts(bounds: Bounds) -> dict[Context, list[int]]:
    """Map the root, and each context that spreads over shards, to the shards that hold it."""
    holders: dict[Context, list[int]] = {(): list(range(len(bounds)))}
    for shard in np.flatnonzero((bounds[:, 1:] >= 0).any(axis=1)).tolist():
        path = bound(bounds, shard)
        for depth in range(1, len(path)):
            holders.setdefault(path[:depth], [shard - 1]).append(shard)
    return holders


def summarise(tallies: Sequence[CountedFile]) -> dict[str, Any]:
    """Return, by order, the number of n-grams and the counts of raw and of adjusted counts."""
    total = np.sum([tally["statistics"] for tally in tallies], axis=0)
    return {
        "ngrams": total[:, 0].tolist(),
        "counts_of_counts": total[:, 1 : 1 + SMALL_COUNTS].tolist(),
        "counts_of_adjusted_counts": total[:, 1 + SMALL_COUNTS :].tolist(),
    }


def _count_batches(batches: Iterable[Weighted], most_records: int) -> list[CountLevel]:
    """Count a shard's records, summing duplicates on the way to bound the memory.

    One whole context, such as `<s>`, cannot be split, so a shard may receive any number of records.
    Few of them are distinct then.
    """
    held, unfolded = list[Weighted](), 0
    for batch in batches:
        if unfolded > most_records:
            levels = count_tables.count_records(*_concatenated(held))
            held, unfolded = [count_tables.weighted_records(levels)], 0
        held.append(batch)
        unfolded += batch[0].shape[1]
    return count_tables.count_records(*_concatenated(held))


def _concatenated(batches: list[Weighted]) -> Weighted:
    if len(batches) == 1:
        return batches[0]
    records = np.concatenate([records for records, _ in batches], axis=1)
    if all(weights is None for _, weights in batches):
        return records, None
    each = [np.ones(part.shape[1], np.int64) if given is None else given for part, given in batches]
    return records, np.concatenate(each)


@kernel
def _add(
    words: Index,
    counts: Counts,
    extensions: NDArray[Any],
    total: Counts,
    all_extensions: Counts,
    is_listed: NDArray[np.bool_],
) -> None:
    for row, word in enumerate(words):
        total[word] += counts[row]
        all_extensions[word] += extensions[row]
        is_listed[word] = True


def _statistics(raw: Counts, extensions: NDArray[Any], is_counted: NDArray[np.bool_]) -> list[int]:
    """Return the number of n-grams, their counts of raw counts, and those of adjusted counts."""
    small, extended = (
        np.minimum(values, SMALL_COUNTS + 1).astype(np.uint8) * is_counted
        for values in (raw, extensions)
    )
    adjusted = extended + small * (extended == 0)
    tallies = (
        np.count_nonzero(values == count)
        for values in (small, adjusted)
        for count in range(1, SMALL_COUNTS + 1)
    )
    return [int(np.count_nonzero(small)), *map(int, tallies)]
