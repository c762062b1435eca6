"""The classes and calls of the `kenlm` module: `from nextword import kenlm` is the only change.

As there, scores are log10, and text is split at ASCII white space with no other tokenisation.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import total_ordering
from math import isfinite
from typing import NamedTuple

from nextword.errors import UserError
from nextword.loading import load
from nextword.ngram.kenlm_kernels import NO_HISTORY
from nextword.ngram.model import MarkovModel

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]


class LoadMethod:
    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    ALL, EXPENSIVE, NONE = range(3)


@dataclass
class Config:
    """Accepted and without effect: a model is always memory-mapped."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    log_prob: float
    ngram_length: int
    oov: bool


@total_ordering
class State:
    """The last words of a history: only those that can still change a score."""

    __slots__ = ("_ids",)

    def __init__(self) -> None:
        self._ids = NO_HISTORY[:]

    def _key(self) -> bytes:
        return self._ids[: self._ids[0] + 1].tobytes()

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, State) else NotImplemented

    def __lt__(self, other: "State") -> bool:
        return self._key() < other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __copy__(self) -> "State":
        copy = State()
        copy._ids[:] = self._ids
        return copy


class Model:
    """An n-gram model by any name that `nextword.load` takes. Raises OSError if it cannot load."""

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        name = os.fsdecode(path)
        try:
            model = load(name)
        except UserError as error:
            raise OSError(f"Cannot read model '{name}' ({error})") from None
        if not isinstance(model, MarkovModel):
            raise OSError(f"Cannot read model '{name}' (it is not an n-gram model)")
        self._model, self.order = model, model.order
        self.path = os.fsencode(name if ":/" in name else os.path.abspath(name))
        self._step, self._sentence = model.word_scorer(), model.sentence_scorer()
        self._beginning = State()
        self._step(NO_HISTORY, b"<s>", self._beginning._ids)

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        text = sentence if isinstance(sentence, bytes) else str.encode(sentence)
        total = self._sentence(text, bos, eos)
        if isfinite(total):
            return total
        # The sentence may contain a literal <s>, so score it word by word.
        return sum(scores[0] for scores in self.full_scores(text, bos, eos))

    def perplexity(self, sentence: str | bytes) -> float:
        return 10.0 ** (-self.score(sentence) / (len(_words(sentence)) + 1))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Yield each word's log10 probability, its matched order, and whether it is unknown."""
        ids = (self._beginning._ids if bos else NO_HISTORY)[:]
        for word in _words(sentence) + [b"</s>"] * bool(eos):
            yield self._step(ids, word, ids)

    def BeginSentenceWrite(self, state: State) -> None:
        state._ids[:] = self._beginning._ids

    def NullContextWrite(self, state: State) -> None:
        state._ids[0] = 0

    def BaseScore(self, in_state: State, word: str | bytes, out_state: State) -> float:
        text = word if isinstance(word, bytes) else str.encode(word)
        return self._step(in_state._ids, text, out_state._ids)[0]

    def BaseFullScore(
        self, in_state: State, word: str | bytes, out_state: State
    ) -> FullScoreReturn:
        text = word if isinstance(word, bytes) else str.encode(word)
        return FullScoreReturn(*self._step(in_state._ids, text, out_state._ids))

    def __contains__(self, word: str | bytes) -> bool:
        return not self.BaseFullScore(self._beginning, word, State()).oov

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes]]:
        return type(self), (self.path,)


LanguageModel = Model


def _words(sentence: str | bytes) -> list[bytes]:
    return (sentence if isinstance(sentence, bytes) else str.encode(sentence)).split()
