"""Turns a slab into a shard of the pruned model: drops n-grams, and renormalises the rest."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.ngram.pruning.selection import Choice, Mask
from nextword.ngram.slabs import Slab, Slabs
from nextword.ngram.tree.layout import NO_WORD, ROOT_FILE, Bounds, Index, Level, Values
from nextword.ngram.tree.levels import owners_of
from nextword.ngram.tree.suffixes import normalising_backoffs, suffix_rows
from nextword.storage.folder import Folder

_WORDS_FILE = "kept-words.arrow"


def cut_levels(slabs: Slabs, slab: int) -> list[Level]:
    """Drop only the n-grams above the slabs' order."""
    part = slabs.read(slab, verifies=True)
    return [_disowned(level, part.borrowed(at), at <= part.stubs) for at, level in _numbered(part)]


def chosen_levels(slabs: Slabs, choice: Choice, slab: int) -> list[Level]:
    """Keep the chosen n-grams at their probabilities, and work out the back-offs again."""
    part = replace(slabs, order=choice.order).read(slab)
    part = _filtered(part, choice.masks(slabs, slab, part))
    shorter, levels = np.exp(slabs.stored.data.read_arrays(ROOT_FILE)["logprobs"]), []
    for depth, level in _numbered(part):
        chances, suffixes = np.exp(level.logprobs), suffix_rows(part.levels, depth, slabs.words)
        level = replace(level, backoffs=normalising_backoffs(level, chances, suffixes, shorter))
        levels.append(_disowned(level, part.borrowed(depth), depth <= part.stubs))
        shorter = chances
    return levels


class Restriction(NamedTuple):
    """Keeps some words, and gives each its probability given that the next word is one of them."""

    is_kept: Mask  # by word

    def save(self, scratch: Folder) -> None:
        scratch.write_arrays(_WORDS_FILE, {"is_kept": self.is_kept.view(np.uint8)})

    @classmethod
    def load(cls, scratch: Folder) -> Self:
        return cls(scratch.read_arrays(_WORDS_FILE)["is_kept"].astype(bool))

    @property
    def new_ids(self) -> Index:
        """A dropped word takes the next kept word's id, which keeps the bounds in order."""
        return (np.cumsum(self.is_kept) - self.is_kept).astype(np.uint32)

    def unigrams(self, logprobs: Values) -> Values:
        kept = logprobs[self.is_kept].astype(np.float64)
        return (kept - np.log(np.exp(kept).sum())).astype(np.float32)

    def bounds(self, old: Bounds) -> Bounds:
        is_dropped = ~self.is_kept.take(old, mode="clip") & (old != NO_WORD)
        follows_dropped = np.cumsum(is_dropped, axis=1) > is_dropped
        ids = np.append(self.new_ids, self.is_kept.sum()).astype(np.int32)[old]
        return np.where((old == NO_WORD) | follows_dropped, NO_WORD, ids).astype(np.int32)


def restricted_levels(slabs: Slabs, slab: int) -> list[Level]:
    """Apply the `Restriction` that is saved in the slabs' scratch folder."""
    part, kept = slabs.read(slab, verifies=True), Restriction.load(slabs.scratch)
    masks, is_known = [], np.ones(1, bool)
    for depth, level in _numbered(part):
        is_known = is_known[_parents(part, depth)] & kept.is_kept[level.words]
        masks.append(is_known[owners_of(level.first_successor)] & kept.is_kept[level.successors])
    part, levels, ids = _filtered(part, masks), [], kept.new_ids
    shorter = np.exp(slabs.stored.data.read_arrays(ROOT_FILE)["logprobs"], dtype=np.float64)
    masses = shorter[kept.is_kept].sum(keepdims=True)  # by node, of the kept words
    for depth, level in _numbered(part):
        chances, owners = np.exp(level.logprobs, dtype=float), owners_of(level.first_successor)
        below = shorter[suffix_rows(part.levels, depth, slabs.words)]
        above, nodes = masses[_parents(part, depth)], len(level.words)
        unlisted = np.maximum(above - np.bincount(owners, below, nodes), 0)
        masses = (
            np.bincount(owners, chances, nodes) + np.exp(level.backoffs, dtype=float) * unlisted
        )
        masses = np.maximum(masses, np.finfo(float).tiny)
        level = replace(
            level,
            words=ids[level.words],
            successors=ids[level.successors],
            backoffs=(level.backoffs + np.log(above) - np.log(masses)).astype(np.float32),
            logprobs=np.minimum(level.logprobs - np.log(masses)[owners], 0).astype(np.float32),
        )
        levels.append(_disowned(level, part.borrowed(depth), depth <= part.stubs))
        shorter = chances
    return levels


def _numbered(part: Slab) -> "enumerate[Level]":
    return enumerate(part.levels, 1)


def _parents(part: Slab, depth: int) -> Index:
    if depth == 1:
        return np.zeros(len(part.levels[0].words), np.uint32)
    return owners_of(part.levels[depth - 2].first_child)


def _filtered(part: Slab, masks: list[Mask]) -> Slab:
    """Keep the marked rows, which must include their suffixes, and the nodes that have any."""
    levels, children, stubs = list[Level](), np.zeros(1, np.uint32), 0
    for depth in range(len(masks), 0, -1):
        level = part.levels[depth - 1]
        successors, logprobs, firsts = _kept_rows(
            masks[depth - 1], level.successors, level.logprobs, level.first_successor
        )
        if depth <= part.stubs and firsts[1]:
            stubs = max(stubs, depth)
        nodes, children_above = _kept_nodes(firsts)
        own, first_child = nodes[:-1], children[level.first_child[nodes]]
        first_child[0] = 0
        branches = level.words[own], first_child, firsts[nodes], successors
        levels.insert(0, Level(*branches, level.backoffs[own], logprobs))
        children = children_above
    return Slab(levels, stubs)


def _disowned(level: Level, borrowed: int, has_stub: bool) -> Level:
    """Make the first node a stub again, if it was one."""
    if not has_stub:
        return level
    firsts = level.first_successor - np.uint32(borrowed)
    level.backoffs[0] = firsts[0] = 0
    return replace(
        level,
        first_successor=firsts,
        successors=level.successors[borrowed:],
        logprobs=level.logprobs[borrowed:],
    )


@allocating_kernel
def _kept_rows(
    is_kept: Mask, words: Index, logprobs: Values, firsts: Index
) -> tuple[Index, Values, Index]:
    ranks, count = np.empty(len(words) + 1, np.uint32), np.uint64(0)
    kept_words, kept_logprobs = np.empty_like(words), np.empty_like(logprobs)
    for row in range(len(words)):
        ranks[row], kept_words[count], kept_logprobs[count] = count, words[row], logprobs[row]
        count += np.uint64(is_kept[row])
    ranks[-1], kept_firsts = count, np.empty_like(firsts)
    for node in range(len(firsts)):
        kept_firsts[node] = ranks[firsts[node]]
    return kept_words[:count], kept_logprobs[:count], kept_firsts


@allocating_kernel
def _kept_nodes(firsts: Index) -> tuple[NDArray[np.int64], Index]:
    """Return the nodes that have rows and then the end, and how many of them precede each node."""
    nodes, ranks, count = np.empty(len(firsts), np.int64), np.empty_like(firsts), np.uint64(0)
    for node in range(len(firsts) - 1):
        nodes[count], ranks[node] = node, count
        count += np.uint64(firsts[node + 1] > firsts[node])
    nodes[count], ranks[-1] = len(firsts) - 1, count
    return nodes[: count + np.uint64(1)], ranks
