"""Scores one word, or one sentence, straight from its bytes: the kernels of `nextword.kenlm`.

`tree` and `trie` are the addresses of an exact and of a quantised model. One of them is None, and
Numba compiles only the other's code.

A state is an array of 32-bit fields: the history's length, then its ids, oldest first.
"""

from array import array
from typing import Any

import numpy as np

from nextword.jit import cached_jit, helper
from nextword.jit.byte_ops import SPACE
from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.ngram.quantized import batch_scoring as trie_scoring
from nextword.ngram.quantized import lookup as trie_lookup
from nextword.ngram.settings import MAX_ORDER
from nextword.ngram.tree import batch_scoring, lookup
from nextword.text.vocabulary.word_table import Table, find_word

NO_HISTORY = array("I", [0] * (MAX_ORDER + 1))

# Whether a state must keep even the history that the model does not list; the order; the ids of
# <unk>, <s> and </s>; and the log-probability of <s> as a word.
Facts = tuple[bool, int, int, int, int, float]


@helper
def _reach(tree: int | None, trie: int | None, ids: Any, start: int, end: int) -> tuple[int, float]:
    """Return how many of a history's last words can affect a score, and their summed back-offs."""
    length, total = 0, 0.0
    if trie is not None:
        length, total = trie_lookup.reach(trie, ids, start, end)
    if tree is not None:
        length, total = lookup.reach(tree, ids, start, end)
    return length, total


@cached_jit(allocates=False, nogil=False)
def step(
    tree: int | None,
    trie: int | None,
    words: Table,
    facts: Facts,
    before: Any,
    text: Any,
    after: Any,
) -> tuple[float, int, bool]:
    """Return a word's (log10 p, matched order, is unknown). Fill `after`; it may be `before`."""
    keeps_history, order, unk, bos, _, bos_logprob = facts
    word, length = find_word(words, text, 0, len(text), unk), min(int(before[0]), order - 1)
    skipped = before[0] - length  # only if the state comes from a model of higher order
    for at in range(1, length + 1):
        after[at] = before[at + skipped]
    after[length + 1], end = word, length + 2
    if tree is not None:
        logprob, matched = lookup.logprob(tree, after, 1, length + 1)
    if trie is not None:
        logprob, matched = trie_lookup.logprob(trie, after, 1, length + 1)
    if word == bos and matched <= 1:
        logprob = bos_logprob + _reach(tree, trie, after, 1, length + 1)[1]
    kept = min(length + 1, order - 1)
    if not keeps_history:
        kept = _reach(tree, trie, after, end - min(kept, matched), end)[0]
    for at in range(kept):
        after[1 + at] = after[end - kept + at]
    after[0] = kept
    return logprob / NATS_PER_LOG10, matched, word == unk


@helper
def _is_space(byte: int) -> bool:
    return (byte == SPACE) | ((byte >= 9) & (byte <= 13))


@helper
def word_end(text: Any, start: int) -> int:
    """Return the position of the first ASCII white space from `start` on, or the text's length."""
    while start < len(text) and not _is_space(text[start]):
        start += 1
    return start


@cached_jit(allocates=True, nogil=False)
def sentence(
    tree: int | None,
    trie: int | None,
    words: Table,
    facts: Facts,
    text: Any,
    has_bos: bool,
    has_eos: bool,
) -> float:
    """Return the log10 probability of the words of a text, or -inf if one of them is `<s>`."""
    _, _, unk, bos, eos, _ = facts
    ids = np.empty(len(text) // 2 + 3, np.uint32)
    ids[0], size, end = bos, 1, 0
    while end < len(text):
        start, end = end, word_end(text, end)
        if end > start:
            ids[size], size = find_word(words, text, start, end, unk), size + 1
        end += 1
    ids[size] = eos
    tokens, history = ids[1 : size + has_eos], ids[: np.int64(has_bos)]
    spans = np.empty(0, np.int64)
    if tree is not None:
        logprobs, _ = batch_scoring.score_spans(tree, tokens, spans, history, bos, -1)
    if trie is not None:
        logprobs, _ = trie_scoring.score_spans(trie, tokens, spans, history, bos, -1)
    total = 0.0
    for logprob in logprobs:
        total += logprob
    return total / NATS_PER_LOG10
