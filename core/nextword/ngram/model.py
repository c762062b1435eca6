"""The base classes of the n-gram models."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Self

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from nextword.jit.byte_ops import frozen
from nextword.model import LanguageModel
from nextword.ngram import drawing
from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.ngram.deferred import deferred
from nextword.ngram.listed import LoneRows, fill_row, listed_words
from nextword.ngram.settings import MAX_ORDER
from nextword.query.primitives import State
from nextword.query.ranking import Among, Ids, Logprobs, ids_among
from nextword.safety.support import Support
from nextword.storage.facts import NgramFacts
from nextword.storage.folder import damaged
from nextword.storage.manifest import MANIFEST, Stored
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary.spellings import to_utf8

_ONE_SPAN = np.zeros(1, np.int64)
_NO_IDS = np.zeros(0, np.uint32)


class MarkovModel(LanguageModel):
    """A model whose state is the last order - 1 ids of the sentence, `<s>` included."""

    carries_state = False
    is_quick = True
    has_arpa_form = True
    unigrams: Logprobs
    address: int  # of the table through which the kernels read the model
    _batch_scoring: ModuleType  # with `score_spans`
    _withheld = 0  # in the `safe` form, the address of the support; the kernels take 0 for none

    def __init__(self, order: int, codec: Codec) -> None:
        self.order, self.codec = order, codec
        self._bos, self._eos = self.vocabulary.bos_id, self.vocabulary.eos_id
        self._start = np.array([self._bos], np.uint32)

    def _summary(self) -> str:
        return f"{self.order}-gram model"

    @property
    def safe(self) -> Self:
        return self._safe_form or self

    @cached_property
    def _safe_form(self) -> Self | None:
        """The model as it would be if it did not list its lone n-grams, with the same back-offs."""
        if self._withheld or not (support := self.support):
            return None
        safe = object.__new__(type(self))
        vars(safe).update(vars(self))
        safe._withhold(support)
        return safe

    def _withhold(self, support: Support) -> None:
        self._withheld = support.address
        vars(self).pop("_cumulative", None)

    def _reopening(self, opener: Callable[[Any], Self]) -> tuple[Any, ...]:
        """Pickle it as its folder, since its addresses mean nothing in another process."""
        stored = self.stored
        return (getattr, (opener(stored), "safe")) if self._withheld else (opener, (stored,))

    def start(self) -> State:
        return self._start

    def read(self, state: State, ids: Ids) -> State:
        history = [*state.tolist(), *ids[-self.order :].tolist()]
        while self._eos in history:
            history = [self._bos, *history[history.index(self._eos) + 1 :]]
        return np.array(history[max(len(history) + 1 - self.order, 0) :], np.uint32)

    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        return [self.read(state, ids[at : at + 1]) for at, state in enumerate(states)]

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        return self.score_with_orders(ids, offsets, state)[0]

    def matched_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> NDArray[np.uint8]:
        """The order is 0 where `mle` or `add-delta` scored a word unseen after its context."""
        return self.score_with_orders(ids, offsets, state)[1]

    def score_with_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> tuple[Logprobs, NDArray[np.uint8]]:
        history = self._start if state is None else state
        return self._batch_scoring.score_spans(
            self.address, ids, offsets, history, self._bos, self._eos
        )

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        return self.score_with_orders(ids, _ONE_SPAN, state)[0], self.read(state, ids)

    def score_line(self, line: str) -> float:
        # The kernel does not apply the tokenizer's rules for `<s>`, `</s>` and NUL.
        if self._score_words and "s>" not in line and "\0" not in line:
            return self._score_words(to_utf8(line), True, True) * NATS_PER_LOG10
        return super().score_line(line)

    @cached_property
    def _score_words(self) -> Callable[[bytes, bool, bool], float] | None:
        """The sentence kernel, if the tokenizer only splits at white space as that kernel does."""
        return self.sentence_scorer() if self.codec.tokenizer == Tokenizer("whitespace") else None

    @abstractmethod
    def _listed(self, state: State) -> tuple[Ids, Logprobs, float, bool]:
        """Return the words that the state's contexts list, their scores, and the others' back-off.

        The flag says that the back-off is the others' whole score, with no unigram added to it.
        """

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        rows = np.empty((len(states), len(self.vocabulary)), np.float32)
        for state, row in zip(states, rows, strict=True):
            fill_row(*self._listed(state), self.unigrams, row)
        rows[:, self._bos] = -np.inf
        if self._withheld and not self.has_arpa_form:  # a floor may have replaced the unigrams
            rows[:, self.unigrams == -np.inf] = -np.inf
        return rows

    def draw(self, states: Sequence[State], uniforms: Sequence[float]) -> list[int] | None:
        if not self.has_arpa_form:
            return None
        words, previous = [], None
        for state, uniform in zip(states, uniforms, strict=True):
            if state is not previous:  # samples of one prompt all start from the same state
                previous, listed = state, self._listed(state)[:3]
            words.append(drawing.draw(*listed, self._cumulative, self._bos, uniform))
        return words

    @cached_property
    def _cumulative(self) -> NDArray[np.float64]:
        """For each id, and for one past the last, the total unigram probability of lower ids."""
        return np.append(0, np.cumsum(np.exp(self.unigrams, dtype=np.float64)))

    @abstractmethod
    def word_scorer(self) -> Callable[[Any, bytes, Any], tuple[float, int, bool]]:
        """Return a call from (state, word, state to fill) to (log10 p, order, is unknown)."""

    @abstractmethod
    def sentence_scorer(self) -> Callable[[bytes, bool, bool], float]:
        """Return a call from (words, with `<s>`, with `</s>`) to a log10 probability."""


class HistoryModel(MarkovModel):
    """A stored model whose n-grams can be listed: the exact tree or the quantised trie."""

    stored: Stored
    addresses: tuple[int | None, int | None]  # (tree, trie) for `kenlm_kernels`; one is None

    # A subclass supplies its kernels, which have the same signatures for a tree and for a trie.
    _next_words: ModuleType  # with `successor_lists` and `best_words`
    _peaks: Logprobs  # `peaks_of` the unigrams

    def __init__(self, stored: Stored) -> None:
        self.stored, self.facts = stored, stored.facts(NgramFacts)
        super().__init__(self.facts["order"], Codec.load(stored.data))
        if not 1 <= self.order <= MAX_ORDER:
            raise damaged(stored.root / MANIFEST)
        # `<s>` is never predicted, but an ARPA file lists a value for it.
        self.bos_logprob = float(self.facts.get("bos_logprob", 0))
        self._markers = np.array([self.vocabulary.unk_id, self._bos, self._eos], np.uint32)

    @classmethod
    def of_job(cls, stored: Stored) -> Self:
        """Return a model that a job has just written. A remote one is fetched at its first use."""
        if stored.root.is_local:
            return cls(stored)
        known = {"stored": stored, "facts": stored.facts(NgramFacts)}
        return deferred(cls, lambda: cls(stored.on_disk()), stored.root, **known)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopening(type(self))

    def _withhold(self, support: Support) -> None:
        super()._withhold(support)
        self._lone_rows = LoneRows(support.address)
        self.unigrams = frozen(np.where(support.lone_words, -np.inf, self.unigrams))

    def _listed(self, state: State) -> tuple[Ids, Logprobs, float, bool]:
        lists, backoff, is_floor = self._next_words.successor_lists(self.address, state)
        if self._withheld:
            self._lone_rows.drop(lists, state)
        return *listed_words(lists), backoff, is_floor

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        return self._best(state, k, ids_among(self.vocabulary, prefix), self._markers)

    def _best(self, state: State, k: int, among: Ids | None, banned: Ids) -> tuple[Ids, Logprobs]:
        most = max(min(k, len(self.unigrams) if among is None else len(among)), 1)
        allowed = (_NO_IDS, True) if among is None else (np.array(among, np.uint32), False)
        ids, logprobs = self._next_words.best_words(
            self.address, self._peaks, state, most, *allowed, banned, self._withheld
        )
        return ids[:k], logprobs[:k]

    def score_next(self, state: State, ids: Ids) -> Logprobs:
        if not self._withheld:
            return super().score_next(state, ids)
        asked, rows = np.unique(ids, return_inverse=True)
        found, logprobs = self._best(state, len(asked), asked, _NO_IDS)
        scores = np.full(len(asked), -np.inf, np.float32)
        scores[np.searchsorted(asked, found)] = logprobs
        return scores[rows]

    def word_scorer(self) -> Callable[[Any, bytes, Any], tuple[float, int, bool]]:
        from nextword.ngram.kenlm_kernels import NO_HISTORY, step  # loads both back ends' kernels

        return self._bind(step, NO_HISTORY, b"", NO_HISTORY)

    def sentence_scorer(self) -> Callable[[bytes, bool, bool], float]:
        from nextword.ngram.kenlm_kernels import sentence

        return self._bind(sentence, b"", True, True)

    def _bind(self, kernel: Any, *examples: Any) -> Callable[..., Any]:
        words = self.vocabulary
        facts = (not self.has_arpa_form, self.order, words.unk_id, self._bos, self._eos)
        known = (*self.addresses, words.table, (*facts, self.bos_logprob))
        return bind(kernel, known, examples)


def bind(kernel: Any, known: Sequence[Any], examples: Sequence[Any]) -> Callable[..., Any]:
    """Bind a model's arguments to a kernel's compiled entry point, valid while the model lives.

    Calls skip Numba's dispatch and its type checks, so they must pass the types of `examples`.
    """
    return partial(kernel.compile(tuple(map(typeof, (*known, *examples)))), *known)
