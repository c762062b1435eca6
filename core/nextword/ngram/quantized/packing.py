"""Bit-packed columns of integers, with random access in constant time.

A column is an array of 64-bit words: a header for each block of 64 values, the blocks, and one word
of padding. A header holds the block's least value (32 bits), the bit width of each value's excess
over it (6 bits), and the block's offset in words after the headers (26 bits). A block of width w
takes w words. A column of n values has n // 64 + 1 blocks.
"""

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit import allocating_kernel, helper
from nextword.jit.intrinsics import field, prefetch
from nextword.ngram.tree.layout import Index

Column = NDArray[np.uint64]

BLOCK = 64
FIELDS = 3  # of a column's descriptor
_HEADERS, _LAST_BLOCK, _LAST_BYTE = range(FIELDS)
_MAX_WORDS = 1 << 26


def pack(values: Index) -> Column:
    whole = len(values) - len(values) % BLOCK
    last = np.full(BLOCK, values[whole:].max(initial=0), np.uint32)
    last[: len(values) - whole] = values[whole:]
    headers, blocks = _pack(values[:whole], 0)
    last_header, last_block = _pack(last, len(blocks))
    if len(blocks) + len(last_block) >= _MAX_WORDS:
        raise UserError("Too many n-grams start with one word to quantise; prune the model.")
    return np.concatenate([headers, last_header, blocks, last_block, np.zeros(1, np.uint64)])


def describe(column: Column, values: int) -> tuple[int, int, int]:
    """Return the fields by which `packed_at` reads a column. It must be longer than its headers."""
    blocks = values // BLOCK + 1
    return column.ctypes.data, blocks - 1, 8 * (len(column) - blocks - 1)


@helper
def _locate(descriptor: int, index: int) -> tuple[int, int, int]:
    """Return a value's header, bit offset and address, which is clamped to lie in the column."""
    headers, last = field(descriptor, _HEADERS), field(descriptor, _LAST_BLOCK)
    header = field(headers, min(index >> 6, last))
    bit = (header >> 32 & (_MAX_WORDS - 1) << 6) + (index & 63) * (header >> 32 & 63)
    return header, bit & 7, headers + 8 * (last + 1) + min(bit >> 3, field(descriptor, _LAST_BYTE))


@helper
def packed_at(descriptor: int, index: int) -> int:
    header, bit, address = _locate(descriptor, index)
    mask = (1 << (header >> 32 & 63)) - 1 & 0xFFFFFFFF
    return (header & 0xFFFFFFFF) + (field(address, 0) >> bit & mask)


@helper
def prefetch_header(descriptor: int, index: int) -> None:
    prefetch(field(descriptor, _HEADERS) + 8 * (index >> 6))


@helper
def prefetch_value(descriptor: int, index: int) -> None:
    """Prefetch a value. This reads its header, so call `prefetch_header` earlier."""
    prefetch(_locate(descriptor, index)[2])


@allocating_kernel
def _pack(values: Index, words_before: int) -> tuple[Column, Column]:
    headers, words = np.empty(len(values) // BLOCK, np.uint64), 0
    blocks = np.zeros(len(values) // 2 + 1, np.uint64)
    for block in range(len(headers)):
        least = most = np.int64(values[BLOCK * block])
        for at in range(BLOCK * block, BLOCK * (block + 1)):
            least, most = min(least, values[at]), max(most, values[at])
        width = 0
        while (most - least) >> width:
            width += 1
        headers[block] = least | width << 32 | (words_before + words) << 38
        for at in range(BLOCK):
            excess, bit = np.uint64(values[BLOCK * block + at] - least), 64 * words + at * width
            blocks[bit >> 6] |= excess << np.uint64(bit & 63)
            if (bit & 63) + width > 64:
                blocks[(bit >> 6) + 1] = excess >> np.uint64(64 - (bit & 63))
        words += width
    return headers, blocks[:words]
