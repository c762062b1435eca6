"""Brings the words of different models, or of another tool's counts, under one tokenizer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.text.codec import Codec
from nextword.text.tokenizers import Tokenizer
from nextword.text.tokenizers.characters import RULES, is_han
from nextword.text.vocabulary import MARKERS, Vocabulary
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids, WordTable


def common_tokenizer(codecs: Sequence[Codec]) -> Tokenizer | None:
    """Return a tokenizer that suits every codec's vocabulary, or None if there is none.

    It splits sentences if any of them does. It has the latest rules among them, provided that the
    earlier vocabularies have no character which those rules treat differently.
    """
    tokenizers = [codec.tokenizer for codec in codecs]
    if len({replace(each, rules=RULES, split_sentences=False) for each in tokenizers}) > 1:
        return None
    latest = max(tokenizers, key=lambda each: each.rules)
    for codec in codecs:
        if codec.tokenizer.rules != latest.rules and not _is_unchanged(codec, latest):
            return None
    return replace(latest, split_sentences=any(each.split_sentences for each in tokenizers))


def _is_unchanged(codec: Codec, later: Tokenizer) -> bool:
    """Try each character of the vocabulary inside a word, inside a number and beside itself."""
    characters = set(codec.vocabulary.spellings.text.tobytes().decode(errors="ignore"))
    probe = " ".join(f"i{c}i 1{c}1 {c}{c}" for c in characters if not (c.isascii() or is_han(c)))
    return codec.tokenizer.tokenize(probe) == later.tokenize(probe)


def respelled(
    tokenizer: Tokenizer, words: Spellings, counts: NDArray[np.int64]
) -> tuple[Vocabulary, NDArray[np.int64], Ids]:
    """Normalise the words of another tool's counts as queries will be, and add up equal ones.

    Return their vocabulary, its counts, and each word's id. The markers must come first.
    """
    given = words.to_arrow().to_pylist()
    text = tokenizer.normalize("".join(f"{word}\n" for word in given[len(MARKERS) :]))
    spelled = [*given[: len(MARKERS)], *(word.strip(" ") for word in text.split("\n")[:-1])]
    for word, spelling in zip(given, spelled, strict=True):
        if not spelling or " " in spelling:
            raise UserError(
                f"The counted word {word!r} becomes {spelling!r} ({tokenizer}), which is not one "
                "word; start from the text, or leave out the options that change it."
            )
    ids = (table := WordTable()).add_words(*Spellings.of(spelled))
    totals = np.zeros(table.size, np.int64)
    np.add.at(totals, ids, counts)
    vocabulary, totals = Vocabulary.from_counts(Spellings.in_table(table), totals)
    return vocabulary, totals, vocabulary.lookup(spelled)
