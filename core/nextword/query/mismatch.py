"""Notices a text or a second model that is in another case than a model, or tokenised otherwise.

The evidence is a trial: the model would know clearly more of the text if it were read another way.
Unknown words alone are no evidence, as a small model or a new subject has many.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextword.progress import note
from nextword.text.codec import NATS_PER_BYTE, Codec
from nextword.text.tokenizers import BUILT_IN, Tokenizer
from nextword.text.tokenizers.characters import RULES, is_han
from nextword.text.tokenizers.properties import is_unspaced
from nextword.text.vocabulary import Vocabulary

_SAMPLE_CHARACTERS = 1 << 14
_SAMPLE_LINES = 256
_SAMPLE_WORDS = 2000
# How many bytes of unknown words a trial must save: a share of the text, and a least number.
# The first pair applies if the vocabulary agrees with the trial, say by being all in one case.
# Otherwise the second does, so that one heading in capitals raises no alarm.
_CLEAR = 0.03, 10
_OVERWHELMING = 0.3, 500
_WITH_PUNCTUATION = re.compile(r"[^\d,.;:!?][,.;:!?，。।]")
_LONGEST_MEAN = 12  # characters in a word; a text with longer ones has no spaces between them


def _spread(lines: Sequence[str]) -> Sequence[str]:
    return lines[:: len(lines) // _SAMPLE_LINES + 1]


def _sample(vocabulary: Vocabulary) -> list[str]:
    """Return words from all over the vocabulary, without markers and noises such as [laugh]."""
    words = vocabulary[:: len(vocabulary) // _SAMPLE_WORDS + 1]
    return [word for word in words if not word.startswith(("<", "["))]


def _only_case(words: list[str]) -> str | None:
    """Return "upper" or "lower" if the words keep to one. A few, such as N, may stand out."""
    cased = [word for word in words if word.lower() != word.upper()]
    if sum(map(str.isupper, cased)) > 0.9 * len(cased):
        return "upper"
    return "lower" if sum(map(str.islower, cased)) > 0.99 * len(cased) else None


def _punctuated_share(words: list[str]) -> float:
    return sum(map(bool, map(_WITH_PUNCTUATION.search, words))) / max(len(words), 1)


def _mean_length(words: list[str]) -> float:
    return sum(map(len, words)) / max(len(words), 1)


def _likely_tokenizer(words: list[str], text: str) -> str | None:
    """Name the tokenizer that the words seem to come from, if the text has not been through it."""
    runs = text.split()
    if "▁" in words and all(len(word) == 1 for word in words):
        return "char"
    own_share = _punctuated_share(words)
    is_unsegmented = _mean_length(runs) > max(_LONGEST_MEAN, 2 * _mean_length(words))
    is_raw = is_unsegmented or _punctuated_share(runs) > 2 * own_share + 0.02
    if own_share > 0.05 or _mean_length(words) > _LONGEST_MEAN or not is_raw:
        return None
    compounds = [word for word in words if len(word) > 1 and all(map(is_unspaced, word))]
    if len(compounds) < 0.1 * len(words):
        return "word"
    return "jieba" if all(map(is_han, "".join(compounds))) else "icu"


def text_mismatch(codec: Codec, lines: Sequence[str], is_assumed: bool) -> str | None:
    """Return what is wrong, if anything. `is_assumed` says that nobody named the tokenizer."""
    if not codec.vocabulary.has_spellings:
        return None
    spread = _spread(lines)
    sample = [line[: _SAMPLE_CHARACTERS // len(spread)] for line in spread]
    size = len("\n".join(sample).encode(errors="replace")) + 1

    def unknown_bytes(tokenizer: Tokenizer) -> float:
        return Codec(tokenizer, codec.vocabulary).encode(sample).spelling_nats.sum() / NATS_PER_BYTE

    def is_enough(saved: float, share: float, least: int) -> bool:
        return saved >= max(share * size, least - 0.5)

    if not is_enough(unknown := unknown_bytes(best := codec.tokenizer), *_CLEAR):
        return None
    words, least, causes = _sample(codec.vocabulary), unknown, []
    case = _only_case(words)
    trial = replace(best, lowercase=case != "upper", uppercase=case == "upper")
    if is_enough(least - (left := unknown_bytes(trial)), *(_CLEAR if case else _OVERWHELMING)):
        best, least = trial, left
        upper = "the text is in upper case, and its words are not"
        causes.append(f"its words are in {case} case, and the text is not" if case else upper)
    options = ["lowercase"] * best.lowercase + ["uppercase"] * best.uppercase
    name = best.name
    if name == "whitespace" and (likely := _likely_tokenizer(words, " ".join(sample))):
        # A segmenter's library may be absent here, so it gets no trial.
        left = (
            unknown_bytes(replace(best, name=likely, rules=RULES))
            if likely in BUILT_IN
            else size / 2
        )
        if is_enough(least - left, *_CLEAR):
            name = likely
            causes.append("its tokenizer splits only at white space, and the text is not tokenised")
    if is_assumed and sum(word.startswith(("▁", "Ġ")) for word in words) > max(len(words) / 4, 1):
        if unknown < size / 2:
            return None
        name, options, causes = "SUBWORDS.model", [], ["its tokens are subwords"]
    if not causes:
        return None
    flag = f"--tokenizer {','.join([name, *options])}"
    remedy = (
        f"Its ARPA or KenLM file names no tokenizer; restore the side file, or give {flag}."
        if is_assumed
        else f"Write the text as the model's corpus was, or build the model with {flag}."
    )
    share = f"Unknown words are {min(unknown / size, 1):.0%} of the text."
    return f"The text does not match the model: {'; '.join(causes)}. {share} {remedy}"


def is_upper_case_beside(vocabulary: Vocabulary, other: Vocabulary) -> bool:
    """Whether `vocabulary` is in upper case, and `other` has more of its words in lower case."""
    words = [word for word in _sample(vocabulary) if word.lower() != word.upper()]
    if _only_case(words) != "upper":
        return False
    as_given, lowered = (other.lookup(each) for each in (words, map(str.lower, words)))
    return bool(np.sum(lowered != other.unk_id) > np.sum(as_given != other.unk_id))


class MismatchWatch:
    """Examines the first text that a model is asked about, and says once if it does not match."""

    def __init__(self, codec: Codec, is_assumed: bool) -> None:
        self._codec, self._is_assumed = codec, is_assumed
        self._lines: dict[str, None] = {}
        self._size = self._examined = 0

    def see(self, lines: Sequence[str]) -> None:
        """The text so far is examined each time that it doubles, until there is a full sample."""
        if self._examined >= _SAMPLE_CHARACTERS or not len(lines):
            return
        spread = _spread(lines)
        # A new table each time, as another thread may be reading the last.
        self._lines = self._lines | dict.fromkeys(line[:_SAMPLE_CHARACTERS] for line in spread)
        self._size += sum(max(len(line), _SAMPLE_CHARACTERS // _SAMPLE_LINES) for line in spread)
        if self._size >= min(2 * self._examined, _SAMPLE_CHARACTERS):
            self._examined = self._size
            if found := text_mismatch(self._codec, list(self._lines), self._is_assumed):
                self._examined = _SAMPLE_CHARACTERS
                note(found)
            if self._examined >= _SAMPLE_CHARACTERS:
                self._lines = {}
