"""Parses the lines of a count file: each has an n-gram's words, and its count at one end."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from numba import int64
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import map_in_order
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import NEWLINE, SPACE, Bytes, count_lines, view
from nextword.ngram.counting.count_files import CountFile
from nextword.ngram.counting.count_tables import Counts
from nextword.ngram.settings import MAX_ORDER
from nextword.text.reading.records import whole_number
from nextword.text.vocabulary import BOS, EOS
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids, Offsets, WordTable

BOS_ID, EOS_ID = 1, 2
_PART_BYTES = 16 << 20
_MOST_DIGITS = 15

_FLOAT = rb"(\d{1,20}+[.eE][-+.\deE]{0,30}+)"
_DECIMAL = {  # a count that was written as a float, by whether it comes first in its line
    True: re.compile(rb"^([ \t]*+)%b(?=\s)" % _FLOAT, re.MULTILINE),
    False: re.compile(rb"([ \t])%b(?=[ \t]*+$)" % _FLOAT, re.MULTILINE),
}

Lengths = NDArray[np.uint8]


def _joined(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Concatenate blocks into parts of at least _PART_BYTES, except the last."""
    held, size = [], 0
    for block in blocks:
        held.append(block)
        if (size := size + len(block)) >= _PART_BYTES:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


def _rounded(count: re.Match[bytes]) -> bytes:
    whole = whole_number(count[2].decode())
    return count[0] if whole is None else b"%b%d" % (count[1], whole)


def _parse_block(is_count_first: bool, block: bytes) -> tuple[Spellings, Lengths, Counts, int]:
    """Return the words, each line's number of words and its count, and the lines read."""
    text = view(block)
    lines = count_lines(text)
    spellings, offsets = np.empty(len(text), np.uint8), np.zeros(len(text) // 2 + 2, np.int64)
    lengths, totals = np.empty(lines, np.uint8), np.empty(lines, np.int64)
    valid, words = _parse(text, is_count_first, spellings, offsets, lengths, totals)
    if valid < lines and (rounded := _DECIMAL[is_count_first].sub(_rounded, block)) != block:
        return _parse_block(is_count_first, rounded)
    return Spellings(offsets[: words + 1], spellings[: offsets[words]]), lengths, totals, valid


def parsed_rows(file: CountFile, table: WordTable) -> Iterator[tuple[Ids, Lengths, Counts]]:
    """Yield, for each block, all the n-grams' ids concatenated, their lengths and their counts."""
    lines_before, parse = 0, partial(_parse_block, file.is_count_first)
    for words, lengths, totals, line in map_in_order(parse, _joined(file.blocks()), 1):
        fault = f"is not 1 to {MAX_ORDER} words and a whole number of 1 to {_MOST_DIGITS} digits"
        ids = table.add_words(*words)
        if (misplaced := _first_misplaced_marker(ids, lengths[:line])) < line:
            line, fault = misplaced, f"has {BOS} or {EOS} inside an n-gram"
        if line < len(lengths):
            place = f"{'row' if file.is_parquet else 'line'} {lines_before + line + 1}"
            raise UserError(
                f"{file.uri}, {place}, {fault}; mend it, or give --format text if it is text."
            )
        lines_before += len(lengths)
        if len(ids):
            yield ids, lengths[lengths > 0], totals[lengths > 0]


@helper
def _is_blank(byte: int) -> bool:
    return byte == SPACE or byte == 0 or 9 <= byte <= 13


@helper
def _number(text: Bytes, start: int, end: int) -> int:
    """Return the count that the span spells, or a negative number if it is not one."""
    number = 0 if end - start <= _MOST_DIGITS else -1
    for at in range(start, min(end, start + _MOST_DIGITS)):
        digit = int64(text[at]) - 48
        number = number * 10 + digit if 0 <= digit <= 9 and number >= 0 else -1
    return number


@kernel
def _parse(
    text: Bytes,
    is_count_first: bool,
    spellings: Bytes,
    offsets: Offsets,
    lengths: Lengths,
    totals: Counts,
) -> tuple[int, int]:
    """Parse up to the first bad line, and return the numbers of lines and of words read.

    A blank line has no words, even with the count that `uniq -c` gives to blank lines.
    """
    at = words = 0
    for line in range(len(lengths)):
        first, awaits_count = words, is_count_first
        while text[at] != NEWLINE:
            if _is_blank(text[at]):
                at += 1
                continue
            size = offsets[words]
            while not _is_blank(text[at]):
                spellings[size] = text[at]
                at, size = at + 1, size + 1
            if awaits_count:
                totals[line], awaits_count = _number(spellings, offsets[words], size), False
                if totals[line] < 0:
                    return line, first
                continue
            words += 1
            offsets[words] = size
        at += 1
        if words > first:
            if not is_count_first:
                words -= 1
                totals[line] = _number(spellings, offsets[words], offsets[words + 1])
            if totals[line] < 0 or not 1 <= words - first <= MAX_ORDER:
                return line, first
        lengths[line] = words - first
    return len(lengths), words


@kernel
def _first_misplaced_marker(ids: Ids, lengths: Lengths) -> int:
    start = 0
    for line in range(len(lengths)):
        for at in range(start + 1, start + lengths[line]):
            if ids[at] == BOS_ID or ids[at - 1] == EOS_ID:
                return line
        start += lengths[line]
    return len(lengths)
