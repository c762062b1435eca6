"""A model whose long calls are cut into steps, between which the work can stop or pause."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextword.model import LanguageModel
from nextword.neural.prefix_tree import span_groups
from nextword.query.primitives import Features, Predictor, State
from nextword.query.ranking import Among, Ids, Logprobs, Outlook, Ranker
from nextword.safety.blocking import BlockList
from nextword_serving.http.workers import checkpoint

BATCH_TOKENS = 4096  # in a step over several texts
TEXT_TOKENS = 1024  # in a step through one text, where each token costs several times as much


class InterruptibleModel(LanguageModel):
    """Answers as the wrapped model does, and calls `checkpoint` before each step.

    Every query is built on these primitives, so every query can be interrupted. An n-gram model
    scores the largest request in milliseconds, so its scoring is not cut.
    """

    def __init__(self, model: Predictor) -> None:
        self._model, self.codec, self.stored = model, model.codec, getattr(model, "stored", None)
        self.is_quick, self.is_distribution = model.is_quick, model.is_distribution
        self.carries_state, self.trained_context = model.carries_state, model.trained_context

    @property
    def safe(self) -> Predictor:
        return self._safe_form

    @cached_property
    def _safe_form(self) -> Predictor:
        return InterruptibleModel(self._model.safe)

    @cached_property
    def blocked(self) -> BlockList:
        return self._model.blocked

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        if self.is_quick:
            return self._model.score_tokens(ids, offsets, state)
        logprobs = np.empty(len(ids), np.float32)
        for bounds in span_groups(offsets, BATCH_TOKENS):
            tokens = slice(bounds[0], bounds[-1])
            if len(bounds) == 2 and len(ids[tokens]) > TEXT_TOKENS:
                start = self.start() if state is None else state
                logprobs[tokens], _ = self.score_stream(ids[tokens], start)
            else:
                checkpoint()
                logprobs[tokens] = self._model.score_tokens(ids[tokens], bounds - bounds[0], state)
        return logprobs

    def score_with_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> tuple[Logprobs, NDArray[np.uint8] | None]:
        if self.is_quick:
            return self._model.score_with_orders(ids, offsets, state)
        return super().score_with_orders(ids, offsets, state)

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        logprobs = np.empty(len(ids), np.float32)
        for step in _steps(len(ids)):
            logprobs[step], state = self._model.score_stream(ids[step], state)
        return logprobs, state

    def read(self, state: State, ids: Ids) -> State:
        if self.is_quick:
            return self._model.read(state, ids)
        for step in _steps(len(ids)):
            state = self._model.read(state, ids[step])
        return state

    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        checkpoint()
        return self._model.advance(states, ids)

    def features_along(self, ids: Ids, offsets: NDArray[np.int64], state: State) -> Features | None:
        if len(ids) > TEXT_TOKENS:
            return super().features_along(ids, offsets, state)  # which goes through `advance`
        checkpoint()
        return self._model.features_along(ids, offsets, state)

    # The calls below are short, and keep the wrapped model's fast paths.

    def start(self) -> State:
        return self._model.start()

    def features(self, states: Sequence[State]) -> Features | None:
        return self._model.features(states)

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        return self._model.next_logprobs(states)

    def matched_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> NDArray[np.uint8] | None:
        return self._model.matched_orders(ids, offsets, state)

    def rankers(self, states: Sequence[State]) -> list[Ranker]:
        return self._model.rankers(states)

    def outlooks(self, states: Sequence[State]) -> list[Outlook]:
        return self._model.outlooks(states)

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        return self._model.best_next(state, k, prefix)

    def draw(
        self, states: Sequence[State], uniforms: Sequence[float]
    ) -> Sequence[int | None] | None:
        return self._model.draw(states, uniforms)


def _steps(tokens: int) -> Iterator[slice]:
    for start in range(0, tokens, TEXT_TOKENS):
        checkpoint()
        yield slice(start, start + TEXT_TOKENS)
