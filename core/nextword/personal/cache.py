"""A neural cache of a user's newest tokens, which serves beside the counts of their n-grams."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.adapting.cache import Traced, attention, recency, unit_rows
from nextword.personal.counts import Context, Sentence
from nextword.query.primitives import Features, Predictor
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import AdaptSettings

_FOR_WORDS, _FOR_SUBWORDS = 0.11, 0.055  # the most that the cache takes of the probability
_HALF = 100  # tokens with which it takes half of that
_SETTINGS = AdaptSettings()


class Cached(NamedTuple):
    ids: Ids  # oldest first
    keys: Features
    weight: float  # the cache's share of the probability

    def votes(self, queries: Features) -> NDArray[np.float32]:
        """Return (queries, tokens) weights, which sum to 1 in each row. Queries have unit rows."""
        votes = attention(queries, self.keys, _SETTINGS.cache_sharpness)
        votes *= recency(np.arange(len(self.ids), 0, -1), _SETTINGS.cache_recency)
        return votes / votes.sum(1, keepdims=True)

    def scores(self, ids: Ids, traced: Iterable[Traced]) -> tuple[Logprobs, NDArray[np.float32]]:
        """Return the traced scores of `ids`, and their probabilities by the cache."""
        (logprobs, chances), end = np.empty((2, len(ids)), np.float32), 0
        for _, own, queries in traced:
            rows = slice(end, end := end + len(own))
            logprobs[rows] = own
            chances[rows] = self.votes(queries).sum(1, where=ids[rows, None] == self.ids)
        return logprobs, chances


class HistoryCache:
    """The network reads a sentence at the first query after it, so learning stays quick."""

    def __init__(self, model: Predictor, tokens: int) -> None:
        tokenizer = model.codec.tokenizer
        is_useful = tokenizer.name != "char" and model.features([model.start()]) is not None
        self._model, self._tokens = model, tokens if is_useful else 0
        self._most = _FOR_SUBWORDS if tokenizer.is_subword else _FOR_WORDS
        self._keys: dict[Context, Features] = {}
        self._newest: Sentence | None = None
        self._cached: Cached | None = None

    def of(self, sentences: Sequence[Sentence]) -> Cached | None:
        """Return the cache for a history that may have grown since the last call."""
        if self._tokens and sentences and sentences[-1] is not self._newest:
            spans, left = list[Context](), self._tokens
            for sentence in reversed(sentences):
                spans.insert(0, sentence.ids[1:][-left:])
                if not (left := left - len(spans[0])):
                    break
            self._read([span for span in dict.fromkeys(spans) if span not in self._keys])
            self._keys = {span: self._keys[span] for span in spans}
            ids = np.concatenate(spans).astype(np.uint32)
            keys = np.concatenate([self._keys[span] for span in spans])
            self._cached = Cached(ids, keys, self._most * len(ids) / (len(ids) + _HALF))
            self._newest = sentences[-1]
        return self._cached

    def _read(self, spans: list[Context]) -> None:
        if not spans:
            return
        model, ids = self._model, np.concatenate(spans).astype(np.uint32)
        ids[ids >= len(model.vocabulary)] = model.vocabulary.unk_id
        offsets = np.cumsum([0, *map(len, spans)])
        features = model.features_along(ids, offsets, model.start())
        assert features is not None
        self._keys.update(
            zip(spans, map(unit_rows, np.split(features, offsets[1:-1])), strict=True)
        )
