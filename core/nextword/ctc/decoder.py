"""The decoder as users see it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nextword.ctc.hotwords import compile_hotwords
from nextword.ctc.labels import Labels, greedy_text, in_order, parse_labels
from nextword.ctc.layout import HEADER, NONE, Records
from nextword.ctc.lexicon import Lexicon
from nextword.ctc.logits import as_logits
from nextword.ctc.model_scoring import ModelScorer
from nextword.ctc.ngram_scoring import NgramScorer
from nextword.ctc.search import Logits, Search, first_hypothesis
from nextword.ctc.settings import DecodeSettings
from nextword.ctc.transcripts import Transcript, best_text, transcripts
from nextword.errors import UserError
from nextword.executor import map_in_order, usable_cores
from nextword.loading import load
from nextword.ngram.model import MarkovModel
from nextword.settings import PathLike, check_range, from_dict, to_dict

T = TypeVar("T")
Hotwords = Iterable[str] | None
Opener = Callable[[], Search]
Task = list[tuple[str, Logits]]  # Each utterance comes with its name for error messages.

_PIECE_BYTE_NATS = 1.0  # A subword model's estimate for each byte of a word that is not yet scored.
_ONE_HOTWORD_BONUS, _LEAST_HOTWORD_BONUS = 10.0, 2.0
_WIDEST_MARGIN = 1000  # so that exp(-margin / 2) does not underflow to 0


class Decoder:
    """Finds the text with the best sum of the recogniser's and a language model's scores.

    `labels` name the columns of the logits, as pyctcdecode takes them, as a dict from label to
    column, or as a file of either. `settings` are the other fields of `DecodeSettings`. Every
    method may be called from several threads at once.
    """

    def __init__(
        self,
        model: PathLike,
        labels: Labels,
        weight: float = DecodeSettings.weight,
        length_bonus: float = DecodeSettings.length_bonus,
        beam: int = DecodeSettings.beam,
        **settings: float | None,
    ) -> None:
        given = {"weight": weight, "length_bonus": length_bonus, "beam": beam}
        self.settings = from_dict(DecodeSettings, given | settings)
        self._labels = in_order(labels)
        self.model, self._parsed = load(model), parse_labels(self._labels)
        self._lexicon, self._columns = Lexicon(self.model, self._parsed), len(self._parsed)
        self._scorer: NgramScorer | ModelScorer
        if isinstance(self.model, MarkovModel) and self._lexicon.has_words:
            self._scorer = NgramScorer(self.model)
        else:
            self._scorer = ModelScorer(self.model, self._lexicon)
        self._compile = lru_cache(16)(partial(compile_hotwords, self._lexicon))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Decoder, **to_dict(self.settings)), (self.model, self._labels)

    def with_settings(self, **settings: float | None) -> Self:
        """Return a decoder that differs in these settings. It shares this one's tables."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self))
        changed.settings = from_dict(DecodeSettings, to_dict(self.settings) | settings)
        return changed

    def decode(self, logits: ArrayLike, hotwords: Hotwords = None) -> str:
        """Return the best text for (frames, labels) logits, log-probabilities or probabilities."""
        return self._one(logits, self._opener(hotwords, 1), best_text)

    def nbest(self, logits: ArrayLike, n: int = 10, hotwords: Hotwords = None) -> list[Transcript]:
        """Return up to `n` texts, best first, with their scores and the frames of their words."""
        return self._one(logits, self._opener(hotwords, n), partial(transcripts, n=n))

    def decode_batch(
        self, batch: Iterable[ArrayLike], hotwords: Hotwords = None, *, workers: int | None = None
    ) -> list[str]:
        """`decode` for each utterance, on `workers` threads; by default one for each core."""
        return self._each(batch, self._opener(hotwords, 1), best_text, workers)

    def nbest_batch(
        self,
        batch: Iterable[ArrayLike],
        n: int = 10,
        hotwords: Hotwords = None,
        *,
        workers: int | None = None,
    ) -> list[list[Transcript]]:
        """`nbest` for each utterance."""
        return self._each(batch, self._opener(hotwords, n), partial(transcripts, n=n), workers)

    def stream(self, hotwords: Hotwords = None, n: int = 1) -> "Stream":
        """Begin an utterance whose logits arrive in pieces. It will end in up to `n` texts."""
        return Stream(self._opener(hotwords, n)(), self._scorer.run, self._columns, n)

    def greedy(self, logits: ArrayLike) -> str:
        """Return the text of each frame's likeliest label, with no language model."""
        return greedy_text(self._parsed, as_logits(logits, self._columns))

    def _one(self, logits: ArrayLike, opener: Opener, read: Callable[[Search], T]) -> T:
        return self._finish(opener, read, [("", as_logits(logits, self._columns))])[0]

    def _each(
        self,
        batch: Iterable[ArrayLike],
        opener: Opener,
        read: Callable[[Search], T],
        workers: int | None,
    ) -> list[T]:
        check_range("workers", workers, least=1)
        workers = (workers or usable_cores()) if self._scorer.is_parallel else 1
        tasks, finish = self._tasks(batch), partial(self._finish, opener, read)
        results = map_in_order(finish, tasks, workers) if workers > 1 else map(finish, tasks)
        return list(chain.from_iterable(results))

    def _tasks(self, batch: Iterable[ArrayLike]) -> Iterator[Task]:
        task: Task = []
        for index, logits in enumerate(batch):
            name = f" of item {index:,}"
            task.append((name, as_logits(logits, self._columns, name)))
            if self._scorer.is_enough(len(task), sum(len(frames) for _, frames in task)):
                yield task
                task = []
        yield task

    def _finish(self, opener: Opener, read: Callable[[Search], T], task: Task) -> list[T]:
        searches = [opener() for _ in task]
        for search, (name, logits) in zip(searches, task, strict=True):
            search.give(logits, is_last=True, name=name)
        self._scorer.run(searches)
        return list(map(read, searches))

    def _opener(self, hotwords: Hotwords, n: int) -> Opener:
        """Return a call that begins a search for `n` texts."""
        check_range("n", n, least=1)
        settings, lexicon = self.settings, self._lexicon
        hotwords = [hotwords] if isinstance(hotwords, str) else hotwords
        phrases = () if hotwords is None else tuple(dict.fromkeys(hotwords))
        bonus = settings.hotword_bonus
        if bonus is None:  # the more phrases there are, the less likely is each
            bonus = max(_ONE_HOTWORD_BONUS - math.log(len(phrases) or 1), _LEAST_HOTWORD_BONUS)
        byte_cost = settings.weight * settings.spelling_bits * math.log(2)
        hot = self._compile(phrases, bonus, byte_cost)
        tables = lexicon.labels, lexicon.label_bytes, lexicon.nodes, hot.nodes, hot.scores
        header = self._header(n, self._margin(bonus if phrases else 0))
        return partial(Search, header, tables, first_hypothesis(hot.start))

    def _header(self, n: int, margin: float) -> Records:
        settings, words, lexicon = self.settings, self.model.vocabulary, self._lexicon
        header = np.zeros(1, HEADER)
        fields = {
            "weight": settings.weight,
            "length_bonus": settings.length_bonus,
            "byte_nats": settings.spelling_bits * math.log(2)
            if lexicon.has_words
            else _PIECE_BYTE_NATS,
            "unknown_logprob": math.log(lexicon.shares[words.unk_id]) * lexicon.has_words,
            "margin": margin + 2 * math.log(min(n, settings.beam)),
            "label_margin": margin / 2,
            "beam": settings.beam,
            "kept": min(n, settings.beam),
            "context": self._scorer.context,
            "stride": self._scorer.stride,
            "unknown": words.unk_id if lexicon.has_words else NONE,
            "eos": words.eos_id,
        } | dict.fromkeys(["hypotheses", "words", "emissions"], 1)
        header[0] = tuple(fields.get(name, 0) for name in HEADER.names or ())
        return header

    def _margin(self, hotword_bonus: float) -> float:
        """Return how far below the best a hypothesis may fall: 12 nats at the default settings.

        Wider margins save few errors. The default grows with the beam and with the model's weight,
        since a heavier model can make up a larger deficit, above all if its scores arrive late.
        """
        settings = self.settings
        widening = max(1, settings.weight)
        if isinstance(self._scorer, ModelScorer):
            widening = max(widening, 0.75 + settings.weight / 2)
        default = 6 * math.log10(max(settings.beam, 100)) * widening + hotword_bonus / 2
        return min(settings.margin or default, _WIDEST_MARGIN)


class Stream:
    """One utterance, decoded as its logits arrive. How they are cut does not change the result."""

    def __init__(
        self, search: Search, run: Callable[[Sequence[Search]], None], columns: int, n: int
    ) -> None:
        self._search, self._run, self._columns, self._n = search, run, columns, n
        self._is_finished = False

    def feed(self, logits: ArrayLike) -> None:
        """Consume the next (frames, labels) piece."""
        if self._is_finished:
            raise UserError("This stream has finished; begin another with `decoder.stream()`.")
        self._search.give(as_logits(logits, self._columns), is_last=False)
        self._run([self._search])

    @property
    def text(self) -> str:
        """The best text so far. Later frames may change its last words."""
        return best_text(self._search)

    def finish(self) -> list[Transcript]:
        """End the sentence, and return what `Decoder.nbest` would."""
        self._is_finished = True
        self._search.give(as_logits(np.empty((0, self._columns)), self._columns), is_last=True)
        self._run([self._search])
        return transcripts(self._search, self._n)
