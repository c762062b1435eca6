"""A network whose scores of the next token are capped where they rest on a single sentence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Ids, Logprobs
from nextword.query.recent_words import RecentWords
from nextword.safety.support import Support, apply_caps


class CappedModel(RecentWords):
    def __init__(self, base: Predictor, support: Support) -> None:
        super().__init__(base, support.order - 1)
        self.codec, self._support = base.codec, support

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        return self.base.score_tokens(ids, offsets, state and state[0])

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        logprobs, inner = self.base.score_stream(ids, state[0])
        return logprobs, (inner, self._after(state[1], ids))

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        rows = self.base.next_logprobs([state[0] for state in states])
        for row, (_, recent) in zip(rows, states, strict=True):
            apply_caps(self._support.by_text, np.array(recent, np.uint32), row)
        return rows
