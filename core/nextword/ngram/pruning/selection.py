"""Ranks all of a model's n-grams by worth, and chooses those to keep."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.percentiles import (
    DigitCounts,
    count_digits,
    decode_digits,
    figure_of,
    locate,
    running_counts,
)
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.ngram.prune_settings import Ranking
from nextword.ngram.pruning import frequencies
from nextword.ngram.pruning.entropy import read_worths, write_worths
from nextword.ngram.pruning.saved_slabs import find_prefixes
from nextword.ngram.slabs import Slab, Slabs
from nextword.ngram.tree.layout import Values
from nextword.text.vocabulary import Vocabulary

Mask = NDArray[np.bool_]

SCRATCH_BYTES = 40  # for each n-gram


class Choice(NamedTuple):
    """Keeps the n-grams that are worth more than `least`, and the first few that are worth that.

    Ties go to the lower orders, so a kept n-gram's prefix and suffix are always kept too.
    """

    least: float
    ties: list[list[int]]  # how many, by depth from 1 and by slab
    order: int  # the highest that keeps any

    def masks(self, slabs: Slabs, slab: int, part: Slab) -> list[Mask]:
        """Mark the rows to keep. Borrowed rows stay, as the suffixes of others."""
        masks = [np.ones(len(level.successors), bool) for level in part.levels]
        for depth, mask in enumerate(masks, 1):
            worths, ties = read_worths(slabs, slab, depth), self.ties[depth - 1][slab]
            _mark(worths, np.float32(self.least), ties, mask[part.borrowed(depth) :])
        return masks


class Ranked:
    """Leaves each n-gram's worth in the slabs' scratch files."""

    def __init__(
        self, slabs: Slabs, words: Vocabulary, ranking: Ranking, executor: Executor
    ) -> None:
        self.slabs, self._executor = slabs, executor
        self._running: NDArray[np.int64] | None = None
        self._sizes = np.array(
            slabs.map("find prefixes", partial(find_prefixes, slabs), executor)
        ).T
        self.ngrams = int(self._sizes.sum())  # without the unigrams
        markers, extra = (words.bos_id, words.eos_id), frequencies.extra_rounds(slabs.order)
        contexts = frequencies.Frequencies(slabs, ranking == "steady", *markers, extra)
        contexts.compute(executor)
        write_worths(contexts, self.ngrams + len(words), executor)

    def at_least(self, threshold: float) -> Choice:
        least = float(np.float32(threshold))
        tallies = self._map(f"tally {least}", _tally, least)
        return _choice(least, *np.array(tallies).T)

    def best(self, count: int) -> Choice:
        """Choose the `count` n-grams of order 2 and up that are worth most."""
        if count >= self.ngrams:
            return _choice(0.0, np.zeros_like(self._sizes), self._sizes)
        if self._running is None:
            self._running = running_counts(self._map("sort worths", _upper_digits))
        upper, rank = locate(self._running, self.ngrams - count)
        found = self._map(f"sort worths {upper}", _lower_digits, upper)
        lower = locate(running_counts(digits for slab in found for _, digits in slab), rank)[0]
        above, tied = np.zeros((2, *self._sizes.shape), np.int64)
        for slab, depths in enumerate(found):
            for depth, (higher, within) in enumerate(depths):
                digits, counts = decode_digits(within)
                above[depth, slab] = higher + counts[digits > lower].sum()
                tied[depth, slab] = counts[digits == lower].sum()
        before = np.cumsum(tied).reshape(tied.shape) - tied
        return _choice(
            figure_of(upper, lower), above, np.clip(count - above.sum() - before, 0, tied)
        )

    def _map(self, label: str, task: Any, *arguments: Any) -> list[Any]:
        return self.slabs.map(label, partial(task, self.slabs, *arguments), self._executor)


def _choice(least: float, above: NDArray[np.int64], ties: NDArray[np.int64]) -> Choice:
    return Choice(least, ties.tolist(), 1 + int(np.count_nonzero((above + ties).sum(axis=1))))


def _all_worths(slabs: Slabs, slab: int) -> Iterator[Values]:
    return (read_worths(slabs, slab, depth) for depth in range(1, slabs.order))


def _tally(slabs: Slabs, least: float, slab: int) -> list[list[int]]:
    """Count, by depth, the worths above `least` and those equal to it."""
    sides = ((worths > least, worths == least) for worths in _all_worths(slabs, slab))
    return [[int(np.count_nonzero(side)) for side in both] for both in sides]


def _upper_digits(slabs: Slabs, slab: int) -> DigitCounts:
    return count_digits(np.concatenate(list(_all_worths(slabs, slab))).view(np.uint32))


def _lower_digits(slabs: Slabs, upper: int, slab: int) -> list[tuple[int, DigitCounts]]:
    """Count, by depth, the worths with a higher upper digit, and the lower digits of the equal."""
    higher = np.float32(figure_of(upper + 1))
    return [
        (int(np.count_nonzero(worths >= higher)), count_digits(worths.view(np.uint32), upper))
        for worths in _all_worths(slabs, slab)
    ]


@kernel
def _mark(worths: Values, least: np.float32, ties: int, is_kept: Mask) -> None:
    for row in range(len(worths)):
        is_tied = (worths[row] == least) & (ties > 0)
        is_kept[row] = (worths[row] > least) | is_tied
        ties -= is_tied
