"""Checks a block of JSON Lines and takes out one field's strings, in a kernel.

The kernel gives up on whatever is unusual or wrong. `json_lines` then reads that block with
Python's parser, which also words the errors. Each helper returns the position after what it read,
or -1 to give up. None reads past the newline that ends every line.
"""

import json

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import (
    NEWLINE,
    SPACE,
    Bytes,
    copy64,
    count_lines,
    first_bytes,
    hash_span,
    packed,
    peek,
    positions_of,
    view,
)
from nextword.jit.intrinsics import lowest_bit
from nextword.text.json_strings import BACKSLASH, QUOTE, quotes_and_backslashes
from nextword.text.reading.records import Documents
from nextword.text.strings import Ints, Strings

_BRACE, _BRACKET, _COLON, _COMMA, _MINUS, _PLUS, _POINT, _ZERO, _E, _U, _TAB = b"{[:,-+.0eu\t"
_TO_CLOSER = 2  # what to add to an opening brace or bracket
_DEEPEST = 1 << 60
_TRUE, _FALSE, _NULL, _MARK = map(packed, [b"true", b"false", b"null", "\ufeff".encode()])
_LEADS = (0, 0xC0, 0xE0, 0xF0)  # of a character in UTF-8, by its number of further bytes
_UNESCAPED, _HEX = np.zeros(256, np.uint8), np.full(256, -1)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def scan_rows(block: bytes | Bytes, field: str) -> Documents | None:
    """Return the documents of valid UTF-8 lines, if each row is an object with a string `field`."""
    text, out = view(block), np.empty(len(block) + 64, np.uint8)
    found = np.zeros((count_lines(text) + 1, 5), np.int64)
    count = _scan(text, view(field.encode(errors="surrogatepass")), out, found)
    if count <= 0:
        return None
    row_starts, row_stops, text_stops, ends, shapes = np.ascontiguousarray(found[1 : count + 1].T)
    rows, starts, out = Strings(text, row_starts, row_stops), np.append(0, ends[:-1]), view(out)
    examples = rows[np.unique(shapes, return_index=True)[1]]
    keys = {key for row in examples for key in json.loads(row, strict=False, parse_int=float)}
    lines = Strings(out[: ends[-1]], starts, ends)
    is_tidy = _is_tidy(lines.text)
    return Documents(
        Strings(out, starts, text_stops), rows, sorted(keys), lines=lines if is_tidy else None
    )


@kernel
def _is_tidy(text: Bytes) -> bool:
    """Whether the text has no carriage return, and no byte-order mark that starts a line."""
    for start in range(0, len(text), 64):
        if positions_of(text, start, 13, 13):
            return False
        leads = positions_of(text, start, 0xEF, 0xEF)
        while leads:
            at, leads = start + lowest_bit(leads), leads & (leads - np.uint64(1))
            if first_bytes(peek(text, at), 3) == _MARK and (at == 0 or text[at - 1] == NEWLINE):
                return False
    return True


@kernel
def _scan(text: Bytes, field: Bytes, out: Bytes, found: Ints) -> int:
    """Write each row's string to `out`, ending with a newline, and return the number of rows.

    `found[row + 1]` gets the object's start and stop in `text`, the string's stop and its last
    line's end in `out`, and a hash of the object's keys.
    """
    at = count = 0
    while at < len(text):
        start = at = _skip_blanks(text, at)
        if text[at] != NEWLINE:
            first = found[count, 3]
            at, stop, shape = _object(text, at, field, out, first)
            if at < 0 or stop < 0:
                return -1
            count, out[stop] = count + 1, NEWLINE
            row = found[count]
            row[0], row[1], row[2], row[4] = start, at, stop, shape
            row[3] = stop + (stop == first or out[stop - 1] != NEWLINE)
            at = _skip_blanks(text, at)
        if text[at] != NEWLINE:
            return -1
        at += 1
    return count


@helper
def _object(text: Bytes, at: int, field: Bytes, out: Bytes, size: int) -> tuple[int, int, int]:
    """Also return where the field's string stops in `out`, or -1, and a hash of the keys."""
    stop, shape, is_wanted = -1, np.uint64(0), False
    nesting = 1  # after this bit, a 1 for each open object and a 0 for each open array
    if text[at] != _BRACE:
        return -1, -1, 0
    while at >= 0 and nesting < _DEEPEST:  # a value starts here
        at = _skip_blanks(text, at)
        byte, is_first = text[at], False
        if byte in (_BRACE, _BRACKET):
            at, nesting = _skip_blanks(text, at + 1), 2 * nesting + (byte == _BRACE)
            is_first = text[at] != byte + _TO_CLOSER
        elif byte == QUOTE:
            at, end = _string(text, at, out, size)
            if is_wanted:
                stop = size = end
        else:
            at = _scalar(text, at)
        if at < 0 or (is_wanted and byte != QUOTE):
            break
        while not is_first:
            at = _skip_blanks(text, at) + 1
            if text[at - 1] == _COMMA:
                break
            if text[at - 1] != (_BRACE if nesting & 1 else _BRACKET) + _TO_CLOSER:
                return -1, -1, 0
            nesting >>= 1
            if nesting == 1:
                return at, stop, np.int64(shape)  # type: ignore[return-value]
        is_wanted = False
        if nesting & 1:
            at, end = _string(text, _skip_blanks(text, at), out, size)
            if nesting == 3:
                shape += hash_span(out, size, end)
                is_wanted = end - size == len(field)
                for place in range(len(field) * is_wanted):
                    is_wanted &= out[size + place] == field[place]
            if at < 0 or (is_wanted and stop >= 0):
                break
            at = _skip_blanks(text, at)
            at = at + 1 if text[at] == _COLON else -1
    return -1, -1, 0


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while text[at] == SPACE or text[at] == _TAB:
        at += 1
    return at


@kernel
def _string(text: Bytes, at: int, out: Bytes, size: int) -> tuple[int, int]:
    """Decode a string to `out[size:]`, and also return where it stops there."""
    if text[at] != QUOTE:
        return -1, size
    at += 1
    while True:
        if at + 64 <= len(text):
            special = quotes_and_backslashes(text, at) | positions_of(text, at, NEWLINE, NEWLINE)
            plain = lowest_bit(special)
            copy64(text, at, out, size)
            at, size = at + plain, size + plain
            if plain == 64:
                continue
        if text[at] in (QUOTE, NEWLINE):
            return (at + 1 if text[at] == QUOTE else -1), size
        if text[at] != BACKSLASH:
            out[size], at, size = text[at], at + 1, size + 1
        elif _UNESCAPED[text[at + 1]]:
            out[size], at, size = _UNESCAPED[text[at + 1]], at + 2, size + 1
        else:
            point, at = _code_unit(text, at), at + 6
            low = _code_unit(text, at) if 0xD800 <= point < 0xDC00 else -1
            if 0xDC00 <= low < 0xE000:
                point, at = 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00, at + 6
            if point < 0 or 0xD800 <= point < 0xE000:
                return -1, size
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            out[size] = _LEADS[more] | point >> 6 * more
            for place in range(1, more + 1):
                out[size + place] = 0x80 | (point >> 6 * (more - place)) & 0x3F
            size += more + 1


@helper
def _code_unit(text: Bytes, at: int) -> int:
    """Return the value of an escape with four hexadecimal digits, or -1."""
    if text[at] != BACKSLASH or text[at + 1] != _U:
        return -1
    unit = 0
    for place in range(at + 2, at + 6):
        if _HEX[text[place]] < 0:
            return -1
        unit = 16 * unit + _HEX[text[place]]
    return unit


@helper
def _scalar(text: Bytes, at: int) -> int:
    if first_bytes(peek(text, at), 4) in (_TRUE, _NULL):
        return at + 4
    if first_bytes(peek(text, at), 5) == _FALSE:
        return at + 5
    at += text[at] == _MINUS
    at = at + 1 if text[at] == _ZERO else _digits(text, at)
    if at >= 0 and text[at] == _POINT:
        at = _digits(text, at + 1)
    if at >= 0 and text[at] | 0x20 == _E:
        at = _digits(text, at + 1 + (text[at + 1] in (_PLUS, _MINUS)))
    return at


@helper
def _digits(text: Bytes, start: int) -> int:
    at = start
    while _ZERO <= text[at] <= _ZERO + 9:
        at += 1
    return at if at > start else -1
