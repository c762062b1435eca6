"""Classifies code points, and converts text to Unicode's normal form C (NFC) in a fast scan.

Classifying all of Unicode takes Python a second, so each block is classified when first met.
Each version of the tokenizers' rules has its own table. Stored models depend on both, and the two
agree on ASCII.
"""

import re
import unicodedata
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import Bytes, positions_of, view
from nextword.jit.intrinsics import lowest_bit
from nextword.text.tokenizers import properties

RULES = 2  # the version of the rules that new tokenizers follow

LETTER, DIGIT, MARK, GLUE, INNER, SYMBOL, BLANK, IGNORED = range(1, 9)
UNSPACED, STACKER, FLAG_HALF = range(9, 12)  # only in version 2
KIND_BITS = 0x0F
_UNSTABLE = 0x10  # NFC may change the character, or join it to the one before
PICTURE = 0x20  # a zero-width joiner attaches it to the emoji before
_BLOCK = 128
_MARKS = re.compile(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){200}")  # a run of marks or other symbols

# Version 2, by Unicode's rules for graphemes and words (UAX #29). The last row that fits counts.
_KINDS = (
    (r"[\p{P}\p{S}]", SYMBOL),
    (r"\p{Cf}", IGNORED),
    (r"[\p{WB=ALetter}\p{GCB=Prepend}]", LETTER),  # such as the Hebrew geresh
    (properties.UNSPACED, UNSPACED),
    (r"[\p{Nd}\p{WB=Numeric}]", DIGIT),
    (r"[[\p{WB=MidLetter}\p{WB=MidNum}\p{Pc}’‐‑־]--\p{Terminal_Punctuation}]", INNER),
    (r"[\p{Extended_Pictographic}--\p{L}]", SYMBOL | PICTURE),
    (r"\p{Regional_Indicator}", FLAG_HALF),
    (r"[\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}]", MARK),
    (r"\p{Indic_Syllabic_Category=Invisible_Stacker}", STACKER),  # puts one consonant under another
    (r"[[\p{Cf}&&\p{GCB=Extend}]\u180e\u200d\ufe0e\ufe0f]", GLUE),
    (r"[\p{Z}\p{Cc}\u200b]", BLANK),
)

# Version 1. Each Han character is a token of its own, as a symbol is.
_HAN_RANGES = [
    (0x3005, 0x3005),
    (0x3007, 0x3007),
    (0x3021, 0x3029),
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
]
_EXCEPTIONS = {
    **dict.fromkeys("'’-‐‑_", INNER),
    **dict.fromkeys("\u200c\u200d\ufe0e\ufe0f", GLUE),  # joiners and emoji selectors
    **dict.fromkeys(map(chr, range(0x1F3FB, 0x1F400)), MARK),  # skin tones
    "\u200b": BLANK,
}
_BY_CATEGORY = {"Nd": DIGIT, "Cc": BLANK, "Cf": IGNORED}
_BY_GROUP = {"M": MARK, "P": SYMBOL, "S": SYMBOL, "Z": BLANK}


def is_han(character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in _HAN_RANGES)


def _first_kind(character: str) -> int:
    category = unicodedata.category(character)
    kind = (
        _EXCEPTIONS.get(character)
        or _BY_CATEGORY.get(category)
        or _BY_GROUP.get(category[0])
        or (SYMBOL if is_han(character) else LETTER)
    )
    is_picture = 0x1F000 <= ord(character) < 0x20000 or 0x2600 <= ord(character) < 0x27C0
    return kind | PICTURE * is_picture


def _is_stable(character: str) -> bool:
    return (
        unicodedata.category(character)[0] != "M"
        and not "\u1160" <= character <= "\u11ff"  # Hangul's vowels and final consonants
        and unicodedata.is_normalized("NFC", character)
    )


def _classify(first: int, rules: int) -> Bytes:
    """Return the classes of the block that starts at the code point `first`."""
    block = "".join(map(chr, range(first, first + _BLOCK)))
    kinds = np.full(_BLOCK, LETTER, np.uint8)
    if rules == 1:
        kinds[:] = list(map(_first_kind, block))
    else:
        for characters, kind in _KINDS:
            for run in properties.pattern(f"{characters}+").finditer(block):
                kinds[run.start() : run.end()] = kind
    kinds[[not _is_stable(character) for character in block]] |= _UNSTABLE
    return kinds


# By version, then by code point, up to the largest of 4 UTF-8 bytes.
_classes = {rules: np.zeros(0x200000, np.uint8) for rules in (1, RULES)}
_classes[1][:_BLOCK] = _classes[RULES][:_BLOCK] = _classify(0, 1)


@helper
def decode_at(text: Bytes, at: int) -> tuple[int, int]:
    """Return the code point at a position of valid UTF-8, and the position after it."""
    lead: Any = np.int64(text[at])
    if lead < 0x80:
        return lead, at + 1
    if 0xE0 <= lead < 0xF0 and at + 3 <= len(text):  # most of Asia's scripts, without a loop
        second, third = text[np.uint64(at + 1)] & 0x3F, text[np.uint64(at + 2)] & 0x3F
        return (lead & 0x0F) << 12 | np.int64(second) << 6 | np.int64(third), at + 3
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point, end = lead & (0x7F >> length), min(at + length, len(text))
    for position in range(at + 1, end):
        point = point << 6 | (text[position] & 0x3F)
    return point, end


@kernel
def _find_flagged(text: Bytes, at: int, classes: Bytes, flags: int) -> tuple[int, int]:
    """Return the position and code point of the next unclassified or flagged character, or -1."""
    while at < len(text):
        if text[at] < 0x80:
            at += lowest_bit(positions_of(text, at, 0x80, 0xFF))
            continue
        point, end = decode_at(text, at)
        if classes[point] == 0 or classes[point] & flags:
            return at, point
        at = end
    return -1, 0


def _find(text: Bytes, at: int, flags: int, rules: int) -> int:
    classes = _classes[rules]
    while True:
        at, point = _find_flagged(text, at, classes, flags)
        if at < 0 or classes[point] & flags:
            return at
        first = point - point % _BLOCK
        classes[first : first + _BLOCK] = _classify(first, rules)


def is_short_ascii(text: Bytes) -> bool:
    """Whether it is an ASCII query, for which this check takes less time than a kernel's call."""
    return len(text) < 4096 and text.tobytes().isascii()


def known_classes(rules: int) -> Bytes:
    """Return the table of kinds by code point. A character that has not been met may have 0."""
    return _classes[rules]


def classes_for(text: Bytes, rules: int) -> Bytes:
    """Return the table of kinds by code point, filled in for every character of `text`."""
    if not is_short_ascii(text):
        _find(text, 0, 0, rules)
    return _classes[rules]


def normalized(form: Literal["NFC", "NFKC"], line: str) -> str:
    """Normalise a line, splitting very long runs of marks: Python sorts them in quadratic time."""
    if len(line) < 2000:
        return unicodedata.normalize(form, line)
    cuts = [0, *(run.end() for run in _MARKS.finditer(line)), len(line)]
    return "".join(unicodedata.normalize(form, line[start:end]) for start, end in pairwise(cuts))


def compose(text: bytes | Bytes, rules: int) -> bytes | Bytes:
    """Convert valid UTF-8 to NFC. Only the lines that may change go through Python."""
    if text.isascii() if isinstance(text, bytes) else _find(view(text), 0, _UNSTABLE, rules) < 0:
        return text
    array, pieces, done = view(text := bytes(text)), [], 0
    while (at := _find(array, done, _UNSTABLE, rules)) >= 0:
        start, end = max(text.rfind(b"\n", done, at), done), text.find(b"\n", at)
        end = len(text) if end < 0 else end
        pieces += [text[done:start], normalized("NFC", text[start:end].decode()).encode()]
        done = end
    return b"".join([*pieces, text[done:]]) if pieces else text
