"""Writes every apostrophe as ASCII's, and leaves the quotation marks that look like one."""

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import NEWLINE, Bytes, copy64, holds_any, positions_of, view
from nextword.jit.intrinsics import lowest_bit
from nextword.text.tokenizers.characters import (
    BLANK,
    KIND_BITS,
    MARK,
    RULES,
    classes_for,
    decode_at,
    is_short_ascii,
    known_classes,
)

_APOSTROPHE, _RIGHT, _LEFT, _MODIFIER, _ACUTE, _WIDE = map(ord, "'’‘ʼ´＇")


def unify_apostrophes(text: Bytes) -> Bytes:
    """Replace ʼ and ＇ everywhere, and ’, ‘ and ´ between two letters or digits.

    At a word's edge ’ is replaced too, unless it closes a ‘ of the same line.
    """
    if is_short_ascii(text) or not holds_any(text, 128, 255):
        return text
    out = np.empty(len(text) + 64, np.uint8)  # its pages take no memory unless they are written
    size = _unify(text, known_classes(RULES), out)
    if size < 0:  # classifying only now saves a pass over most texts
        size = _unify(text, classes_for(text, RULES), out)
    return view(out[:size]) if size else text


@helper
def _next_candidate(text: Bytes, at: int) -> int:
    """Return the position of the next character whose first and last bytes fit, or the end."""
    while at < len(text):
        if not positions_of(text, at, 0x80, 0xFF):
            at += 64
            continue
        bits = positions_of(text, at, 0xE2, 0xE2) & positions_of(text, at + 2, 0x98, 0x99)
        bits |= positions_of(text, at, 0xEF, 0xEF) & positions_of(text, at + 2, 0x87, 0x87)
        bits |= positions_of(text, at, 0xC2, 0xCA) & positions_of(text, at + 1, 0xB4, 0xBC)
        if bits:
            return at + lowest_bit(bits)
        at += 64
    return len(text)


@helper
def _kind_at(text: Bytes, classes: Bytes, at: int) -> int:
    """Return the kind of the character that the byte at `at` belongs to."""
    if not 0 <= at < len(text):
        return BLANK
    while at and text[at] & 0xC0 == 0x80:
        at -= 1
    return classes[decode_at(text, at)[0]] & KIND_BITS


@helper
def _line_end(text: Bytes, at: int) -> int:
    while at < len(text) and text[at] != NEWLINE:
        at += 1
    return at


@helper
def _copy(text: Bytes, start: int, end: int, out: Bytes, size: int) -> int:
    """Append a span to `out`, which has 64 bytes to spare, and return its new size."""
    while start < end and start + 64 <= len(text):
        copy64(text, start, out, size)
        start, size = min(start + 64, end), size + min(64, end - start)
    for at in range(start, end):
        out[size + at - start] = text[at]
    return size + end - start


@kernel
def _unify(text: Bytes, classes: Bytes, out: Bytes) -> int:
    """Return the size of `out`, 0 if the text needs no change, or -1 if `classes` lacks a kind."""
    copied = size = line_end = 0
    at, is_quoted = _next_candidate(text, 0), False
    while at < len(text):
        point, end = decode_at(text, at)
        is_quoted &= at < line_end
        left, right = _kind_at(text, classes, at - 1), _kind_at(text, classes, end)
        if not (left and right):
            return -1
        is_after, is_before = left <= MARK, right <= MARK  # a letter, a digit or a mark
        is_apostrophe = point in (_MODIFIER, _WIDE)
        if is_after and is_before:
            is_apostrophe |= point in (_RIGHT, _LEFT, _ACUTE)
        elif point == _LEFT:
            is_quoted, line_end = True, _line_end(text, max(at, line_end))
        elif point == _RIGHT:
            is_apostrophe, is_quoted = (is_before or is_after) and not is_quoted, False
        if is_apostrophe:
            size = _copy(text, copied, at, out, size)
            out[size] = _APOSTROPHE
            copied, size = end, size + 1
        at = _next_candidate(text, end)
    return _copy(text, copied, len(text), out, size) if copied else 0
