"""The likeliest next words and phrases, and completions for the text of an input box."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextword.query.choosing import Chooser
from nextword.query.phrases import beam_search, total_of
from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Ids, Ranker
from nextword.query.spacing import are_spaced
from nextword.query.states import context_ids
from nextword.query.subword_search import is_in_word, spells_words
from nextword.query.typed_text import (
    DEAD_KEYS,
    next_context,
    partial_word,
    spaces_before,
    with_capitals,
)
from nextword.safety.blocking import Block
from nextword.safety.screen import Screen, tail_of
from nextword.settings import check_range
from nextword.text.tokenizers.properties import is_unspaced

Offers = list[tuple[str, float]]  # texts and their probabilities, best first


class Query(NamedTuple):
    context: str
    k: int
    prefix: str


class Completion(NamedTuple):
    text: str
    probability: float
    insert: str  # `text`, after a space where it needs one


class _Read(NamedTuple):
    ids: Ids  # before the token that is asked for
    head: str  # the finished tokens of the prefix, which a word of Thai or Japanese may have
    prefix: str  # the rest, as the model spells it
    before: str  # the end of the text before that token


def suggest(
    model: Predictor,
    context: str,
    k: int,
    prefix: str,
    words: int,
    whole_words: bool,
    raw: bool = False,
    block: Block = (),
) -> Offers:
    return _suggest(*_offering(model, raw, block), context, k, prefix, words, whole_words)


def _offering(
    model: Predictor, raw: bool, block: Block, is_typing: bool = False
) -> tuple[Predictor, Chooser]:
    """Return the model that offers come from, and the rules that choose among them."""
    model.vocabulary.require_spellings()
    return model if raw else model.safe, Chooser(Screen.of(model, raw, block), is_typing)


def _suggest(
    model: Predictor,
    chooser: Chooser,
    context: str,
    k: int,
    prefix: str,
    words: int,
    whole_words: bool,
) -> Offers:
    if k < 1 or words < 1:
        check_range("k", k, least=1)
        check_range("words", words, least=1)
    is_search = whole_words or prefix.strip() or words > 1
    if by_pieces := bool(is_search) and spells_words(model.codec.tokenizer):
        context = context.rstrip(" ")
    read = _read_query(model, context, prefix, by_pieces, chooser.is_typing)
    (state,) = model.states_after_ids([read.ids])
    if words > 1 or by_pieces:
        phrases = beam_search(model, read.before, state, k, read.prefix, words, chooser)
        return [(read.head + model.codec.decode(p.ids).strip(), math.exp(p.rank)) for p in phrases]
    return _offers(model, state, model.rankers([state])[0], k, read, chooser)


def suggest_tokens(
    model: Predictor, queries: Sequence[Query], raw: bool = False, block: Block = ()
) -> list[Offers]:
    """Return the likeliest next tokens for each query. A neural model answers in batches."""
    model, chooser = _offering(model, raw, block)
    answers, size = [], model.states_per_batch
    for batch in (queries[start : start + size] for start in range(0, len(queries), size)):
        read = [_read_query(model, query.context, query.prefix) for query in batch]
        states = model.states_after_ids([own.ids for own in read])
        rows = zip(batch, read, states, model.rankers(states), strict=True)
        for query, own, state, ranker in rows:
            check_range("k", query.k, least=1)
            answers.append(_offers(model, state, ranker, query.k, own, chooser))
    return answers


def _read_query(
    model: Predictor, context: str, prefix: str, by_pieces: bool = False, is_typing: bool = False
) -> _Read:
    codec, tokenizer = model.codec, model.codec.tokenizer
    model.mismatch_watch.see((context,))
    before = tail_of(context)
    if by_pieces or not spells_words(tokenizer):  # a single piece may go on with the last word
        before = before.rstrip(" ") + " "
    if not (prefix := prefix.strip()):
        return _Read(context_ids(codec, context), "", "", before)
    # The prefix's case tells whether a sentence begins, unless the model or the query ignores case.
    ignores_case = tokenizer.lowercase or tokenizer.uppercase or is_typing
    ids = context_ids(codec, context, prefix.upper() if ignores_case else prefix)
    if tokenizer.name == "word" and tokenizer.rules > 1 and is_unspaced(prefix[-1]):
        *finished, last = tokenizer.tokenize(prefix) or [""]
        head = tokenizer.join([*finished, last]).removesuffix(last)
        return _Read(np.append(ids, codec.vocabulary.lookup(finished)), head, last, before + head)
    return _Read(ids, "", tokenizer.normalize(prefix), before)


def _offers(
    model: Predictor, state: State, ranker: Ranker, k: int, read: _Read, chooser: Chooser
) -> Offers:
    found = chooser.best(model.vocabulary, ranker, k, read.prefix, read.before)
    probabilities = np.exp([score for score, _, _ in found])
    if not model.is_distribution:
        probabilities /= total_of(model, state)
    return [(read.head + own[2], p) for own, p in zip(found, probabilities.tolist(), strict=True)]


def complete(
    model: Predictor,
    typed: str,
    k: int = 5,
    words: int = 1,
    *,
    raw: bool = False,
    block: Block = (),
) -> tuple[str, list[Completion]]:
    """Return the suffix of an input box's text to replace, and whole words to replace it with.

    The suffix is a partly typed word, or else any trailing spaces. Its case, its accents and one
    typo are forgiven, at a cost in probability. Punctuation is not offered, nor is anything that
    `suggest` withholds. With `raw`, the words are exactly the model's top for the suffix as typed.
    """
    check_range("k", k, least=1)
    rules, (asked, chooser) = model.codec.tokenizer.rules, _offering(model, raw, block, not raw)

    def offers(context: str, count: int, prefix: str) -> Offers:
        context = context if raw else next_context(model, context)
        return _suggest(asked, chooser, context, count, prefix, words, True)

    is_composing = not raw and typed.endswith(tuple(DEAD_KEYS)) and typed[-2:-1].isalpha()
    text, dead_key = (typed[:-1], typed[-1]) if is_composing else (typed, "")
    if prefix := partial_word(model, text, not raw):
        # In a script without spaces, accepting the word as it is typed would change nothing.
        is_spaced = next(
            are_spaced(prefix, [prefix if rules > 1 and is_unspaced(prefix[-1]) else "a"], rules)
        )
        no_op = None if is_spaced else model.codec.tokenizer.normalize(prefix)
        has_capital = not raw and prefix[0].isupper()  # If so, `the` and `The` become one offer.
        found = offers(text.removesuffix(prefix), k + bool(no_op) + k * has_capital, prefix)
        # The word has ended if its best completion is itself, or if it has none and ends with a
        # mark, as `it.` does. Next words are then offered instead.
        is_unfinished = found[0][0] != no_op if found else raw or is_in_word(prefix[-1])
        if is_unfinished:
            best: dict[str, float] = {}
            for word, probability in found:
                best.setdefault(with_capitals(prefix, word) if has_capital else word, probability)
            completions = [Completion(word, p, word) for word, p in best.items() if word != no_op]
            return prefix + dead_key, completions[:k]
    found, line = offers(typed, k, ""), typed.rpartition("\n")[2]
    gap = line[len(line.rstrip(" ")) :]
    spaces = spaces_before(model, line, [word for word, _ in found])
    return gap, [
        Completion(word, p, " " * has_space + word)
        for (word, p), has_space in zip(found, spaces, strict=True)
    ]
