"""Back-off weights that make each context's distribution sum to 1, for mixing and pruning."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nextword.ngram.tree.layout import Level, Values
from nextword.ngram.tree.levels import levels_from_records, ngram_records, owners_of
from nextword.ngram.tree.sharding import Records

Masses = NDArray[np.float64]

LEAST_MASS = 1e-7  # below this, 1 minus a sum of 32-bit probabilities is only rounding error


def spare_mass(level: Level, probabilities: Masses) -> Masses:
    """Return, for each node, the probability that is left for the words that it does not list."""
    listed = np.bincount(owners_of(level.first_successor), probabilities, len(level.words))
    return np.maximum(1 - listed, LEAST_MASS)


def normalised_levels(records: Records, score: Callable[[Records], Values]) -> list[Level]:
    """Build a shard that lists `records`, once each, with the log-probabilities from `score`.

    Each record's suffix must be listed in some shard, so that the new model backs off to `score`.
    """
    levels = levels_from_records(records, np.zeros(records.shape[1], np.float32))
    finished = []
    for depth, level in enumerate(levels, 1):
        ngrams = ngram_records(levels, depth)
        logprobs = score(ngrams)
        spare = spare_mass(level, np.exp(logprobs, dtype=np.float64))
        spare_below = spare_mass(level, np.exp(score(ngrams[:-1]), dtype=np.float64))
        backoffs = np.log(spare / spare_below).astype(np.float32)
        finished.append(replace(level, logprobs=logprobs, backoffs=backoffs))
    return finished
