"""A network whose scores of the next token are capped where they rest on a single sentence."""

import math
import random
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nextword.query.primitives import Features, Predictor, State
from nextword.query.ranking import Among, Ids, Logprobs, Outlook, Ranker, best, best_words
from nextword.query.recent_words import RecentWords
from nextword.query_settings import Sampling
from nextword.safety.support import Support, apply_caps
from nextword.sampling import draw_from_row

_MOST_REJECTIONS = 8
_PLAIN = Sampling()


class CappedModel(RecentWords):
    """Each cap takes several lookups, so ranking and sampling look up only those that they need."""

    def __init__(self, base: Predictor, support: Support) -> None:
        super().__init__(base, support.order - 1)
        self.codec, self._support = base.codec, support
        self._all_ids = np.arange(len(base.vocabulary), dtype=np.uint32)

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        return self.base.score_tokens(ids, offsets, state and state[0])

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        logprobs, inner = self.base.score_stream(ids, state[0])
        return logprobs, (inner, self._after(state[1], ids))

    def _uncapped(self, states: Sequence[State]) -> list[tuple[Logprobs, Ids]]:
        """Return each state's row of the network's scores, and its recent ids."""
        rows = self.base.next_logprobs([state[0] for state in states])
        return [(row, np.array(states[at][1], np.uint32)) for at, row in enumerate(rows)]

    def _capped(self, row: Logprobs, recent: Ids, ids: Ids) -> Logprobs:
        apply_caps(self._support.by_text, recent, np.array(ids, np.uint32), logprobs := row[ids])
        return logprobs

    def features(self, states: Sequence[State]) -> Features | None:
        return self.base.features([state[0] for state in states])

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        rows = self.base.next_logprobs([state[0] for state in states])
        for row, (_, recent) in zip(rows, states, strict=True):
            apply_caps(self._support.by_text, np.array(recent, np.uint32), self._all_ids, row)
        return rows

    def outlooks(self, states: Sequence[State]) -> list[Outlook]:
        return [
            Outlook(partial(self._best, *own), partial(self._capped, *own))
            for own in self._uncapped(states)
        ]

    def rankers(self, states: Sequence[State]) -> list[Ranker]:
        return [outlook.best for outlook in self.outlooks(states)]

    def _best(self, row: Logprobs, recent: Ids, k: int, among: Among) -> tuple[Ids, Logprobs]:
        """Cap the network's best few. As caps only lower scores, their last bounds all others."""
        depth = 4 * k + 16
        while True:
            ids, uncapped = best_words(self.vocabulary, row, depth, among)
            ids = np.sort(ids)  # so that ties go to the lower id
            top = best(logprobs := self._capped(row, recent, ids), k)
            if len(ids) < depth or (len(top) == k and (logprobs[top] > uncapped[-1]).all()):
                return ids[top], logprobs[top]
            depth *= 8

    def draw(self, states: Sequence[State], uniforms: Sequence[float]) -> list[int | None]:
        pairs = zip(self._uncapped(states), uniforms, strict=True)
        return [self._draw(*own, random.Random(uniform)) for own, uniform in pairs]

    def _draw(self, row: Logprobs, recent: Ids, chance: random.Random) -> int | None:
        """Draw from the network, and accept a word by the share of its probability that is left."""
        for _ in range(_MOST_REJECTIONS):
            if (word := draw_from_row(row, _PLAIN, chance.random())) is None:
                break
            (capped,) = self._capped(row, recent, np.array([word], np.uint32))
            if chance.random() < math.exp(capped - row[word]):
                return word
        return draw_from_row(self._capped(row, recent, self._all_ids), _PLAIN, chance.random())
