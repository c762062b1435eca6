"""Helpers for kernels that read text 8 or 64 bytes at a time.

An `octet` is 8 bytes in one little-endian uint64.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.jit.intrinsics import bits_in_range, load8, store8

Bytes = NDArray[np.uint8]


NEWLINE, SPACE = 10, 32
ONES = np.uint64(0x0101010101010101)
HIGH_BITS = np.uint64(0x8080808080808080)
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)


def view(content: Any) -> Bytes:
    """Wrap any buffer as a read-only array, so that each kernel is compiled for only one type."""
    return np.frombuffer(memoryview(content).toreadonly(), np.uint8)


@helper
def positions_of(text: Bytes, start: int, low: int, high: int) -> np.uint64:
    """Return a mask whose bit i is set if `low <= text[start + i] <= high`, for i below 64."""
    if start + 64 <= len(text):
        return bits_in_range(text, start, np.uint8(low), np.uint8(high - low))
    bits = np.uint64(0)
    for at in range(start, len(text)):
        bits |= np.uint64(low <= text[np.uint64(at)] <= high) << np.uint64(at - start)
    return bits


@helper
def copy64(text: Bytes, start: int, out: Bytes, at: int) -> None:
    for offset in range(0, 64, 8):
        store8(out, at + offset, load8(text, start + offset))


@helper
def peek(text: Bytes, start: int) -> np.uint64:
    """Return the eight bytes from `start`, with zeros past the end of the text."""
    if start + 8 <= len(text):
        return load8(text, start)
    octet = np.uint64(0)
    for position in range(start, len(text)):
        octet |= np.uint64(text[position]) << np.uint64(8 * (position - start))
    return octet


@helper
def first_bytes(octet: np.uint64, count: int) -> np.uint64:
    """Keep the first `count` bytes and zero the rest. `count` must be below 8."""
    return octet & ((np.uint64(1) << np.uint64(8 * count)) - np.uint64(1))


@helper
def flag_below(octet: np.uint64, limit: int) -> np.uint64:
    """Return a mask with the high bit set in each byte that is below `limit`, at most 128."""
    return ~(((octet & _LOW_BITS) + ONES * np.uint64(128 - limit)) | octet) & HIGH_BITS


@helper
def mix(state: np.uint64, octet: np.uint64) -> np.uint64:
    state = (state ^ octet) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@helper
def hash_span(text: Bytes, start: int, end: int) -> np.uint64:
    state = mix(np.uint64(0), np.uint64(end - start))
    while start + 8 <= end:
        state = mix(state, load8(text, start))
        start += 8
    return mix(state, first_bytes(peek(text, start), end - start))


def count_lines(text: Any) -> int:
    """Count the newlines in any buffer."""
    return _count_newlines(view(text))


@kernel
def _count_newlines(text: Bytes) -> int:
    count = 0
    for at in range(len(text)):
        count += text[at] == np.uint8(NEWLINE)
    return count


def holds_any(text: bytes | Bytes, low: int, high: int) -> bool:
    """Whether a byte lies from `low` to `high`. A long text is searched without the GIL."""
    if isinstance(text, bytes) and len(text) < 1 << 18 and (low, high) in ((low, low), (128, 255)):
        return low in text if low == high else not text.isascii()
    return _holds_any(view(text), low, high)


@kernel
def _holds_any(text: Bytes, low: int, high: int) -> bool:
    at = 0
    while at < len(text) and not positions_of(text, at, low, high):
        at += 64
    return at < len(text)


def packed(text: bytes) -> np.uint64:
    """Return up to 8 bytes as the integer that `peek` would read."""
    return np.uint64(int.from_bytes(text, "little"))


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Numba would compile a kernel again for a writable array."""
    array = array.view()
    array.flags.writeable = False
    return array
