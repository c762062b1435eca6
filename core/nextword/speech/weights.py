"""Searches for the weights under which n-best lists make the fewest errors."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from nextword.speech.error_rates import errors_of, lacks_spaces

Values = NDArray[np.float64]

_SOFTNESS = 0.1  # the softmax's temperature, as a share of the median gap to a list's best
_FIRST_STEPS = (2.0, 0.5, 0.125)  # Independent searches start at these multiples of `steps`.
_LAST_STEP = 1 / 64
_MOVES_PER_STEP = 10


class Lists:
    """Some utterances' hypotheses, one list after another, with the errors of each."""

    def __init__(self, references: Sequence[str], texts: Sequence[Sequence[str]]) -> None:
        by_character = lacks_spaces(references)
        each = (errors_of(*pair, by_character) for pair in zip(references, texts, strict=True))
        self.errors = np.array([count for counts in each for count in counts])
        self._sizes = np.array([*map(len, texts)])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def gaps(self, totals: Values) -> Values:
        """Return how far each hypothesis lies below the best of its list."""
        return np.maximum.reduceat(totals, self._starts).repeat(self._sizes) - totals

    def spread(self, values: Values) -> float:
        """Return the typical difference within a list, or 0 if there is none."""
        gaps = self.gaps(values)
        return float(np.median(gaps[gaps > 0])) if gaps.any() else 0.0

    def errors_made(self, totals: Values) -> int:
        """Count the errors of each list's best hypothesis; of equals, the first."""
        places = np.where(self.gaps(totals) == 0, np.arange(len(totals)), len(totals))
        return int(self.errors[np.minimum.reduceat(places, self._starts)].sum())

    def errors_expected(self, totals: Values) -> float:
        """A smooth `errors_made`, whose minimum depends less on a few near ties."""
        shares = np.exp(-self.gaps(totals) / (_SOFTNESS * self.spread(totals) or 1.0))
        sums = np.add.reduceat(np.stack([shares * self.errors, shares]), self._starts, axis=1)
        return float((sums[0] / sums[1]).sum())


def best_weights(
    lists: Lists, totals: Callable[[Values], Values], start: Values, steps: Values, least: Values
) -> Values:
    """Return weights, each at least `least`, whose `totals` make no more errors than `start`'s.

    `steps` gives each weight's scale, or 0 to keep it. A pattern search minimises the expected
    errors. The result has three significant digits, so that it can be typed in again.
    """

    def descend(weights: Values, size: float) -> Values:
        cost, moves = lists.errors_expected(totals(weights)), [*_directions(steps)]
        while size >= _LAST_STEP and moves:
            for _ in range(_MOVES_PER_STEP):
                tried = [np.maximum(weights + size * move, least) for move in moves]
                costs = [lists.errors_expected(totals(each)) for each in tried]
                if min(costs) >= cost - 1e-3:
                    break
                weights, cost = tried[int(np.argmin(costs))], min(costs)
            size /= 2
        return np.where(steps > 0, [float(f"{weight:.3g}") for weight in weights], start)

    # Scores on another scale than nats may make `start` far too small or too large.
    origins = [start, np.where(least == 0, np.where(steps > 0, steps / 2, start), start)]
    found = [descend(origin, size) for origin, size in product(origins, _FIRST_STEPS)]
    allowed = lists.errors_made(totals(start))
    safe = [weights for weights in found if lists.errors_made(totals(weights)) <= allowed]
    return min([start, *safe], key=lambda weights: round(lists.errors_expected(totals(weights)), 2))


def _directions(steps: Values) -> Iterator[Values]:
    """Yield a step along each axis and each diagonal of two, as the weights are correlated."""
    axes = np.diag(steps)[steps > 0]
    for sign in (1, -1):
        yield from sign * axes
        for first, second in combinations(axes, 2):
            yield from (sign * (first + second), sign * (first - second))
