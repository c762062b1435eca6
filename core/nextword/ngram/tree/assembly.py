"""Builds one shard of a model from flat records that carry their values.

The records are sorted by context and then by predicted word, which is the order of every level.
Their words are read as one long number, and sorted by as many bits at a time as fit in a 64-bit key
beside a position. NumPy sorts such keys with SIMD, and a 5-gram takes two or three passes.
"""

from itertools import accumulate, pairwise

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.arrays.indexing import gather
from nextword.jit import kernel
from nextword.jit.byte_ops import frozen
from nextword.ngram.tree.layout import NO_WORD, Index, Level, Values
from nextword.ngram.tree.sharding import Records, Rows

Depths = NDArray[np.uint8]
Keys = NDArray[np.uint64]


def levels_from_records(records: Records, values: Values) -> list[Level]:
    """Build a shard's levels from records in any order. Among duplicates, the last one wins.

    A record's value is its log-probability or, if it predicts NO_WORD, its context's back-off.
    """
    records, (order, size) = np.ascontiguousarray(records), records.shape
    values = np.ascontiguousarray(values, np.float32)
    fields = [frozen(field) for field in (*records[1:], records[0])]
    columns, ordered = _sorted_columns(fields), np.empty((order + 1, size), np.int32)
    for field, row in zip([*fields, frozen(values).view(np.int32)], ordered, strict=True):
        gather(field, columns, row)
    # For each record: the length of its context, and how many fields it shares with the one before.
    lengths, shared = np.zeros(size, np.uint8), np.zeros(size + 1, np.uint8)
    for place, row in enumerate(ordered[:order]):
        shared[1:-1] += (shared[1:-1] == place) & (row[1:] == row[:-1])
    for row in ordered[: order - 1]:
        lengths += row != NO_WORD
    # Each depth has a range of `nodes`, with one to spare for its end, and a range of `rows`.
    sizes = [
        (np.count_nonzero((shared[:-1] < d) & (d <= lengths)) + 1, np.count_nonzero(lengths == d))
        for d in range(1, order)
    ]
    starts = np.ascontiguousarray(np.cumsum([(0, 0), *sizes], axis=0).T)
    nodes, rows = np.zeros((4, starts[0, -1]), np.uint32), np.empty((2, starts[1, -1]), np.uint32)
    _scan(ordered, lengths, shared, starts, ends := starts.copy(), nodes, rows)
    levels = []
    for depth in range(order - 1):
        words, backoffs, *firsts = nodes[:, starts[0, depth] : ends[0, depth] + 1]
        successors, logprobs = rows[:, starts[1, depth] : ends[1, depth]]
        firsts[0][-1], firsts[1][-1] = ends[0, depth + 1] - starts[0, depth + 1], len(successors)
        weights = backoffs[:-1].view(np.float32), logprobs.view(np.float32)
        levels.append(Level(words[:-1], firsts[0], firsts[1], successors, *weights))
    return levels


def _sorted_columns(fields: list[Records]) -> Index:
    """Return the stable order of the records by these fields, of which the first counts most."""
    fields, size = fields[::-1], len(fields[0])
    ranges = [(int(field.min()), int(field.max())) if size else (0, 0) for field in fields]
    starts = [0, *accumulate((high - low).bit_length() for low, high in ranges)]
    columns, place_bits = np.arange(size, dtype=np.uint32), size.bit_length()
    digits, keys = np.empty((2, size), np.uint64)
    for first in range(0, starts[-1], room := 64 - place_bits):
        digits[:] = 0
        for field, (low, _), (start, end) in zip(fields, ranges, pairwise(starts), strict=True):
            if start < first + room and end > first:
                right, left = max(first - start, 0), max(start - first, 0) + place_bits
                _add_bits(field, low, right, left, digits)
        _number(digits, columns, keys)
        keys.sort()
        _reorder(columns, keys, (1 << place_bits) - 1, columns := np.empty_like(columns))
    return columns


@kernel
def _add_bits(field: Records, low: int, right: int, left: int, digits: Keys) -> None:
    for at in range(len(digits)):
        digits[at] |= uint64(int64(field[at]) - low) >> uint64(right) << uint64(left)


@kernel
def _number(digits: Keys, columns: Index, keys: Keys) -> None:
    for at in range(len(keys)):
        keys[at] = digits[columns[at]] | uint64(at)


@kernel
def _reorder(columns: Index, keys: Keys, place_mask: int, reordered: Index) -> None:
    for at in range(len(keys)):
        reordered[at] = columns[keys[at] & uint64(place_mask)]


@kernel
def _scan(
    ordered: Records,
    lengths: Depths,
    shared: Depths,
    starts: Rows,
    ends: Rows,
    nodes: Index,
    rows: Index,
) -> None:
    """Append each record's new nodes, and its n-gram or back-off, at the `ends` of their depths."""
    order = len(ordered) - 1
    for at in range(len(lengths)):
        depth, length = uint64(shared[at]), uint64(lengths[at])
        while depth < length:
            node, deeper = uint64(ends[0, depth]), depth + uint64(1)
            nodes[0, node] = ordered[depth, at]
            nodes[2, node] = ends[0, deeper] - starts[0, deeper]
            nodes[3, node] = ends[1, depth] - starts[1, depth]
            ends[0, depth], depth = node + uint64(1), deeper
        if length and shared[at + 1] < order:  # or else the next record overrules this one
            depth, word, value = length - uint64(1), ordered[order - 1, at], ordered[order, at]
            if word == NO_WORD:
                nodes[1, uint64(ends[0, depth] - 1)] = value
            else:
                row = uint64(ends[1, depth])
                rows[0, row], rows[1, row], ends[1, depth] = word, value, row + uint64(1)
