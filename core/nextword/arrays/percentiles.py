"""Finds the value at a given rank among floats that lie in many shards, in two passes.

Non-negative floats sort like their bit patterns, which are read here as two 16-bit digits. A
histogram of the upper digit finds the bin that holds the rank, and a histogram of the lower digit
within that bin finds the value.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

DigitCounts = str  # each digit that occurs, packed with its count; base64 keeps JSON quick

_DIGIT_BITS, _LOWER = 16, 0xFFFF


def count_digits(
    keys: NDArray[np.uint32], upper: int | None = None, weights: NDArray[np.int64] | None = None
) -> DigitCounts:
    """Count the keys' upper digits, or the lower digits of those that have this `upper` one.

    A key is an integer or a float's bits, and counts as many times as its weight says.
    """
    rows = slice(None) if upper is None else keys >> _DIGIT_BITS == upper
    found = keys >> _DIGIT_BITS if upper is None else keys[rows].astype(np.uint16)
    return _encoded(np.bincount(found, None if weights is None else weights[rows]).astype(np.int64))


def _encoded(counts: NDArray[np.int64]) -> DigitCounts:
    digits = np.flatnonzero(counts > 0)
    return b64encode((counts[digits] << _DIGIT_BITS | digits).data).decode()


def decode_digits(found: DigitCounts) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the digits and their counts."""
    packed = np.frombuffer(b64decode(found), np.int64)
    return packed & _LOWER, packed >> _DIGIT_BITS


def running_counts(shards: Iterable[DigitCounts]) -> NDArray[np.int64]:
    """Return, by digit, how many figures of all the shards have that digit or a lower one."""
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    for digits, found in map(decode_digits, shards):
        counts[digits] += found
    return np.cumsum(counts)


def locate(running: NDArray[np.int64], rank: int) -> tuple[int, int]:
    """Return the digit of the figure at `rank`, counted from 1, and its rank within that digit."""
    digit = int(np.searchsorted(running, rank))
    return digit, rank - (int(running[digit - 1]) if digit else 0)


def figure_of(upper: int, lower: int = 0) -> float:
    return float(np.uint32(upper << _DIGIT_BITS | lower).view(np.float32))
