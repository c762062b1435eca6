"""How an n-gram model is stored: a tree of contexts, newest word first, cut into shards.

The node at depth d is a context of d words, reached from the root by its newest word, then the one
before it, and so on. It holds its back-off weight and its successors, which are the (d+1)-grams
that have it as their context. The root's successors, the unigrams, are an array by word id.

Write a context newest word first. In lexicographic order, where a context comes before its
extensions, shard s owns the contexts from `bounds[s]` up to `bounds[s + 1]`. A bound may have
several words, so the tree under a heavy context spreads over several shards. A shard also holds the
ancestors of its nodes; those that an earlier shard owns are stubs, with no successors and a
back-off of 0. So every n-gram and every weight is stored once, and the shards' levels, joined in
order without their stubs, are the levels of the whole tree.

A query goes down as far as the history is in the tree, and comes back up, adding back-off weights,
until a node lists the word (see `lookup`). A node may have a back-off and no successors,
or neither. Queries do not need an n-gram's prefix and suffix to be listed, but a stored model that
has an ARPA form lists both. All values are natural logs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, kernel
from nextword.jit.byte_ops import frozen
from nextword.storage.folder import FileEntry, Folder, damaged
from nextword.storage.manifest import Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec

KIND = "ngram"
ROOT_FILE = "root.arrow"
NO_WORD = -1  # pads a short context, and sorts before every word
PEAK_BLOCK = 64  # each block's best score, its peak, is stored so that top-k search can skip it

Index = NDArray[np.uint32]
Values = NDArray[np.float32]
Bounds = NDArray[np.int32]  # (shards, width >= 1), sorted and padded with NO_WORD; row 0 is padding


@dataclass(frozen=True)
class Branches:
    """A shard's nodes of one depth, sorted by (parent, word); their successors, by (node, word)."""

    words: Index  # (nodes,) the oldest word of each context
    first_child: Index  # (nodes + 1,) into the next level; all 0 in the deepest
    first_successor: Index  # (nodes + 1,)
    successors: Index  # (n-grams,) the predicted word


@dataclass(frozen=True)
class Level(Branches):
    backoffs: Values  # (nodes,)
    logprobs: Values  # (n-grams,)


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a model's values mean. The defaults are those of an ARPA file."""

    smoothing: str | None = None
    is_distribution: bool = True
    has_zeros: bool = False
    backoff_is_floor: bool = False  # a node's back-off is the whole score of any word it lacks
    step_backoff: float = 0.0  # added for each word of history that the match leaves out

    @property
    def has_arpa_form(self) -> bool:
        return not (self.has_zeros or self.backoff_is_floor or self.step_backoff)


class WrittenShard(TypedDict):
    file: FileEntry
    ngrams: list[int]  # of order 2, 3, ...


def shard_name(shard: int) -> str:
    return f"shard-{shard:05}.arrow"


def bound(bounds: Bounds, shard: int) -> tuple[int, ...]:
    """Return the first context that a shard owns, or () for the first shard and past the last."""
    return tuple(w for w in bounds[shard].tolist() if w != NO_WORD) if shard < len(bounds) else ()


def write_shard(data: Folder, bounds: Bounds, shard: int, levels: Sequence[Level]) -> WrittenShard:
    """Write the levels of depth 1 to order - 1. Any of them may be empty."""
    arrays: dict[str, NDArray[Any]] = {}
    levels = _with_edges(levels, bound(bounds, shard), bound(bounds, shard + 1))
    for depth, level in enumerate([_dense(levels[0]), *levels[1:]], 1):
        arrays[f"nodes{depth}"] = _node_rows(
            *map(frozen, (level.words, level.backoffs.view(np.uint32))),
            level.first_successor,
            level.first_child,
        )
        arrays[f"successors{depth}"] = _successor_rows(
            level.successors, level.logprobs.view(np.uint32)
        )
        arrays[f"peaks{depth}"] = peaks_of(level.logprobs)
    file = data.write_arrays(shard_name(shard), arrays)
    return {"file": file, "ngrams": [len(level.successors) for level in levels]}


def write_root(data: Folder, unigrams: Values, bounds: Bounds) -> FileEntry:
    root = {"logprobs": unigrams, "peaks": peaks_of(unigrams), "bounds": bounds.ravel()}
    return data.write_arrays(ROOT_FILE, root)


def described(codec: Codec) -> dict[str, Any]:
    """Return the manifest's entries about the tokenizer and the vocabulary."""
    return {"tokenizer": str(codec.tokenizer), "vocabulary_size": len(codec.vocabulary)}


def commit_model(
    output: Output,
    codec_files: Mapping[str, FileEntry],
    unigrams: Values,
    bounds: Bounds,
    shards: Sequence[WrittenShard],
    traits: Traits,
    info: Mapping[str, Any] | None = None,
) -> Stored:
    """Finish a model whose codec and shards are in `output.data`. A unigram model has no shards.

    `unigrams` has a value for every word id, and -inf for `<s>`.
    """
    ngrams = [len(unigrams), *map(sum, zip(*(shard["ngrams"] for shard in shards), strict=True))]
    files = {shard_name(index): shard["file"] for index, shard in enumerate(shards)}
    files |= {**codec_files, ROOT_FILE: write_root(output.data, unigrams, bounds)}
    facts = {"order": len(ngrams), "ngrams": ngrams, "shards": len(shards), **asdict(traits)}
    return output.commit(files, {**facts, **(info or {})})


def read_shard(data: Folder, shard: int) -> list[Level]:
    """Return the levels of depth 1 to order - 1, as checked, read-only, strided views."""
    arrays, levels = data.read_arrays(shard_name(shard)), []
    for depth in range(1, len(arrays) // 3 + 1):
        words, backoffs, first_successor, first_child = arrays[f"nodes{depth}"].reshape(-1, 4).T
        successors, logprobs = arrays[f"successors{depth}"].reshape(-1, 2).T
        children = len(arrays.get(f"nodes{depth + 1}", range(4))) // 4 - 1
        if not (spans(first_successor, len(successors)) and spans(first_child, children)):
            raise damaged(data / shard_name(shard))
        backoffs, logprobs = backoffs[:-1].view(np.float32), logprobs.view(np.float32)
        levels.append(
            Level(words[:-1], first_child, first_successor, successors, backoffs, logprobs)
        )
    return levels


def verify_files(stored: Stored, names: Iterable[str]) -> None:
    """Refuse a model if one of these files was altered, which would pass into a derived model."""
    files = {name: stored.manifest.files[name] for name in names}
    Stored(stored.root, replace(stored.manifest, files=files)).check(checksums=True)


@kernel
def spans(firsts: Index, total: int) -> bool:
    """Return whether `firsts` cuts exactly `total` rows into consecutive runs."""
    is_sound = len(firsts) > 0 and firsts[0] == 0 and firsts[-1] == total
    for at in range(len(firsts) - 1):
        is_sound &= firsts[at] <= firsts[at + 1]
    return is_sound


def _with_edges(
    levels: Sequence[Level], lower: tuple[int, ...], upper: tuple[int, ...]
) -> list[Level]:
    """Make the ancestors of `lower` each level's first node, and those of `upper` its last.

    A query passes from one shard to the next between the two copies of such a node.
    """
    levels = list(levels)
    for path, is_last in ((lower[:-1], False), (upper[:-1], True)):
        for depth, word in enumerate(path[: len(levels)]):
            level = levels[depth]
            firsts = levels[depth - 1].first_child if depth else np.array([0, len(level.words)])
            start, end = firsts[-2:] if is_last else firsts[:2]
            if start < end and level.words[end - 1 if is_last else 0] == word:
                continue
            at = len(level.words) if is_last else 0
            levels[depth] = replace(
                level,
                words=np.insert(level.words, at, word),
                backoffs=np.insert(level.backoffs, at, 0),
                first_child=np.insert(level.first_child, at, level.first_child[at]),
                first_successor=np.insert(level.first_successor, at, level.first_successor[at]),
            )
            if depth:
                firsts = firsts.copy()
                firsts[-1 if is_last else 1 :] += 1
                levels[depth - 1] = replace(levels[depth - 1], first_child=firsts)
    return levels


def _dense(level: Level) -> Level:
    """Give depth 1 a node for every id from its first to its last, so that it needs no search."""
    if not len(level.words):
        return level
    words = np.arange(level.words[0], level.words[-1] + 2, dtype=np.uint32)
    following = np.searchsorted(level.words, words)
    backoffs = np.zeros(len(words) - 1, np.float32)
    backoffs[level.words - words[0]] = level.backoffs
    return replace(
        level,
        words=words[:-1],
        backoffs=backoffs,
        first_child=level.first_child[following],
        first_successor=level.first_successor[following],
    )


def peaks_of(logprobs: Values) -> Values:
    """Return the maximum of each PEAK_BLOCK values."""
    return np.fmax.reduceat(logprobs, np.arange(0, len(logprobs), PEAK_BLOCK))


# Nodes and successors are stored as rows, so that a query finds all their fields in one cache line.
@allocating_kernel
def _node_rows(words: Index, backoffs: Index, first_successor: Index, first_child: Index) -> Index:
    rows = np.empty(4 * len(first_child), np.uint32)
    for node in range(len(first_child)):
        is_end = node == len(words)
        rows[4 * node] = 0 if is_end else words[node]
        rows[4 * node + 1] = 0 if is_end else backoffs[node]
        rows[4 * node + 2] = first_successor[node]
        rows[4 * node + 3] = first_child[node]
    return rows


@allocating_kernel
def _successor_rows(words: Index, logprobs: Index) -> Index:
    rows = np.empty(2 * len(words), np.uint32)
    for row in range(len(words)):
        rows[2 * row] = words[row]
        rows[2 * row + 1] = logprobs[row]
    return rows
