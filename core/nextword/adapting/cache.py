"""The neural cache (Grave et al., 2017): expect the words that followed similar states before.

States are compared by their cosine, so the settings do not depend on a model's scale.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nextword.neural.prefix_tree import span_groups
from nextword.query.primitives import Features, Predictor, State
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import AdaptSettings

_TRACED_TOKENS = 1 << 13  # whose features are held at once
_BLOCK = 256  # tokens that attend in one matrix product
_FRESH = 20  # tokens added to each age, so that the last few count about alike

Traced = tuple[Ids, Logprobs, Features]  # tokens, their static scores, and the unit states before


def unit_rows(features: Features) -> Features:
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features))
    return features / np.maximum(lengths, np.float32(1e-20))[:, None]


def recency(ages: NDArray[np.integer], power: float) -> NDArray[np.float32]:
    return (ages + _FRESH).astype(np.float32) ** np.float32(-power)


def attention(queries: Features, keys: Features, sharpness: float) -> NDArray[np.float32]:
    """Return (queries, keys) weights, which are not yet normalised. Both have unit rows."""
    weights = queries * np.float32(sharpness) @ keys.T
    return np.exp(weights, out=weights)


class Cache:
    """The last tokens that were read, each with the state that predicted it."""

    def __init__(self, settings: AdaptSettings) -> None:
        self._sharpness, self._window = settings.cache_sharpness, settings.cache_window
        self._ids, self._keys = np.empty(0, np.uint32), list[Features]()
        # Row i is a block's token i, and its own key is in column `window + i`. That key, the later
        # ones and those too old all count for nothing.
        ages = np.arange(self._window + _BLOCK - 1, -_BLOCK, -1)
        is_held = (ages > 0) & (ages <= self._window)
        by_age = recency(np.abs(ages), settings.cache_recency) * is_held
        self._recency = np.lib.stride_tricks.sliding_window_view(by_age, self._window + _BLOCK)[
            ::-1
        ]

    def read(self, ids: Ids, keys: Features) -> NDArray[np.float32]:
        """Return each token's probability by those before it, or NaN for the very first."""
        held, ids = len(self._ids), np.concatenate([self._ids, ids])
        keys, chances = np.concatenate([*self._keys, keys]), np.empty(len(ids), np.float32)
        for start in range(held, len(ids), _BLOCK):
            first, end = max(start - self._window, 0), min(start + _BLOCK, len(ids))
            weights = attention(keys[start:end], keys[first:end], self._sharpness)
            weights *= self._recency[: end - start, self._window - start + first :][
                :, : end - first
            ]
            totals = weights.sum(1)
            weights *= ids[start:end, None] == ids[first:end]
            with np.errstate(invalid="ignore"):
                chances[start:end] = weights.sum(1) / totals
        self._ids, self._keys = ids[-self._window :], [keys[-self._window :]]
        return chances[held:]


def blend(logprobs: Logprobs, chances: NDArray[np.float32], weight: float) -> Logprobs:
    with np.errstate(divide="ignore", invalid="ignore"):
        mixed = np.logaddexp(logprobs + np.float32(np.log1p(-weight)), np.log(weight * chances))
    return np.where(np.isnan(chances), logprobs, mixed)


class Tracer:
    """Scores a text's batches in their order, in stretches whose states take bounded memory."""

    def __init__(self, model: Predictor, is_stream: bool, state: State = None) -> None:
        self._model, self._is_stream = model, is_stream
        self.state = model.start() if state is None else state  # it moves on only in a stream

    def __call__(self, ids: Ids, offsets: NDArray[np.int64]) -> Iterator[Traced]:
        for bounds in span_groups(offsets, _TRACED_TOKENS):
            spans = None if self._is_stream or len(bounds) == 2 else bounds - bounds[0]
            state = self.state
            for start in range(bounds[0], bounds[-1], _TRACED_TOKENS):  # one long line has several
                own = ids[start : min(start + _TRACED_TOKENS, bounds[-1])]
                logprobs, features, state = self._model.score_with_features(own, spans, state)
                assert features is not None
                yield own, logprobs, unit_rows(features)
            if self._is_stream:
                self.state = state


class CacheScorer:
    def __init__(self, model: Predictor, settings: AdaptSettings, is_stream: bool) -> None:
        self._trace, self._cache = Tracer(model, is_stream), Cache(settings)
        self._weight = settings.cache_weight

    def __call__(self, ids: Ids, offsets: NDArray[np.int64]) -> Logprobs:
        parts = [
            blend(logprobs, self._cache.read(own, keys), self._weight)
            for own, logprobs, keys in self._trace(ids, offsets)
        ]
        return np.concatenate([np.empty(0, np.float32), *parts])
