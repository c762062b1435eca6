"""A model mixed with one user's recent n-grams, and for a network with a cache of their words."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextword.adapting.cache import Tracer, blend, unit_rows
from nextword.errors import UserError
from nextword.model import LanguageModel
from nextword.ngram.top_k import allowed_words
from nextword.personal.cache import HistoryCache
from nextword.personal.codec import PersonalCodec
from nextword.personal.counts import (
    FOR_CHARACTERS,
    FOR_SUBWORDS,
    FOR_WORDS,
    Context,
    DecayingCounts,
    Schedule,
    Shares,
)
from nextword.personal.history_file import write_history
from nextword.personal.whole_words import WholeWords
from nextword.query.primitives import State
from nextword.query.ranking import Among, Ids, Logprobs, Outlook, Ranker, best, ids_among
from nextword.query.recent_words import RecentWords
from nextword.query.sentences import sentences_of
from nextword.query_settings import CACHED_TOKENS
from nextword.safety.blocking import BlockList, without_phrase
from nextword.settings import PathLike, check_range
from nextword.text.vocabulary.extended import ExtendedVocabulary

HALF_LIFE = 1000.0  # sentences


class PersonalModel(RecentWords, LanguageModel):
    """A word that the base model lacks is added after its own, and is unknown to it as context."""

    codec: PersonalCodec
    _is_safe = False

    def __init__(
        self, base: LanguageModel, half_life: float = HALF_LIFE, cached_tokens: int = CACHED_TOKENS
    ) -> None:
        check_range("cached_tokens", cached_tokens, least=0, most=10_000)
        check_range("half_life", half_life, least=10, most=10**9)
        if isinstance(base, PersonalModel):
            raise UserError("This model has a history already; personalise the model beneath it.")
        tokenizer = base.codec.tokenizer
        spelled = FOR_SUBWORDS if tokenizer.is_subword else FOR_WORDS
        self._schedule: Schedule = FOR_CHARACTERS if tokenizer.name == "char" else spelled
        super().__init__(base, len(self._schedule) - 1)
        self.codec = PersonalCodec(tokenizer, ExtendedVocabulary(base.vocabulary))
        self._model, self._half_life, self._lock = base, half_life, threading.RLock()
        self._counts = DecayingCounts(self._schedule, half_life)
        self._cached_tokens, self._cache = cached_tokens, HistoryCache(base, cached_tokens)
        self._known_words = len(base.vocabulary)

    def __reduce__(self) -> tuple[Any, ...]:
        return PersonalModel, (self._model, self._half_life, self._cached_tokens), self.history

    def __setstate__(self, history: list[str]) -> None:
        self.learn(history)

    def _summary(self) -> str:
        return f"{self._model._summary()} with {len(self._counts.sentences):,} sentences of history"

    @property
    def history(self) -> list[str]:
        """The sentences that it remembers, oldest first."""
        with self._lock:
            return [sentence.text for sentence in self._counts.sentences]

    def learn(self, text: str | Iterable[str]) -> None:
        """Add a text, or several, to the history. Each line is a sentence."""
        texts = [text] if isinstance(text, str) else text
        lines = [line for own in texts for line in own.splitlines() if line.strip()]
        with self._lock:
            for line in sentences_of(self.codec.tokenizer, lines):
                self._release(self._counts.add(line, tuple(self.codec.adding(line))))

    def forget(self, text: str | None = None) -> None:
        """Erase a word or a phrase from the history, in any case or accents; or else erase all."""
        with self._lock:
            kept = [] if text is None else [without_phrase(line, text) for line in self.history]
            counts = DecayingCounts(self._schedule, self._half_life)
            for line in filter(str.strip, kept):
                counts.add(line, tuple(self.codec.adding(line)))
            self._counts, self._cache = counts, HistoryCache(self._model, self._cached_tokens)
            self._release(
                [word for word in self.codec.vocabulary.added.values() if word not in counts]
            )

    def save(self, path: PathLike) -> None:
        """Write the history, without the model, for `personalize(model, path)` or `load(path)`."""
        model = self._model.stored.root.uri if self._model.stored else None
        write_history(
            path, {"model": model, "half_life": self._half_life, "sentences": self.history}
        )

    def _release(self, words: list[int]) -> None:
        for word in words:
            if word >= self._known_words:
                self.codec.vocabulary.remove(word)

    @property
    def safe(self) -> Self:
        """What the user wrote once is offered to that user. Only the base model withholds."""
        safe = object.__new__(type(self))
        vars(safe).update(vars(self), base=self.base.safe, _is_safe=True)
        return safe

    @property
    def blocked(self) -> BlockList:
        return self._model.blocked

    @property
    def tokenizer_is_assumed(self) -> bool:
        return self._model.tokenizer_is_assumed

    def own_words(self, k: int, prefix: str, forgives: bool) -> list[tuple[str, float]]:
        if not (prefix and self._is_safe):
            return []
        with self._lock:
            counts = self._counts
            counts.derived = counts.derived or WholeWords(counts.sentences, self.codec.tokenizer)
            return counts.derived.best(k, prefix, forgives)

    def _known(self, ids: Ids) -> Ids:
        return np.where(ids < self._known_words, ids, np.uint32(self.vocabulary.unk_id))

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        return self._score(ids, offsets, state or self.start(), is_stream=False)[0]

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        logprobs, inner = self._score(ids, np.array([0, len(ids)]), state, is_stream=True)
        return logprobs, (inner, self._after(state[1], ids))

    def _score(
        self, ids: Ids, offsets: NDArray[np.int64], state: State, is_stream: bool
    ) -> tuple[Logprobs, State]:
        """Return the scores, and in a stream the base model's state after them."""
        (inner, recent), known = state, self._known(ids)
        with self._lock:
            cached = self._cache.of(self._counts.sentences)
        if cached:
            trace = Tracer(self.base, is_stream, inner)
            logprobs, chances = cached.scores(ids, trace(known, offsets))
            inner = trace.state
        elif is_stream:
            logprobs, inner = self.base.score_stream(known, inner)
        else:
            logprobs = self.base.score_tokens(known, offsets, inner)
        for start, end in pairwise(offsets.tolist()):
            logprobs[start:end] = self._rescored(ids[start:end], logprobs[start:end], recent)
        return blend(logprobs, chances, cached.weight) if cached else logprobs, inner

    def _rescored(self, ids: Ids, logprobs: Logprobs, recent: Context) -> Logprobs:
        pairs = []
        with self._lock:
            for word in ids.tolist():
                pairs.append(self._counts.share_of(recent, word))
                recent = (word,) if word == self._eos else (*recent, word)[-self._depth :]
        shares, left = np.reshape(pairs, (-1, 2)).T
        return _blend(shares, left * (ids < self._known_words), logprobs)

    def _shares(self, states: Sequence[State]) -> list[tuple[Ids, Shares, float]]:
        """Return `DecayingCounts.shares` for each state, with the cache mixed in."""
        found = [self._counts.shares(state[1]) for state in states]
        if not (states and (cached := self._cache.of(self._counts.sentences))):
            return found
        features = self.base.features([state[0] for state in states])
        assert features is not None
        words, kept = found[0][0], 1 - cached.weight
        places, votes = np.searchsorted(words, cached.ids), cached.votes(unit_rows(features))
        return [
            (
                words,
                kept * shares + np.bincount(places, cached.weight * own, len(words)),
                kept * left,
            )
            for (_, shares, left), own in zip(found, votes, strict=True)
        ]

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        inner = self.base.next_logprobs([state[0] for state in states])
        with self._lock:
            rows = np.full((len(states), len(self.vocabulary)), -np.inf, np.float32)
            found = self._shares(states)
        for row, own, (ids, shares, left) in zip(rows, inner, found, strict=True):
            row[: len(own)] = own
            blended = _blend(shares, left, row[ids])
            row[:] = row.astype(np.float64) + np.log(left)
            row[ids] = blended
        return rows

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        return self.rankers([state])[0](k, prefix)

    def rankers(self, states: Sequence[State]) -> list[Ranker]:
        outlooks = self.base.outlooks([state[0] for state in states])
        with self._lock:
            found = self._shares(states)
        return [partial(self._best, base, *own) for base, own in zip(outlooks, found, strict=True)]

    def _best(
        self, base: Outlook, words: Ids, shares: Shares, left: float, k: int, among: Among
    ) -> tuple[Ids, Logprobs]:
        """Score the base model's best and the history's, until no other could beat the k-th."""
        vocabulary, depth = self.vocabulary, 2 * k
        allowed = ids_among(vocabulary, among)
        markers = np.array([vocabulary.unk_id, self._eos], np.uint32)
        chosen = (markers, True) if allowed is None else (np.array(allowed, np.uint32), False)
        bits = allowed_words(len(vocabulary), *chosen, markers)
        rows = np.flatnonzero(bits.take(words >> 3, mode="clip") >> (words & 7) & 1)
        words, shares = words[rows], shares[rows]
        among = among if allowed is None else allowed[allowed < self._known_words]
        if not len(words):
            ids, logprobs = base.best(k, among)
            return ids, _blend(np.zeros(1), left, logprobs)
        while True:
            (listed, logprobs), top = base.best(depth, among), best(shares, depth)
            ids = np.array(sorted({*listed.tolist(), *words[top].tolist()}), np.uint32)
            rows = np.searchsorted(words[:-1], ids)
            own = shares[rows] * (words[rows] == ids)
            blended = _blend(own, left * (ids < self._known_words), base.score(self._known(ids)))
            bound = shares[top[-1]] if len(words) > depth else 0
            bound += left * np.exp(float(logprobs[-1])) if len(listed) == depth else 0
            found = best(blended, k)
            if not bound or (len(found) == k and np.exp(float(blended[found[-1]])) > bound):
                return ids[found], blended[found]
            depth *= 8


def _blend(shares: Shares, left: NDArray[Any] | float, logprobs: Logprobs) -> Logprobs:
    with np.errstate(divide="ignore"):
        blended = np.logaddexp(np.log(shares), np.log(left) + logprobs.astype(np.float64))
    return blended.astype(np.float32)
