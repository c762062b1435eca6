"""Scores the search's words with an n-gram model of words, without leaving compiled code."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nextword.ctc.frames import NEEDS_SCORES, Tables, Work, advance
from nextword.ctc.layout import LISTENING, Records
from nextword.ctc.search import Search, Step
from nextword.ctc.spelling import score_word
from nextword.jit import allocating_kernel, helper
from nextword.mixture.members import Member
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.ngram.binary import probing_lookup
from nextword.ngram.model import HistoryModel, MarkovModel
from nextword.ngram.quantized import lookup as trie_lookup
from nextword.ngram.tree import lookup as tree_lookup
from nextword.query.ranking import Ids

# A few milliseconds of work, beside which handing it to a thread costs little.
_FRAMES_PER_TASK, _SEARCHES_PER_TASK = 2000, 32
_TREE, _TRIE, _PROBING = range(3)
_MOST_DOUBT_NATS = 6.0  # how far an estimate may fall below the word's unigram score


class NgramScorer:
    stride = 1
    is_parallel = True

    def __init__(self, model: MarkovModel) -> None:
        self._model = model  # its address is valid while it lives
        self.context = model.order - 1
        self._step = _step(model, np.empty(0, np.uint32), 0)

    def is_enough(self, searches: int, frames: int) -> bool:
        """Whether so much is worth one call of `run`."""
        return frames >= _FRAMES_PER_TASK or searches >= _SEARCHES_PER_TASK

    def run(self, searches: Sequence[Search]) -> None:
        for search in searches:
            search.run(self._step)


def estimating_step(model: LanguageModel, stride: int) -> Step | None:
    """Return an `advance` in which a mixture's heaviest n-gram model estimates each new word.

    It stops for the real scores every `stride` frames. Any other model has no such step.
    """
    if isinstance(model, MixtureModel):
        for at in np.argsort(-model.weights, kind="stable").tolist():
            if isinstance(own := model.models[at], MarkovModel):
                shared_ids = np.arange(len(model.vocabulary), dtype=np.uint32)
                return _step(own, Member(own, model.vocabulary).own(shared_ids), stride)
    return None


def _step(model: MarkovModel, own_ids: Ids, stride: int) -> Step:
    form = _PROBING
    if isinstance(model, HistoryModel):
        form = _TRIE if model.addresses[0] is None else _TREE
    return partial(
        _advance_and_score, form, model.address, model.vocabulary.bos_id, own_ids, stride
    )


@helper
def _fill_ngram(words: Records, index: int, bos: int, own_ids: Ids, ids: Ids) -> int:
    """Fill the end of `ids` with the words up to record `index`, and return where they start."""
    start = len(ids)
    while start:
        start -= 1
        if not index:
            ids[start] = bos
            break
        ids[start] = own_ids[words[index].id] if len(own_ids) else words[index].id
        index = words[index].previous
    return start


@allocating_kernel
def _advance_and_score(
    form: int,
    model: int,
    bos: int,
    own_ids: Ids,
    stride: int,
    tables: Tables,
    work: Work,
    logits: Any,
    first_frame: int,
    is_last: bool,
) -> int:
    """`advance`, which is given the scores of the model at address `model` after each frame.

    With a `stride`, they are only estimates, and `own_ids` gives the model's id for each word.
    """
    header, hypotheses, words = work[0][0], work[1], work[3]
    ids = np.empty(header.context + 1, np.uint32)
    while True:
        status = advance(tables, work, logits, first_frame, is_last)
        if status != NEEDS_SCORES:
            return status
        for at in range(header.hypotheses):
            index = hypotheses[at].word
            if not (words[index].is_scored or words[index].has_ngram_estimate):
                start = _fill_ngram(words, index, bos, own_ids, ids)
                if form == _TREE:
                    logprob, _ = tree_lookup.logprob(model, ids, start, len(ids) - 1)
                elif form == _TRIE:
                    logprob, _ = trie_lookup.logprob(model, ids, start, len(ids) - 1)
                else:
                    logprob, _ = probing_lookup.logprob(model, ids, start, len(ids) - 1)
                if stride:  # an unsmoothed member must not rule out what another allows
                    logprob = max(logprob, words[index].logprob - _MOST_DOUBT_NATS)
                score_word(header, words, index, logprob)
                words[index].is_scored, words[index].has_ngram_estimate = not stride, True
        if stride and (header.frame % stride == 0 or header.stage != LISTENING):
            return NEEDS_SCORES
