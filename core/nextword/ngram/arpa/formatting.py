"""Formats n-grams as lines of ARPA text."""

from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import NEWLINE, ONES, SPACE, Bytes
from nextword.jit.intrinsics import load8, store8
from nextword.ngram.arpa import LOG10_ZERO, NATS_PER_LOG10
from nextword.ngram.tree.layout import Values
from nextword.ngram.tree.sharding import Records
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Offsets

_TAB, _MINUS, _POINT, _ZERO = b"\t-.0"
_BLOCK_BYTES = 4 << 20
_NUMBER_BYTES = 24  # the most that writing one number touches
_LARGEST_LOG10 = 1e6

END = b"\n\\end\\\n"


def preamble(counts: list[int]) -> bytes:
    lines = (f"ngram {order}={count}\n" for order, count in enumerate(counts, 1))
    return f"\\data\\\n{''.join(lines)}".encode()


def heading(order: int) -> bytes:
    return b"\n\\%d-grams:\n" % order


class LineFormatter:
    """Word ids must lie within the vocabulary. May be called from several threads at once."""

    def __init__(self, vocabulary: Vocabulary, order: int) -> None:
        _ = vocabulary.words  # checks the offsets, which the kernel trusts
        offsets, text = vocabulary.spellings
        self._offsets, self._text = offsets, np.concatenate([text, np.zeros(16, np.uint8)])
        self._line_bytes = order * (int(np.diff(offsets).max()) + 16) + 2 * _NUMBER_BYTES
        self._spare = SimpleQueue[Any]()

    def blocks(
        self, records: Records, logprobs: Values, backoffs: Values | None
    ) -> Iterator[Bytes]:
        """Yield whole lines, a few megabytes at a time. `backoffs`, if given, is a third field."""
        third = np.empty(0, np.float32) if backoffs is None else backoffs
        row = 0
        while row < len(logprobs):
            try:
                text = self._spare.get_nowait()
            except Empty:
                text = np.empty(_BLOCK_BYTES + self._line_bytes, np.uint8)
            row, size = _format(self._offsets, self._text, records, logprobs, third, row, text)
            yield text[:size]

    def reuse(self, block: Bytes) -> None:
        """Recycle a written block. Fresh memory costs half as much time as the formatting."""
        self._spare.put(block.base)


@helper
def _eight_digits(number: int) -> np.uint64:
    """Return the 8 ASCII digits of a number below 10^8, split into groups of 32, 16 and 8 bits."""
    u = np.uint64
    groups = u(number) // u(10000) | u(number) % u(10000) << u(32)
    high = (groups * u(10486) >> u(20)) & u(0x0000007F0000007F)  # each group // 100
    groups = high | (groups - high * u(100)) << u(16)
    high = (groups * u(103) >> u(10)) & u(0x000F000F000F000F)  # each group // 10
    return (high | (groups - high * u(10)) << u(8)) + ONES * u(_ZERO)


@helper
def _put_large(text: Bytes, at: int, magnitude: float) -> int:
    """Write a number from 10 to a million in seven digits, without trailing decimal zeros."""
    whole, scale = 2, 1e6
    while magnitude * scale >= 99999995:
        whole, scale = whole + 1, scale / 10
    digits = _eight_digits(np.int64(magnitude * scale / 10 + 0.5) * 10)
    store8(text, at, digits)
    text[at + whole] = _POINT
    store8(text, at + whole + 1, digits >> np.uint64(8 * whole))
    end = at + 8
    while text[end - 1] == _ZERO:
        end -= 1
    return end - (text[end - 1] == _POINT)


@helper
def _put_log10(text: Bytes, at: int, nats: float) -> int:
    """Write a natural log as a finite log10: seven decimals below 1, else seven digits."""
    value = nats * (1 / NATS_PER_LOG10)
    if not abs(value) < _LARGEST_LOG10:
        value = LOG10_ZERO
    magnitude = abs(value)
    if magnitude < 5e-8:
        text[at] = _ZERO
        return at + 1
    text[at] = _MINUS
    at += value < 0
    if magnitude >= 9.9999995:
        return _put_large(text, at, magnitude)
    is_small = int(magnitude < 1)
    rounded = np.int64(magnitude * (1e6 + 9e6 * is_small) + 0.5)
    digits = _eight_digits(min(rounded * (10 - 9 * is_small), 99999999))
    store8(text, at + 1, digits)
    text[at], text[at + 1] = digits, _POINT
    return at + 8 + is_small


@kernel
def _format(
    offsets: Offsets,
    spellings: Bytes,
    records: Records,
    logprobs: Values,
    backoffs: Values,
    row: int,
    text: Bytes,
) -> tuple[int, int]:
    """Write lines from `row` until a block is full. Returns the next row and the bytes written."""
    at = 0
    while row < len(logprobs) and at < _BLOCK_BYTES:
        at = _put_log10(text, at, min(np.float64(logprobs[row]), 0.0))
        separator = _TAB
        for place in range(len(records) - 1, -1, -1):
            text[np.uint64(at)], separator = separator, SPACE
            word = np.uint32(records[np.uint64(place), np.uint64(row)])
            start = offsets[word]
            length = offsets[word + np.uint32(1)] - start
            store8(text, at + 1, load8(spellings, start))
            store8(text, at + 9, load8(spellings, start + 8))
            done = 16
            while done < length:
                store8(text, at + 1 + done, load8(spellings, start + done))
                done += 8
            at += 1 + length
        if len(backoffs):
            text[at] = _TAB
            at = _put_log10(text, at + 1, np.float64(backoffs[row]))
        text[at] = NEWLINE
        at, row = at + 1, row + 1
    return row, at
