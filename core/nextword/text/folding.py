"""Folds away what a typist leaves out: case, accents, the kind of apostrophe, and composition."""

import unicodedata
from functools import cache

# Latin, Greek and Cyrillic accents, Hebrew and Arabic vowel points, and kana's voicing marks. The
# marks of Indic scripts and of Thai are letters to a typist, and stay.
_MARKS = ((0x300, 0x36F), (0x591, 0x5BD), (0x5C1, 0x5C2), (0x64B, 0x652), (0x3099, 0x309A))
APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´＇", "'"))
_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"}
_VOWELS = {"ᅪ": "ᅩᅡ", "ᅫ": "ᅩᅢ", "ᅬ": "ᅩᅵ", "ᅯ": "ᅮᅥ", "ᅰ": "ᅮᅦ", "ᅱ": "ᅮᅵ", "ᅴ": "ᅳᅵ"}


@cache
def _table() -> dict[int, str]:
    """Hangul becomes the keys that type it: a final consonant may yet begin the next syllable."""
    table = {code: "" for low, high in _MARKS for code in range(low, high + 1)}
    for code in range(0x11A8, 0x11C3):
        names = unicodedata.name(chr(code)).removeprefix("HANGUL JONGSEONG ").split("-")
        table[code] = "".join(unicodedata.lookup(f"HANGUL CHOSEONG {name}") for name in names)
    return table | {ord(old): new for old, new in (_LETTERS | _VOWELS).items()}


def without_accents(text: str) -> str:
    return unicodedata.normalize("NFKD", text.translate(APOSTROPHES)).translate(_table())


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return without_accents(without_accents(text).casefold())
