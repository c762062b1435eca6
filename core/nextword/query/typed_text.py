"""Reads the text of an input box: its partly typed word, and whether its sentence has ended."""

import math
import re
from dataclasses import replace
from itertools import takewhile

from nextword.query.choosing import is_punctuation
from nextword.query.primitives import Predictor
from nextword.query.slips import FOLDED, slip_matches
from nextword.query.spacing import are_spaced
from nextword.query.states import context_ids
from nextword.query.subword_search import is_in_word, spells_words, word_tail
from nextword.text.folding import fold
from nextword.text.tokenizers.properties import is_unspaced

DEAD_KEYS = "´`¨^ˆ~˜¸ˇ゛゜"  # an accent that waits for its letter

_STOP = re.compile(r"[.!?…。！？।؟۔]([\"'”’»」』)]*) *\Z")
_LOG_ENDED = math.log(0.5)


def next_context(model: Predictor, context: str) -> str:
    """Return the context, with a line end if its last mark most likely ends its sentence.

    A model of paragraphs goes on past a full stop, and one of sentences does not stop at `Mr.`.
    """
    tokenizer, words = model.codec.tokenizer, model.vocabulary
    if tokenizer.split_sentences or not _STOP.search(context[-20:]):
        return context
    ids = context_ids(model.codec, context.rstrip(" "))
    if len(ids) and ids[-1] != words.unk_id and not tokenizer.alphabet:
        (state,) = model.states_after_ids([ids])
        if model.step(state, words.eos_id)[0] < _LOG_ENDED:
            return context
    return context + "\n"


def with_capitals(typed: str, text: str) -> str:
    """Give a word the capital that was typed, or all capitals if only capitals were typed."""
    if typed.isupper() and sum(map(str.isupper, typed)) > 1:
        word, space, rest = text.partition(" ")
        return text if text.startswith(typed) else word.upper() + space + rest
    if typed[:1].isupper() and text[:1].islower() and not any(map(str.isupper, text.split()[0])):
        return text[0].title() + text[1:]
    return text


def spaces_before(model: Predictor, line: str, texts: list[str]) -> list[bool]:
    """Return whether a space goes before each text. A space typed before a word is kept."""
    if not line.strip() or model.codec.tokenizer.name == "whitespace":
        return [bool(line.strip())] * len(texts)
    pairs = zip(texts, are_spaced(line, texts, model.codec.tokenizer.rules), strict=True)
    return [is_spaced or (line.endswith(" ") and is_in_word(text[0])) for text, is_spaced in pairs]


def partial_word(model: Predictor, typed: str, forgives: bool = False) -> str:
    """Return the suffix of `typed` that may still grow into a longer word: not a comma, say."""
    tokenizer, vocabulary = model.codec.tokenizer, model.vocabulary
    if spells_words(tokenizer):
        return word_tail(typed)
    run = typed.rsplit(maxsplit=1)[-1] if typed[-1:].strip() else ""
    if tokenizer.alphabet:  # a character that it turns into a space has ended the word before
        kept = takewhile(lambda c: tokenizer.normalize(c) or c in "'’", reversed(run))
        run = "".join(kept)[::-1]
    # The tokens must be as long as their text, so they are cut before it is rewritten.
    plain = replace(tokenizer, uppercase=False, alphabet="", replacements=())
    tokens = (tokenizer if plain == tokenizer else plain).tokenize(run)
    for count in range(min(len(tokens), 3), 0, -1):  # "well-kn" has one token, but "well-" has two
        tail = run[-len("".join(tokens[-count:])) :]
        spelled = tokenizer.normalize(tail)
        if forgives and is_punctuation(tail) and tail[-1] not in "#@":
            return ""
        if len(vocabulary.with_prefix(spelled)) > (is_word := spelled in vocabulary):
            return tail
        is_unfinished = forgives and (count > 1 or not _is_spaced(tail[-1]))
        if is_unfinished and len(slip_matches(vocabulary, fold(tail))[FOLDED]) > is_word:
            return tail
    # No known word extends it. A word with spaces around it may be a typo, so it stays open; one
    # of a script without spaces counts as finished.
    return word_tail(
        run if tokenizer.rules == 1 else "".join(takewhile(_is_spaced, run[::-1]))[::-1]
    )


def _is_spaced(character: str) -> bool:
    return not is_unspaced(character)
