"""The base class of a model that adjusts another one's scores by the last few tokens."""

from collections.abc import Sequence

import numpy as np

from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Ids


class RecentWords(Predictor):
    """A state is that of `base`, and the last `depth` ids of the sentence. `</s>` begins it."""

    def __init__(self, base: Predictor, depth: int) -> None:
        self.base, self._depth, self._eos = base, depth, base.vocabulary.eos_id
        self.is_distribution, self.trained_context = base.is_distribution, base.trained_context
        self.carries_state, self.mismatch_watch = base.carries_state, base.mismatch_watch

    def _known(self, ids: Ids) -> Ids:
        """Return the ids that `base` has for these tokens."""
        return ids

    def _after(self, recent: tuple[int, ...], ids: Ids) -> tuple[int, ...]:
        recent = (*recent, *ids[-self._depth :].tolist())[-self._depth :]
        while self._eos in recent[1:]:
            recent = recent[1:]
        return recent

    def start(self) -> State:
        return self.base.start(), (self._eos,)

    def read(self, state: State, ids: Ids) -> State:
        return self.base.read(state[0], self._known(ids)), self._after(state[1], ids)

    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        inner = self.base.advance([state[0] for state in states], self._known(ids))
        return [(own, self._after(states[at][1], ids[at : at + 1])) for at, own in enumerate(inner)]

    def states_after_ids(self, ids: Sequence[Ids]) -> list[State]:
        inner = self.base.states_after_ids([self._known(np.asarray(own, np.uint32)) for own in ids])
        return [(state, self._after((self._eos,), ids[at])) for at, state in enumerate(inner)]
