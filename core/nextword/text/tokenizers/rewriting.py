"""Rewrites text as a speech recogniser spells it: in one case, by a table, and in an alphabet.

The markers <unk>, <s> and </s> pass through each step as markers.
"""

import re
import unicodedata
from collections.abc import Mapping
from itertools import groupby

from nextword.text.tokenizers.characters import RULES, compose
from nextword.text.tokenizers.properties import IN_SPACED_WORD, UNSPACED, is_unspaced, pattern
from nextword.text.vocabulary import MARKERS, UNK

_MARKER = re.compile("|".join(MARKERS), re.IGNORECASE)
_EDGE = "(?!(?<=W)'?W|(?<=W')W)".replace("W", IN_SPACED_WORD)  # any place that is not inside a word
_FOREIGN = "\0"  # stands for a letter or digit that the alphabet lacks
_IN_WORD = rf"[^\s{UNSPACED}]"
_FOREIGN_WORD = rf"(?<!{_IN_WORD})[{_IN_WORD}--\x00]*+\x00{_IN_WORD}*+"
_OUTER_APOSTROPHE = re.compile(r"'(?:'+|(?<!\S')|(?=\s))")


def to_lower(text: str) -> str:
    """Python lowers İ to an i and a second dot. Turkish, whose letter it is, has a plain i."""
    return text.lower().replace("i\u0307", "i")


def to_upper(text: str) -> str:
    upper = _MARKER.sub(lambda marker: marker[0].lower(), text.upper())
    return upper if upper.isascii() else bytes(compose(upper.encode(), RULES)).decode()


class Replacer:
    """Replaces in one pass, longest first. Only a single character is replaced within a word."""

    def __init__(self, table: Mapping[str, str]) -> None:
        self._table = dict(zip(MARKERS, MARKERS, strict=True)) | dict(table)
        keys = sorted(filter(None, self._table), key=lambda key: (key[0], -len(key)))
        longer = "|".join(  # branching on the first character keeps a long table quick
            f"{re.escape(first)}(?:{'|'.join(re.escape(key[1:]) for key in group)})"
            for first, group in groupby((key for key in keys if key[1:]), lambda key: key[0])
        )
        single = (re.escape(key) for key in keys if not key[1:])
        self._pattern = pattern("|".join([f"{_EDGE}(?:{longer}){_EDGE}", *single]))

    def apply(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._table[found[0]], text)


class Alphabet(dict[int, str]):
    """A table for `str.translate`, filled as characters are met, that leaves only `characters`."""

    def __init__(self, characters: str) -> None:
        super().__init__({ord(kept): kept for kept in f"{characters} \n{_FOREIGN}"})
        self._characters = set(characters)

    def __missing__(self, point: int) -> str:
        character = chr(point)
        category, parts = unicodedata.category(character), unicodedata.normalize("NFKD", character)
        if category[0] in "LN":
            needed = {part for part in parts if unicodedata.category(part)[0] != "M"}
            if needed <= self._characters:  # such as é, which loses its accent
                spelled = "".join(part for part in parts if part in self._characters)
            else:
                spelled = f" {_FOREIGN} " if is_unspaced(character) else _FOREIGN
        else:
            is_inner = category[0] == "M" or category == "Cf" or character == "'"
            spelled = "" if is_inner and character != "\u200b" else " "
        self[point] = spelled
        return spelled

    def apply(self, text: str) -> str:
        """Drop punctuation and accents. A word that still cannot be spelled becomes <unk>."""
        text = _MARKER.sub(f" {_FOREIGN} ", text).translate(self)
        text = _OUTER_APOSTROPHE.sub(" ", text)
        return pattern(_FOREIGN_WORD).sub(UNK, text) if _FOREIGN in text else text
