"""Count tables: raw counts in the model's tree of contexts, with the same shards and sort orders.

Each shard counts its own records, from the root down. So the root, and any context that spreads
over shards, holds only part of its counts there; its sums are stored in a file of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.escapes import pack, unpack
from nextword.arrays.indexing import occurrences
from nextword.jit import kernel
from nextword.ngram.tree.layout import NO_WORD, Bounds, Branches, Index, bound, shard_name, spans
from nextword.ngram.tree.levels import first_children, grow, ngram_records
from nextword.ngram.tree.sharding import Records
from nextword.storage.facts import CountFacts
from nextword.storage.folder import FileEntry, Folder, PathLike, damaged
from nextword.storage.manifest import MANIFEST, Stored, open_stored
from nextword.text.codec import Codec

KIND = "counts"
BOUNDS_FILE = "bounds.arrow"
SMALL_COUNTS = 8  # counts of counts are kept from 1 to this


Counts = NDArray[np.int64]
Context = tuple[int, ...]  # newest word first
Pick = Callable[[int], Any]  # given a number of records, returns indices or a slice of them


@dataclass(frozen=True)
class CountLevel(Branches):
    """One depth of a shard's counts. The levels start at depth 0, whose one node is the root."""

    suffixes: Index  # (n-grams,) the row, one depth up, of the n-gram without its oldest word
    counts: Counts

    def rows(self, node: int) -> slice:
        """Return the successor rows of the first node (`node` is 0) or of the last (-1)."""
        start, end = self.first_successor[:2] if node == 0 else self.first_successor[-2:]
        return slice(int(start), int(end))


@dataclass(frozen=True)
class Sums:
    """The successors of a context that spreads over shards. The root lists every word id."""

    successors: Index
    counts: Counts
    extensions: NDArray[Any]  # distinct words seen before each n-gram


class CountTables:
    def __init__(self, stored: Stored) -> None:
        self.stored, self.data, self.facts = stored, stored.data, stored.facts(CountFacts)
        facts, self.codec = self.facts, Codec.load(self.data)
        self.shard_sizes, self.is_complete = facts["shard_sizes"], facts["is_complete"]
        self.order, self.shards = len(facts["ngrams"]), len(self.shard_sizes)
        try:
            for by_order in (facts["counts_of_counts"], facts["counts_of_adjusted_counts"]):
                np.array(by_order, np.int64).reshape(self.order, SMALL_COUNTS)
            bounds = self.data.read_arrays(BOUNDS_FILE)["bounds"]
            self.bounds: Bounds = bounds.reshape(self.shards, max(self.order - 1, 1))
        except (KeyError, ValueError, OverflowError):
            raise damaged(stored.root / MANIFEST) from None
        words = len(self.codec.vocabulary)
        if not (self.order and NO_WORD <= self.bounds.min() <= self.bounds.max() < words):
            raise damaged(self.data / BOUNDS_FILE)

    @classmethod
    def open(cls, location: PathLike | Folder) -> Self:
        return cls(open_stored(location, KIND))

    def __reduce__(self) -> tuple[type[Self], tuple[Stored]]:
        return type(self), (self.stored,)

    def __fspath__(self) -> str:
        return self.stored.__fspath__()

    def __repr__(self) -> str:
        return f"<counts of {sum(self.facts['ngrams']):,} n-grams in {self.stored.root}>"

    @cached_property
    def root(self) -> Sums:
        root = read_sums(self.data, ())
        if len(root.counts) != len(self.codec.vocabulary):
            raise damaged(self.data / sums_name(()))
        return root

    @property
    def word_counts(self) -> Counts:
        return self.root.counts


def count_records(records: Records, weights: Counts | None = None) -> list[CountLevel]:
    """Count records. Each adds its weight, or 1, to its n-gram and to all of its suffixes."""
    depths, counts = [], []
    for growth in grow(records):
        before: NDArray[Any] = growth.first_record
        if weights is not None:
            running = np.empty(len(growth.columns) + 1, np.int64)
            _accumulate(weights, growth.columns, running)
            before = running.take(before)
        depths.append(growth)
        counts.append(np.diff(before))
    return [
        CountLevel(at.words, first_child, at.first_successor, at.successors, at.suffixes, totals)
        for at, first_child, totals in zip(depths, first_children(depths), counts, strict=True)
    ]


def pick_all(_: int) -> slice:
    return slice(None)


def weighted_records(levels: Sequence[CountLevel], pick: Pick = pick_all) -> tuple[Records, Counts]:
    """Return the fewest weighted records that `count_records` turns into these levels."""
    parts, weights = [], []
    for depth, level in enumerate(levels):
        own, is_leaf = level.counts.astype(np.int64), extensions(levels, depth) == 0
        if depth + 1 < len(levels):
            longer = levels[depth + 1]
            np.subtract.at(own, longer.suffixes, longer.counts.astype(np.int64))
        rows = np.flatnonzero((own != 0) | is_leaf)
        rows = rows[pick(len(rows))]
        part = np.full((len(levels), len(rows)), NO_WORD, np.int32)
        part[: depth + 1] = (
            ngram_records(levels[1:], depth, rows) if depth else level.successors[rows]
        )
        parts.append(part)
        weights.append(own[rows])
    return np.concatenate(parts, axis=1), np.concatenate(weights)


def extensions(levels: Sequence[CountLevel], depth: int) -> Index:
    """Return, for each n-gram of a depth, how many distinct words precede it in this shard."""
    longer = levels[depth + 1].suffixes if depth + 1 < len(levels) else np.empty(0, np.uint32)
    return occurrences(longer, len(levels[depth].successors))


def split_nodes(bounds: Bounds, shard: int, depth: int) -> dict[Context, int]:
    """Map each context of a depth that the shard shares with others to its node, 0 or -1."""
    edges = ((bound(bounds, shard + 1), -1), (bound(bounds, shard), 0))
    return {path[:depth]: node for path, node in edges if len(path) > depth} if depth else {(): 0}


def write_count_shard(data: Folder, shard: int, levels: Sequence[CountLevel]) -> FileEntry:
    """Store runs by length, and successors only at the root: an n-gram's is its suffix's."""
    arrays = {"successors": levels[0].successors}
    for depth, level in enumerate(levels):
        arrays |= {f"words{depth}": level.words, f"suffixes{depth}": level.suffixes}
        arrays |= _as_bytes(f"counts{depth}", level.counts)
        arrays |= _as_bytes(f"ngrams{depth}", np.diff(level.first_successor))
        if depth + 1 < len(levels):
            arrays |= _as_bytes(f"children{depth}", np.diff(level.first_child))
    return data.write_arrays(shard_name(shard), arrays)


def read_count_shard(data: Folder, shard: int, order: int) -> list[CountLevel]:
    """Return the first `order` levels, checked so that kernels can trust their rows."""
    arrays, levels = data.read_arrays(shard_name(shard)), list[CountLevel]()
    try:
        for depth in range(order):
            words, suffixes = arrays[f"words{depth}"], arrays[f"suffixes{depth}"]
            successors = levels[-1].successors.take(suffixes) if depth else arrays["successors"]
            totals = _from_bytes(arrays, f"counts{depth}", np.int64)
            first_successor = _firsts(arrays, f"ngrams{depth}", len(successors))
            first_child = np.zeros(len(words) + 1, np.uint32)
            if depth + 1 < order:
                first_child = _firsts(arrays, f"children{depth}", len(arrays[f"words{depth + 1}"]))
            if not (
                len(first_child) == len(first_successor) == len(words) + 1
                and len(totals) == len(successors)
                and words.dtype == suffixes.dtype == successors.dtype == np.uint32
            ):
                raise ValueError
            levels.append(
                CountLevel(words, first_child, first_successor, successors, suffixes, totals)
            )
    except (LookupError, TypeError, ValueError):
        raise damaged(data / shard_name(shard)) from None
    return levels


def _as_bytes(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return dict(zip([name, f"{name}_large"], pack(values, np.uint8, np.int64), strict=True))


def _from_bytes(arrays: dict[str, NDArray[Any]], name: str, dtype: type) -> NDArray[Any]:
    if arrays[name].dtype != np.uint8 or arrays[f"{name}_large"].dtype != np.int64:
        raise TypeError
    return unpack(arrays[name], arrays[f"{name}_large"], dtype)


def _firsts(arrays: dict[str, NDArray[Any]], name: str, total: int) -> Index:
    firsts = np.zeros(len(arrays[name]) + 1, np.uint32)
    np.cumsum(_from_bytes(arrays, name, np.uint32), dtype=np.uint32, out=firsts[1:])
    if not spans(firsts, total):
        raise ValueError
    return firsts


def sums_name(context: Context) -> str:
    return "-".join(["sums", *map(str, context)]) + ".arrow"


def read_sums(data: Folder, context: Context) -> Sums:
    arrays = data.read_arrays(sums_name(context))
    has_one_length = len({len(array) for array in arrays.values()}) == 1
    if set(arrays) != {field.name for field in fields(Sums)} or not has_one_length:
        raise damaged(data / sums_name(context))
    return Sums(**arrays)


@kernel
def _accumulate(weights: Counts, columns: Index, running: Counts) -> None:
    total = running[0] = 0
    for at in range(len(columns)):
        total += weights[columns[at]]
        running[at + 1] = total
