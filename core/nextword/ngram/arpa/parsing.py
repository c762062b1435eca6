"""Parses lines of ARPA text. Any run of spaces, tabs and carriage returns separates two fields."""

from typing import NamedTuple

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import (
    HIGH_BITS,
    NEWLINE,
    ONES,
    SPACE,
    Bytes,
    count_lines,
    flag_below,
    packed,
    peek,
    positions_of,
)
from nextword.jit.intrinsics import lowest_bit
from nextword.ngram.arpa import LOG10_ZERO, NATS_PER_LOG10
from nextword.ngram.tree.layout import Values
from nextword.ngram.tree.sharding import Records
from nextword.text.vocabulary.word_table import BATCH, Keys, Table, fetch_keys, find_keyed, word_key

_TAB, _RETURN, _MINUS, _PLUS, _POINT, _ZERO, _HASH, _BACKSLASH, _E = b"\t\r-+.0#\\e"
_INF, _INFINITY = packed(b"inf"), packed(b"infinity")
_LOWER_CASE = ONES * np.uint64(0x20)
_ROUNDING_LOG10 = 1e-4  # some toolkits round a probability of 1 up
_LARGEST_BACKOFF_LOG10 = 1e4

_FAULTS = (
    "",
    "the line starts with {field}, which is not a number",
    "the log-probability {field} is above 0",
    "the line has fewer words than the {order} of its section",
    "the word {field} is not among the 1-grams",
    "after the {order} words of its section the line has {field}, which is no back-off weight",
    "the line goes on with {field} after its back-off weight",
)
_NO_NUMBER, _POSITIVE, _TOO_SHORT, _UNLISTED, _NO_BACKOFF, _TOO_LONG = range(1, 7)


class Parsed(NamedTuple):
    """If there is a `fault`, `lines` counts the lines before it, and the rest is of no use."""

    records: Records  # for unigrams, which define the ids: the start and the end of each word
    logprobs: Values
    backoffs: Values
    lines: int
    fault: str


def parse_lines(text: Bytes, order: int, words: Table) -> Parsed:
    """Parse whole lines of one section, of which the last ends in a newline."""
    lines = count_lines(text)
    spans, values = np.empty((2, order, lines), np.int32), np.empty((2, lines), np.float32)
    rows, fault, start, end = _parse(text, spans[0], spans[1], values)
    records = spans[:, 0, :rows]
    if order > 1:
        records, batch = spans[0, :, :rows], np.empty((3, BATCH + 1), np.uint64)
        unlisted = _look_up(words, text, spans[0], spans[1], rows, *batch)
        if unlisted < len(text):
            fault, (start, end) = _UNLISTED, _field_at(text, unlisted)
    field = repr(text[start : min(end, start + 40)].tobytes().decode(errors="replace"))
    message = _FAULTS[fault].format(field=field, order=order)
    lines = count_lines(text[:start]) if fault else lines
    return Parsed(records, values[0, :rows], values[1, :rows], lines, message)


@helper
def _is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == _TAB) | (byte == _RETURN)


@kernel
def find_heading(text: Bytes) -> int:
    """Return the start of the first line whose first field starts with a backslash, or the end."""
    at = 0
    while at < len(text):
        flags = positions_of(text, at, _BACKSLASH, _BACKSLASH)
        if not flags:
            at += 64
            continue
        at = start = at + lowest_bit(flags)
        while start and _is_blank(text[start - 1]):
            start -= 1
        if not start or text[start - 1] == NEWLINE:
            return start
        at += 1
    return len(text)


@helper
def _next_field(text: Bytes, at: int) -> tuple[int, int]:
    """Return the start and end of the next field, which is empty at the end of the line."""
    at += _is_blank(text[np.uint64(at)])
    while _is_blank(text[np.uint64(at)]):
        at += 1
    end = at
    while True:
        flags = positions_of(text, end, 0, SPACE)
        end += lowest_bit(flags)
        if flags:
            byte = text[np.uint64(end)]
            if _is_blank(byte) | (byte == NEWLINE):
                return at, end
            end += 1


@helper
def _digits(text: Bytes, at: int, value: float) -> tuple[int, float, float]:
    """Append a run of digits to `value`. Return its end, the new value and 10 ** its length."""
    scale = 1.0
    while np.uint8(text[np.uint64(at)] - _ZERO) <= 9:
        value, scale, at = value * 10 + (text[np.uint64(at)] - _ZERO), scale * 10, at + 1
    return at, value, scale


@helper
def _any_number(text: Bytes, at: int, end: int) -> float:
    """Parse an unsigned number in any of C's decimal forms. Return NaN if it is not one."""
    letters = peek(text, at) | _LOWER_CASE
    if (end - at == 3 and letters & np.uint64(0xFFFFFF) == _INF) or (
        end - at == 8 and letters == _INFINITY
    ):
        return np.inf
    first, scale = at, 1.0
    at, value, _ = _digits(text, at, 0.0)
    has_digits = at > first
    if text[at] == _POINT:
        at, value, scale = _digits(text, at + 1, value)
    has_digits |= scale > 1
    if text[at] | 0x20 == _E:
        sign = text[at + 1]
        at, exponent, length = _digits(text, at + 1 + (sign in (_MINUS, _PLUS)), 0.0)
        has_digits &= length > 1
        value *= 10.0 ** (-exponent if sign == _MINUS else min(exponent, 300))
    return value / scale if has_digits and at == end else np.nan


@helper
def _number(text: Bytes, start: int, end: int) -> float:
    """Return a field's value, or NaN. A fast path reads one digit and up to 8 decimals at once."""
    u, sign = np.uint64, text[np.uint64(start)]
    at = start + ((sign == _MINUS) | (sign == _PLUS))
    decimals, units = end - at - 2, np.uint8(text[u(at)] - _ZERO)
    value = np.nan
    if 0 < decimals <= 8 and units <= 9 and text[u(at + 1)] == _POINT:
        groups = (peek(text, at + 2) ^ ONES * u(_ZERO)) & (~u(0) >> u(64 - 8 * decimals))
        if flag_below(groups, 10) == HIGH_BITS:
            groups = (groups * u(10) + (groups >> u(8))) & u(0x00FF00FF00FF00FF)
            groups = (groups * u(100) + (groups >> u(16))) & u(0x0000FFFF0000FFFF)
            value = units + np.uint32(groups * u(10000) + (groups >> u(32))) * 1e-8
    if np.isnan(value):
        value = _any_number(text, at, end)
    if value > _LARGEST_BACKOFF_LOG10 and sign == _MINUS:
        return LOG10_ZERO
    return -value if sign == _MINUS else value


@kernel
def _field_at(text: Bytes, at: int) -> tuple[int, int]:
    return _next_field(text, at)


@kernel
def _parse(
    text: Bytes, starts: Records, ends: Records, values: Values
) -> tuple[int, int, int, int]:
    """Fill `values` and the word spans, newest first. Return rows, a fault or 0, and its span."""
    end = row = 0
    while end < len(text):
        start, end = _next_field(text, end)
        if start == end or text[np.uint64(start)] == _HASH:
            while text[end] != NEWLINE:
                end += 1
            end += 1
            continue
        logprob = _number(text, start, end)
        if not logprob <= _ROUNDING_LOG10:
            return row, _NO_NUMBER if np.isnan(logprob) else _POSITIVE, start, end
        for place in range(len(starts) - 1, -1, -1):
            start, end = _next_field(text, end)
            if start == end:
                return row, _TOO_SHORT, start, end
            starts[np.uint64(place), np.uint64(row)] = start
            ends[np.uint64(place), np.uint64(row)] = end
        backoff = 0.0
        if text[np.uint64(end)] != NEWLINE:
            start, end = _next_field(text, end)
            backoff = _number(text, start, end) if start < end else 0.0
            if not backoff <= _LARGEST_BACKOFF_LOG10:
                return row, _NO_BACKOFF, start, end
        if text[np.uint64(end)] != NEWLINE:
            start, end = _next_field(text, end)
            if start < end:
                return row, _TOO_LONG, start, end
        values[0, np.uint64(row)] = min(logprob, 0.0) * NATS_PER_LOG10
        values[1, np.uint64(row)] = backoff * NATS_PER_LOG10
        end, row = end + 1, row + 1
    return row, 0, 0, 0


@kernel
def _look_up(
    words: Table,
    text: Bytes,
    starts: Records,
    ends: Records,
    rows: int,
    keys: Keys,
    found: Keys,
    runs: Keys,
) -> int:
    """Replace each start by its word's id. Return the first unlisted word's start, or the end.

    Words are hashed, prefetched and looked up in batches, so that their cache misses overlap. Most
    files are sorted, so a run of lines that have the same word in one place needs one look-up.
    """
    unlisted = len(text)
    for first in range(0, rows, BATCH):
        for place in range(len(starts)):
            size, count, last = min(BATCH, rows - first), np.uint64(0), np.uint64(0)
            ids, stops = starts[place, first : first + size], ends[place, first : first + size]
            for row in range(size):
                keys[count] = key = word_key(text, np.int64(ids[row]), np.int64(stops[row]))
                found[count] = row
                count, last = count + np.uint64(key != last), key  # no word has the key 0
                runs[row] = count - np.uint64(1)
            fetch_keys(words, keys[:count])
            for run in range(np.int64(count)):
                start, end = np.int64(ids[found[run]]), np.int64(stops[found[run]])
                found[run] = word = find_keyed(words, keys[run], text, start, end, -1)
                if word < 0:
                    unlisted = min(unlisted, int(start))
            for row in range(size):
                ids[row] = found[runs[row]]
    return unlisted
