"""Scores the search's words through a model's ordinary calls, so that any model can drive it.

Such a call is slow, so a word keeps its estimate for some frames, and most wrong words are pruned
unscored. The survivors of several searches are then scored together. If a mixture has an n-gram
model, that supplies the estimates, which are then good enough to keep for longer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.frames import advance
from nextword.ctc.layout import JOINED, SPACED, Records
from nextword.ctc.lexicon import Lexicon
from nextword.ctc.ngram_scoring import estimating_step
from nextword.ctc.prefixes import Prefix, Tokens, reader_of
from nextword.ctc.search import Search, Step
from nextword.ctc.spelling import LEAST_LOGPROB, score_word
from nextword.ctc.transcripts import last_word
from nextword.jit import allocating_kernel, kernel
from nextword.model import LanguageModel

_STRIDE = 8  # frames, which is less than an average word at 20 ms each
_ESTIMATED_STRIDE = 16
_ROW_VALUES = 1 << 20  # searches at once x vocabulary, which bounds the memory of their rows
_MOST_SEARCHES = 32
_LONGEST_RUN = 24  # characters without a space that are tokenised together
_ANY_WORD = "a"


class _Run(NamedTuple):
    """A text's state, kept so that its last run of letters can be tokenised again as it grows."""

    start: Prefix  # before the run
    lead: str  # a stand-in for the text before the run
    text: str
    logprob: float  # of `text`
    end: Prefix  # after the run


class _Request(NamedTuple):
    key: int
    before: _Run
    id: int
    gap: int
    text: str


class ModelScorer:
    is_parallel = False  # Python holds the GIL, and a neural model has its own threads

    def __init__(self, model: LanguageModel, lexicon: Lexicon) -> None:
        self._codec, self._has_words = model.codec, lexicon.has_words
        self._recase, self._reader = lexicon.recase, reader_of(model)
        self.context = self._reader.context
        step = estimating_step(model, _ESTIMATED_STRIDE) if lexicon.has_words else None
        self._step: Step = step or advance
        self.stride = 1 if step else _STRIDE
        self._at_once = min(max(_ROW_VALUES // len(model.vocabulary), 1), _MOST_SEARCHES)

    def is_enough(self, searches: int, frames: int) -> bool:
        """Whether this many searches and frames are enough for one call of `run`."""
        return searches >= self._at_once

    def run(self, searches: Sequence[Search]) -> None:
        for search in searches:
            if not search.contexts:
                start = self._reader.start()
                search.contexts[0] = _Run(start, "", "", 0.0, start)
        while searches := [search for search in searches if search.run(self._step)]:
            self._score(searches)

    def _score(self, searches: Sequence[Search]) -> None:
        """Score the waiting words in rounds, since one of them may follow another."""
        waiting = [(s, _ready_words(s.headers, s.hypotheses, s.words)) for s in searches]
        while waiting := [(search, rows) for search, rows in waiting if len(rows)]:
            requests = [
                _Request(key, search.contexts[before], id_, gap, self._text(search, emission, gap))
                for search, rows in waiting
                for _, key, before, id_, gap, emission in rows.tolist()
            ]
            answers = (
                self._answer_words(requests) if self._has_words else self._answer_runs(requests)
            )
            logprobs, done = np.array([logprob for logprob, _ in answers]), 0
            for search, rows in waiting:
                for at in range(done, done + len(rows)):
                    search.contexts.setdefault(requests[at].key, answers[at][1])
                _set_scores(search.headers, search.words, rows, logprobs[done : done + len(rows)])
                done += len(rows)
            waiting = [(s, _ready_words(s.headers, s.hypotheses, s.words)) for s, _ in waiting]
        for search in searches:
            last_words = search.hypotheses["word"][: search.headers["hypotheses"][0]]
            live = search.words["key"][last_words].view(np.int64).tolist()
            search.contexts = {key: search.contexts[key] for key in live}

    def _text(self, search: Search, emission: int, gap: int) -> str:
        return "" if self._has_words or gap == JOINED else self._recase(last_word(search, emission))

    def _extend(self, prefixes: list[Prefix], tokens: Tokens) -> list[tuple[float, Prefix]]:
        """Return the log-probability of each list of tokens, and the prefix that it ends."""
        logprobs, ends = self._reader.extend(prefixes, tokens)
        owners = np.arange(len(tokens)).repeat([*map(len, tokens)])
        totals = np.bincount(owners, np.maximum(logprobs, LEAST_LOGPROB), len(tokens))
        return list(zip(totals.tolist(), ends, strict=True))

    def _answer_words(self, requests: list[_Request]) -> list[tuple[float, _Run]]:
        found = self._extend([r.before.end for r in requests], [[r.id] for r in requests])
        return [(logprob, _Run(end, "", "", 0.0, end)) for logprob, end in found]

    def _answer_runs(self, requests: list[_Request]) -> list[tuple[float, _Run]]:
        """Score by how much each request's text lowers the log-probability of its run."""
        texts = [request.before.text + request.text for request in requests]
        leads = [request.before.lead for request in requests]
        lines = [*map(str.__add__, leads, texts), _ANY_WORD]
        ids, offsets, _, spelling_nats = self._codec.encode(lines, eos=False)
        tokens = []
        for at, request in enumerate(requests):
            skipped = (offsets[-1] - offsets[-2]) * bool(leads[at])
            own = ids[offsets[at] + skipped : offsets[at + 1]].tolist()
            tokens.append([*own, request.id] if request.gap == JOINED else own)
            spelling_nats[at] -= spelling_nats[-1] * bool(leads[at])
        found = self._extend([request.before.start for request in requests], tokens)
        answers = []
        for request, text, (logprob, end), nats in zip(
            requests, texts, found, spelling_nats.tolist(), strict=False
        ):
            run = _Run(request.before.start, request.before.lead, text, logprob - nats, end)
            change = run.logprob - request.before.logprob
            if request.gap == SPACED or len(text) >= _LONGEST_RUN:
                run = _Run(end, _ANY_WORD + " " * (request.gap == SPACED), "", 0.0, end)
            answers.append((change, run))
        return answers


@allocating_kernel
def _ready_words(headers: Records, hypotheses: Records, words: Records) -> NDArray[np.int64]:
    """Return a row for each hypothesis's first unscored word, without repeats.

    It has the word's index and key, the previous word's key, and the word's id, gap and emission.
    """
    rows, count = np.empty((headers[0].hypotheses, 6), np.int64), 0
    for at in range(len(rows)):
        index = hypotheses[at].word
        while not words[words[index].previous].is_scored:
            index = words[index].previous
        word, row = words[index], rows[count]
        if not word.is_scored and not word.is_listed:
            row[0], row[1], row[2] = index, word.key, words[word.previous].key
            row[3], row[4], row[5] = word.id, word.gap, word.emission
            word.is_listed, count = True, count + 1
    return rows[:count]


@kernel
def _set_scores(
    headers: Records, words: Records, rows: NDArray[np.int64], logprobs: NDArray[np.float64]
) -> None:
    for at in range(len(rows)):
        score_word(headers[0], words, rows[at, 0], logprobs[at])
        words[rows[at, 0]].is_scored = True
