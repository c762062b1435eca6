"""The calls on ids and states that each family of model supplies. Queries are built on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.query import ranking
from nextword.query.mismatch import MismatchWatch
from nextword.query.ranking import Among, Ids, Logprobs
from nextword.query.states import RecentStates, context_ids
from nextword.query_settings import AdaptSettings
from nextword.safety.blocking import NOTHING, BlockList
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary

State = Any  # a history in its family's own form; never changed in place, so safe to share
Features = NDArray[np.float32]  # (tokens, width): what a network's output layer reads
Learner = Callable[[Ids, NDArray[np.int64]], Logprobs]  # scores a text's next spans, and adapts

_SCORES_PER_BATCH = 1 << 24
_LEAST_BATCH = 4  # with fewer contexts, a batched step is slower than reading each alone


class Predictor(ABC):
    """Every method may be called from several threads at once. All logs are natural."""

    codec: Codec
    trained_context = "sentence"  # or "stream", or "both"
    is_distribution: bool = True  # False where the scores of the next token do not sum to 1
    carries_state: bool = True  # whether earlier sentences can change a score
    is_quick: bool = False  # whether a call takes microseconds, on one thread, without the GIL

    @property
    def vocabulary(self) -> Vocabulary:
        return self.codec.vocabulary

    @property
    def tokenizer_is_assumed(self) -> bool:
        """Whether the model comes from an ARPA file for which nobody named a tokenizer."""
        return False

    @property
    def safe(self) -> "Predictor":
        """The model that suggestions and samples come from.

        In it, no word gains probability from a single training sentence. Only its scores of the
        next token differ. They are not rescaled, so they sum to under 1.
        """
        return self

    @property
    def blocked(self) -> BlockList:
        """The blocked words that are stored with the model."""
        return NOTHING

    @cached_property
    def mismatch_watch(self) -> MismatchWatch:
        return MismatchWatch(self.codec, self.tokenizer_is_assumed)

    @property
    def states_per_batch(self) -> int:
        """How many rows of `next_logprobs` to ask for at once, to bound their memory."""
        return min(max(_SCORES_PER_BATCH // len(self.vocabulary), 1), 128)

    # Each family must implement these.

    @abstractmethod
    def start(self) -> State:
        """Return the state at the start of a sentence."""

    @abstractmethod
    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        """Return each token's score. Each span of `offsets` starts from `state`, or `start()`."""

    @abstractmethod
    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        """Score `ids` as one text that follows `state`; return the scores and the final state.

        A recurrent model carries its state past `</s>`; an n-gram model starts afresh there.
        """

    @abstractmethod
    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        """Return the state after `states[i]` has read `ids[i]`, for each i."""

    @abstractmethod
    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        """Return the (states, vocabulary) scores of the next token, with -inf for `<s>`."""

    # A family overrides these if it has more to report, or a faster way.

    def read(self, state: State, ids: Ids) -> State:
        """Return the state after `state` has read `ids`."""
        return self.score_stream(ids, state)[1]

    def matched_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> NDArray[np.uint8] | None:
        """Return the order of the n-gram that scores each token; None for a model without any."""
        return None

    def score_with_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> tuple[Logprobs, NDArray[np.uint8] | None]:
        """Return `score_tokens` and `matched_orders`. An n-gram model finds both in one pass."""
        return self.score_tokens(ids, offsets, state), self.matched_orders(ids, offsets, state)

    def rankers(self, states: Sequence[State]) -> list[ranking.Ranker]:
        """Return `best_next` bound to each state. A neural model runs its output layer once."""
        if self.is_quick:
            return [partial(self.best_next, state) for state in states]
        rows = self.next_logprobs(states)
        return [partial(ranking.best_words, self.vocabulary, row) for row in rows]

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        """Return the ids and scores of the `k` best next tokens that start with `prefix`.

        They come best first, with ties broken by the lower id. The three markers and tokens at -inf
        are left out, so there may be fewer than `k`. Distinct ids may stand in for the prefix.
        """
        return ranking.best_words(self.vocabulary, self.next_logprobs([state])[0], k, prefix)

    def outlooks(self, states: Sequence[State]) -> list[ranking.Outlook]:
        """Return a ranker and a scorer of the next tokens after each state."""
        if self.is_quick:
            return [
                ranking.Outlook(partial(self.best_next, s), partial(self.score_next, s))
                for s in states
            ]
        rank, rows = partial(ranking.best_words, self.vocabulary), self.next_logprobs(states)
        return [ranking.Outlook(partial(rank, row), row.take) for row in rows]

    def score_next(self, state: State, ids: Ids) -> Logprobs:
        """Return the score that each of `ids` would have as the next token."""
        return self.score_tokens(ids, np.arange(len(ids) + 1), state)

    def own_words(self, k: int, prefix: str, forgives: bool) -> list[tuple[str, float]]:
        """Return whole words, with their scores, that a search through pieces should not miss."""
        return []

    def draw(
        self, states: Sequence[State], uniforms: Sequence[float]
    ) -> Sequence[int | None] | None:
        """Sample a token for each state from its number in [0, 1); None if no token is possible.

        Return None instead of a list if the family has no faster way than `next_logprobs`.
        """
        return None

    def features(self, states: Sequence[State]) -> Features | None:
        """Return what predicts the token after each state; None for a model without a network."""
        return None

    def score_with_features(
        self, ids: Ids, offsets: NDArray[np.int64] | None, state: State
    ) -> tuple[Logprobs, Features | None, State]:
        """Return `score_tokens`, `features_along` and `state`. A network needs only one pass.

        Without `offsets`, score a stream, and return the state after it.
        """
        if offsets is None:
            logprobs, after = self.score_stream(ids, state)
            return logprobs, self.features_along(ids, np.array([0, len(ids)]), state), after
        logprobs = self.score_tokens(ids, offsets, state)
        return logprobs, self.features_along(ids, offsets, state), state

    def learner(self, settings: AdaptSettings, is_stream: bool) -> Learner | None:
        """Return a scorer by dynamic evaluation; None for a model without trainable weights."""
        return None

    # These are built on the methods above.

    def features_along(self, ids: Ids, offsets: NDArray[np.int64], state: State) -> Features | None:
        """Return the features that predict each token. Each span starts from `state`."""
        if (first := self.features([state])) is None:
            return None
        found, places, ends = first.repeat(len(ids), 0), offsets[:-1], offsets[1:]
        states = [state] * len(places)
        while len(rows := np.flatnonzero(places + 1 < ends)):
            states = self.advance([states[row] for row in rows], ids[places[rows]])
            places, ends = places[rows] + 1, ends[rows]
            found[places] = self.features(states)
        return found

    def state_after(self, context: str = "") -> State:
        """Return the state after raw text. A neural model reuses those of recent contexts."""
        return self.states_after([context])[0]

    def states_after(self, contexts: Sequence[str]) -> list[State]:
        """Return `state_after` for each context. A neural model reads them in one batch."""
        self.mismatch_watch.see(contexts)
        return self.states_after_ids([context_ids(self.codec, context) for context in contexts])

    def states_after_ids(self, ids: Sequence[Ids]) -> list[State]:
        if self.is_quick:
            return [self.read(self.start(), own) for own in ids]
        kept = list(map(self._recent.longest_prefix, ids))
        unread = [own[known:] for own, (known, _) in zip(ids, kept, strict=True)]
        states = self._read_together([s if known else self.start() for known, s in kept], unread)
        self._recent.keep(ids, states)
        return states

    def step(self, state: State, token: str | int) -> tuple[float, State]:
        """Return the log-probability of a token, given by spelling or id, and the next state."""
        vocabulary = self.vocabulary
        word = vocabulary.id(token) if isinstance(token, str) else token
        if not 0 <= word < len(vocabulary):
            raise UserError(f"token={token}; give an id from 0 to {len(vocabulary) - 1}.")
        word = vocabulary.unk_id if word == vocabulary.bos_id else word
        logprobs, following = self.score_stream(np.array([word], np.uint32), state)
        return float(logprobs[0]), following

    def _read_together(self, states: list[State], unread: list[Ids]) -> list[State]:
        """Replace each state by the one after its `unread` tokens."""
        place = 0
        while len(rows := [r for r, ids in enumerate(unread) if len(ids) > place]) >= _LEAST_BATCH:
            ids = np.array([unread[row][place] for row in rows], np.uint32)
            for row, state in zip(rows, self.advance([states[r] for r in rows], ids), strict=True):
                states[row] = state
            place += 1
        for row in rows:
            states[row] = self.read(states[row], unread[row][place:])
        return states

    @cached_property
    def _recent(self) -> RecentStates:
        return RecentStates()
