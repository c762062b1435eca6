"""Scores the search's words with an n-gram model of words, without leaving compiled code."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.frames import NEEDS_SCORES, Tables, Work, advance
from nextword.ctc.layout import Records
from nextword.ctc.search import Search
from nextword.ctc.spelling import score_word
from nextword.jit import allocating_kernel, helper
from nextword.ngram.binary import probing_lookup
from nextword.ngram.model import HistoryModel, MarkovModel
from nextword.ngram.quantized import lookup as trie_lookup
from nextword.ngram.tree import lookup as tree_lookup

# A few milliseconds of work, beside which handing it to a thread costs little.
_FRAMES_PER_TASK, _SEARCHES_PER_TASK = 2000, 32
_TREE, _TRIE, _PROBING = range(3)


class NgramScorer:
    stride = 1
    is_parallel = True

    def __init__(self, model: MarkovModel) -> None:
        self._model = model  # its address is valid while it lives
        self.context = model.order - 1
        form = _PROBING
        if isinstance(model, HistoryModel):
            form = _TRIE if model.addresses[0] is None else _TREE
        self._step = partial(_advance_and_score, form, model.address, model.vocabulary.bos_id)

    def is_enough(self, searches: int, frames: int) -> bool:
        """Whether so much is worth one call of `run`."""
        return frames >= _FRAMES_PER_TASK or searches >= _SEARCHES_PER_TASK

    def run(self, searches: Sequence[Search]) -> None:
        for search in searches:
            search.run(self._step)


@helper
def _fill_ngram(words: Records, index: int, bos: int, ids: NDArray[np.uint32]) -> int:
    """Fill the end of `ids` with the words up to record `index`, and return where they start."""
    start = len(ids)
    while start:
        start -= 1
        ids[start] = words[index].id if index else bos
        if not index:
            break
        index = words[index].previous
    return start


@allocating_kernel
def _advance_and_score(
    form: int,
    model: int,
    bos: int,
    tables: Tables,
    work: Work,
    logits: Any,
    first_frame: int,
    is_last: bool,
) -> int:
    """`advance`, which is given its scores after each frame. `model` is an address."""
    header, hypotheses, words = work[0][0], work[1], work[3]
    ids = np.empty(header.context + 1, np.uint32)
    while True:
        status = advance(tables, work, logits, first_frame, is_last)
        if status != NEEDS_SCORES:
            return status
        for at in range(header.hypotheses):
            index = hypotheses[at].word
            if not words[index].is_scored:
                start = _fill_ngram(words, index, bos, ids)
                if form == _TREE:
                    logprob, _ = tree_lookup.logprob(model, ids, start, len(ids) - 1)
                elif form == _TRIE:
                    logprob, _ = trie_lookup.logprob(model, ids, start, len(ids) - 1)
                else:
                    logprob, _ = probing_lookup.logprob(model, ids, start, len(ids) - 1)
                score_word(header, words, index, logprob)
                words[index].is_scored = True
