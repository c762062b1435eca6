"""The ways in which one label changes one hypothesis, as helpers for the search's kernels."""

from typing import Any

import numpy as np

from nextword.ctc.hotwords import follow
from nextword.ctc.layout import JOINED, NONE, SPACED, Records
from nextword.ctc.trie import child
from nextword.jit import helper
from nextword.jit.byte_ops import SPACE, Bytes

LEAST_LOGPROB = -1000.0  # stands for a probability of 0, so that some hypothesis always survives
_ODD = np.uint64(0x9E3779B97F4A7C15)


@helper
def mixed(state: Any, value: Any) -> np.uint64:
    """Return the hash of a sequence, given that of all but its last `value`."""
    product = (np.uint64(state) + np.uint64(value) + np.uint64(1)) * _ODD
    return product ^ (product >> np.uint64(29))


@helper
def score_word(header: Any, words: Records, index: int, logprob: float) -> None:
    """Set a word's log-probability, and so the total of its chain."""
    word = words[index]
    word.logprob = max(logprob, LEAST_LOGPROB)
    own = header.weight * (word.logprob - header.byte_nats * word.unknown_bytes)
    word.total = words[word.previous].total + own + header.length_bonus * (word.gap != JOINED)


@helper
def add_word(header: Any, lexicon: Records, words: Records, source: Any, gap: int) -> int:
    """Record the unfinished word of `source` with an estimated score, and return its index.

    A `gap` of JOINED records the end of the sentence instead.
    """
    index, header.words = header.words, header.words + 1
    word, known = words[index], NONE if source.node == NONE else lexicon[source.node].word
    word.key = mixed(mixed(words[source.word].key, source.spelling), gap)
    word.spelling, word.previous, word.emission = source.spelling, source.word, source.emission
    word.gap, word.is_scored, word.is_listed, word.unknown_bytes = gap, False, False, 0
    word.has_ngram_estimate = False
    if gap == JOINED:
        word.id, estimate = header.eos, 0.0
    elif known != NONE:
        word.id, estimate = known, lexicon[source.node].logprob
    else:
        word.id, estimate = header.unknown, header.unknown_logprob
        word.unknown_bytes = source.size + 1
    if header.unknown == NONE:  # the model will score the spelling itself
        estimate, word.unknown_bytes = estimate - header.byte_nats * word.unknown_bytes, 0
    score_word(header, words, index, estimate)
    return index


@helper
def begin_word(hot_nodes: Records, hot: Records, new: Any, word: int, gap: int) -> None:
    """Make `new` follow the finished word of record `word`."""
    new.word, new.spelling, new.node, new.size, new.gap = word, 0, 0, 0, gap
    if gap == SPACED and len(hot) > 1:
        new.hot = follow(hot_nodes, hot, new.hot, SPACE)
        new.gains += hot[new.hot].gain


@helper
def spell(
    text: Bytes, lexicon: Records, hot_nodes: Records, hot: Records, new: Any, label: Any
) -> None:
    """Add a label's bytes to the unfinished word of `new`."""
    for at in range(label.text, label.key):
        new.spelling = mixed(new.spelling, text[at])
    for at in range(label.key, label.end):
        if new.node != NONE:
            new.node = child(lexicon, new.node, text[at])
        if len(hot) > 1:
            new.hot = follow(hot_nodes, hot, new.hot, text[at])
            new.gains += hot[new.hot].gain
    new.size += label.end - label.key


@helper
def outlook(header: Any, lexicon: Records, hot: Records, new: Any) -> float:
    """Estimate the unfinished word's score, so that it compares fairly with finished words."""
    credit = hot[new.hot].credit
    if new.size == 0:
        return credit
    logprob = header.unknown_logprob
    if not hot[new.hot].is_excused:
        logprob -= header.byte_nats * (new.size + 1)
    if new.node != NONE:
        logprob = max(logprob, lexicon[new.node].logprob)
    return header.weight * logprob + header.length_bonus + credit
