"""Turns a slab into a shard of the pruned model: drops n-grams, and renormalises the rest."""

from dataclasses import replace

import numpy as np

from nextword.ngram.pruning.selection import Choice, Mask
from nextword.ngram.slabs import Slab, Slabs
from nextword.ngram.tree.filtering import KeptWords, kept_levels
from nextword.ngram.tree.layout import ROOT_FILE, Index, Level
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


def save_words(scratch: Folder, kept: KeptWords) -> None:
    scratch.write_arrays(_WORDS_FILE, {"is_kept": kept.is_kept.view(np.uint8)})


def restricted_levels(slabs: Slabs, slab: int) -> list[Level]:
    """Give each saved word its probability on condition that the next word is one of them."""
    part = slabs.read(slab, verifies=True)
    kept = KeptWords(slabs.scratch.read_arrays(_WORDS_FILE)["is_kept"].astype(bool))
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
    """Keep the marked rows, which must include their suffixes. A stub stays if it keeps a row."""
    stubs = sum(bool(masks[at][: part.borrowed(at + 1)].any()) for at in range(len(masks)))
    return Slab(kept_levels(part.levels, masks), stubs)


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
