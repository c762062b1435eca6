"""The smoothing methods. Each turns one order's counts into probabilities and back-off weights.

An n-gram that is not kept gets the probability that a query would find for it, so that a longer
n-gram can always look up its suffix. `nextword.ngram.settings.SMOOTHERS` lists the methods.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.jit import cached_jit, kernel
from nextword.ngram.counting.count_tables import Counts
from nextword.ngram.settings import SMOOTHERS, NgramSettings
from nextword.ngram.tree.layout import Index, Traits
from nextword.settings import implementation
from nextword.storage.facts import CountFacts

Probabilities = NDArray[np.float64]
Mask = NDArray[np.bool_]

KATZ_LARGEST_DISCOUNTED = 5
STUPID_WEIGHT = 0.4
_NEGLIGIBLE = 1e-10
_kernel = cached_jit(allocates=False, error_model="numpy")


class LevelCounts(NamedTuple):
    """The n-grams of one order, grouped by context. A method fills in the last two arrays."""

    firsts: Index  # (contexts + 1,): where each context's n-grams start
    counts: Counts
    is_kept: Mask
    probabilities: Probabilities  # on entry, that of each n-gram's suffix
    weights: Probabilities  # (contexts,): the back-off weights


def kneser_ney_discounts(counts_of_counts: list[int]) -> tuple[float, ...] | None:
    """Return the discounts of counts of 1, 2, and 3 or more, or None if they are not valid."""
    n = [0, *counts_of_counts]
    if not all(n[1:4]):
        return None
    y = n[1] / (n[1] + 2 * n[2])
    discounts = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return discounts if min(discounts) > _NEGLIGIBLE else None


def good_turing_discounts(counts_of_counts: list[int]) -> tuple[float, ...] | None:
    """Return what Katz subtracts from counts of 1, 2, ..., ending with 0 for all larger counts.

    It discounts as many counts as the statistics allow, and returns None if that is fewer than two.
    """
    n = [0, *counts_of_counts]
    for largest in range(KATZ_LARGEST_DISCOUNTED, 1, -1):
        if all(n[1 : largest + 2]) and (common := (largest + 1) * n[largest + 1] / n[1]) < 1:
            lost = [(k - (k + 1) * n[k + 1] / n[k]) / (1 - common) for k in range(1, largest + 1)]
            if all(_NEGLIGIBLE < loss < k - _NEGLIGIBLE for k, loss in enumerate(lost, 1)):
                return (*lost, 0.0)
    return None


@dataclass(frozen=True)
class Smoother(ABC):
    settings: NgramSettings
    order: int
    words: int  # how many can be predicted: the model's vocabulary without <s>
    facts: CountFacts

    fallback: ClassVar[tuple[float, ...]] = ()  # the discounts for an order whose estimate fails

    @classmethod
    def traits(cls, order: int) -> Traits:
        """Return how queries must read the values. By default, as those of an ARPA file."""
        return Traits()

    def estimated_discounts(self, order: int) -> tuple[float, ...] | None:
        """Return what to subtract from counts of 1, 2, ... The last holds for larger counts."""
        return None

    def discounts(self, order: int) -> tuple[float, ...]:
        return self.estimated_discounts(order) or self.fallback

    def uses_extensions(self, order: int) -> bool:
        """Whether an n-gram's count is replaced by the number of distinct words before it."""
        return False

    @abstractmethod
    def fill(self, order: int, level: LevelCounts) -> None: ...

    def level(
        self,
        order: int,
        firsts: Index,
        counts: Counts,
        extensions: NDArray[Any] | None,
        is_kept: Mask,
        lower: Probabilities,
    ) -> tuple[Probabilities, Probabilities]:
        """Return probabilities and back-offs. `lower` holds the suffixes', and is overwritten."""
        counts = np.maximum(counts, 0, dtype=np.int64)  # the kernels index by them
        if extensions is not None and self.uses_extensions(order):
            _adjust(counts, extensions.astype(np.uint32, copy=False))
        level = LevelCounts(firsts, counts, is_kept, lower, np.empty(len(firsts) - 1))
        self.fill(order, level)
        return level.probabilities, level.weights


def smoother_class(settings: NgramSettings) -> type[Smoother]:
    return implementation("smoothing", SMOOTHERS, settings.smoothing)


class KneserNey(Smoother):
    fallback = (0.5, 1.0, 1.5)

    def estimated_discounts(self, order: int) -> tuple[float, ...] | None:
        raw, adjusted = self.facts["counts_of_counts"], self.facts["counts_of_adjusted_counts"]
        return kneser_ney_discounts((adjusted if self.uses_extensions(order) else raw)[order - 1])

    def uses_extensions(self, order: int) -> bool:
        return order < self.order

    def fill(self, order: int, level: LevelCounts) -> None:
        _interpolate(level, np.array([0.0, *self.discounts(order)]), False)


class WittenBell(Smoother):
    def fill(self, order: int, level: LevelCounts) -> None:
        _interpolate(level, np.zeros(1), True)


class Katz(Smoother):
    fallback = (0.5,)

    def estimated_discounts(self, order: int) -> tuple[float, ...] | None:
        return good_turing_discounts(self.facts["counts_of_counts"][order - 1])

    def fill(self, order: int, level: LevelCounts) -> None:
        _katz(level, np.array([0.0, *self.discounts(order)]))


class StupidBackoff(Smoother):
    @classmethod
    def traits(cls, order: int) -> Traits:
        return Traits(is_distribution=False, step_backoff=float(np.log(STUPID_WEIGHT)))

    def fill(self, order: int, level: LevelCounts) -> None:
        _stupid(level)


class AddDelta(Smoother):
    @classmethod
    def traits(cls, order: int) -> Traits:
        return Traits(backoff_is_floor=order > 1)

    def fill(self, order: int, level: LevelCounts) -> None:
        _add_delta(level, self.settings.delta, self.words)


class MaximumLikelihood(Smoother):
    @classmethod
    def traits(cls, order: int) -> Traits:
        return Traits(has_zeros=True, backoff_is_floor=order > 1)

    def fill(self, order: int, level: LevelCounts) -> None:
        _add_delta(level, 0.0, self.words)


@kernel
def _adjust(counts: Counts, extensions: Index) -> None:
    """Replace each count by its extensions, unless it has none, as when it starts with `<s>`."""
    for row in range(len(counts)):
        counts[row] = extensions[row] if extensions[row] else counts[row]


@_kernel
def _interpolate(level: LevelCounts, discounts: Probabilities, adds_types: bool) -> None:
    """Kneser-Ney frees mass by discounts, and Witten-Bell by one more count for each successor."""
    firsts, counts, is_kept, probabilities, weights = level
    largest = len(discounts) - 1
    for node in range(len(weights)):
        total = freed = 0.0
        for row in range(firsts[node], firsts[node + 1]):
            count = counts[row]
            added = adds_types and count > 0
            total += count + added
            freed += (discounts[min(count, largest)] if is_kept[row] else count) + added
        share = 1 / total if total else 0.0
        weight = weights[node] = freed * share if total else 1.0
        for row in range(firsts[node], firsts[node + 1]):
            own = (counts[row] - discounts[min(counts[row], largest)]) * is_kept[row]
            probabilities[row] = own * share + weight * probabilities[row]


@_kernel
def _katz(level: LevelCounts, discounts: Probabilities) -> None:
    firsts, counts, is_kept, probabilities, weights = level
    largest = len(discounts) - 1
    for node in range(len(weights)):
        total = freed = covered = 0.0
        for row in range(firsts[node], firsts[node + 1]):
            total += counts[row]
            freed += discounts[min(counts[row], largest)] if is_kept[row] else counts[row]
            covered += probabilities[row] * is_kept[row]
        if not freed:  # every count is too large to discount: reserve one count more
            total, freed = total + 1, 1.0
        is_full = 1 - covered < _NEGLIGIBLE  # no word is left to back off to, so all share the mass
        weight = weights[node] = freed / total / (1.0 if is_full else 1 - covered)
        for row in range(firsts[node], firsts[node + 1]):
            own = (counts[row] - discounts[min(counts[row], largest)]) * is_kept[row] / total
            probabilities[row] = own + weight * probabilities[row] * (is_full or not is_kept[row])


@_kernel
def _stupid(level: LevelCounts) -> None:
    """Give relative frequencies. An unseen word scores as one seen once, times STUPID_WEIGHT."""
    firsts, counts, is_kept, probabilities, weights = level
    weights[:] = 1  # Queries apply STUPID_WEIGHT themselves; see `Traits.step_backoff`.
    for node in range(len(weights)):
        total = 0.0
        for row in range(firsts[node], firsts[node + 1]):
            total += counts[row]
        for row in range(firsts[node], firsts[node + 1]):
            probabilities[row] = (counts[row] if is_kept[row] else STUPID_WEIGHT) / max(total, 1)


@_kernel
def _add_delta(level: LevelCounts, delta: float, words: int) -> None:
    """An n-gram that is not kept counts as never seen. The weight is an unseen word's share."""
    firsts, counts, is_kept, probabilities, weights = level
    for node in range(len(weights)):
        total = delta * words
        for row in range(firsts[node], firsts[node + 1]):
            total += counts[row] * is_kept[row]
        share = 1 / total if total else 0.0
        weights[node] = delta * share
        for row in range(firsts[node], firsts[node + 1]):
            probabilities[row] = (counts[row] * is_kept[row] + delta) * share
