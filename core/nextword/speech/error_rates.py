"""Word and character error rates. Case and punctuation are not counted as errors."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from nextword.errors import UserError
from nextword.text.tokenizers.characters import normalized
from nextword.text.tokenizers.properties import is_unspaced, pattern

# Punctuation, except signs that are spoken, an apostrophe within a word, and a decimal mark.
_UNSPOKEN = r"(?!(?<=\w)'\w|(?<=\d)[.,]\d)[\p{P}--[%&#@]]"


class ErrorRates(NamedTuple):
    words: int  # of the references
    substitutions: int
    deletions: int
    insertions: int
    characters: int  # of the references, as `_characters` joins their words
    character_errors: int

    @property
    def word_errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        return self.word_errors / self.words

    @property
    def cer(self) -> float:
        return self.character_errors / self.characters

    def to_dict(self) -> dict[str, Any]:
        return {"wer": self.wer, "cer": self.cer, **self._asdict()}


def spoken_words(text: str) -> list[str]:
    """Return a text's words as they are compared: in one case, and without punctuation."""
    folded = normalized("NFKC", text).casefold().replace("’", "'")
    return pattern(_UNSPOKEN).sub(" ", folded).split()


def _characters(words: list[str]) -> str:
    """Join words by spaces, except in a script such as Chinese, where spaces are not spelling."""
    text = words[:1]
    for before, word in pairwise(words):
        text.append(word if is_unspaced(before[-1]) or is_unspaced(word[0]) else f" {word}")
    return "".join(text)


def errors_of(reference: str, hypotheses: Sequence[str], by_character: bool = False) -> list[int]:
    """Return each hypothesis's edit distance from the reference, in words or in characters."""
    right, *others = (spoken_words(text) for text in (reference, *hypotheses))
    if by_character:
        return [Levenshtein.distance(_characters(right), _characters(words)) for words in others]
    return [Levenshtein.distance(right, words) for words in others]


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> ErrorRates:
    """Compare each hypothesis with its reference, and add up the errors.

    A string stands for a list of one utterance.
    """
    hypotheses = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    return oracle_rates(references, [[text] for text in hypotheses])


def oracle_rates(references: Sequence[str], lists: Sequence[Sequence[str]]) -> ErrorRates:
    """Return the lowest rates that any choice of one hypothesis from each list can reach."""
    references = [references] if isinstance(references, str) else references
    if any(isinstance(texts, str) or not len(texts) for texts in lists):
        raise UserError("Give each utterance a list of one or more hypotheses.")
    if len(references) != len(lists):
        raise UserError(
            f"{len(lists):,} utterances have {len(references):,} references; give one each."
        )
    edits, words, characters, character_errors = Counter[str](), 0, 0, 0
    for reference, texts in zip(references, lists, strict=True):
        right, errors = spoken_words(reference), errors_of(reference, texts)
        nearest = spoken_words(texts[errors.index(min(errors))])
        edits.update(edit.tag for edit in Levenshtein.editops(right, nearest))
        words, characters = words + len(right), characters + len(_characters(right))
        character_errors += min(errors_of(reference, texts, by_character=True))
    if not words:
        raise UserError("The references have no words, so there is no error rate; check them.")
    counts = edits["replace"], edits["delete"], edits["insert"]
    return ErrorRates(words, *counts, characters, character_errors)


def lacks_spaces(references: Sequence[str]) -> bool:
    """Whether most of the text is in a script without spaces, which only characters can measure."""
    text = "".join(chain.from_iterable(map(spoken_words, references)))
    return 2 * sum(map(is_unspaced, text)) > len(text)
