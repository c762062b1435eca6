"""The steps of one query of an exact model, as helpers for Numba kernels.

`tree` is the address of a table of 64-bit fields that `MappedTree` builds: a header, each shard's
first word, and for each shard a row per depth, followed by an empty one. `level` is the address of
such a row, and `node` an index within that level, or -1 for none. Every position read from a file
is clamped to its array, so a damaged file gives wrong numbers but never a stray read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.jit.intrinsics import choose, field, prefetch, value_at, word_at

# The header's fields.
ORDER, WORDS, UNIGRAMS, SHARDS, LEVELS, IS_FLOOR, STEP_BACKOFF, HEADS = range(8)
# A level's fields. The children of SPLIT_NODE from SPLIT_WORD on are under node 0 of NEXT_LEVEL.
NODES, NODE_COUNT, ROWS, ROW_COUNT, PEAKS, SPLIT_NODE, SPLIT_WORD, NEXT_LEVEL = range(8)
LEVEL_BYTES, NODE_BYTES, ROW_BYTES = 64, 16, 8
_BACKOFF, _FIRST_SUCCESSOR, _FIRST_CHILD, _LOGPROB = 4, 8, 12, 4  # bytes into a node, or a row


@helper
def unigram(tree: int, word: int) -> float:
    is_known = 0 <= word < field(tree, WORDS)
    return value_at(field(tree, UNIGRAMS) + 4 * word) if is_known else -np.inf


@helper
def step_backoff(tree: int) -> float:
    return value_at(tree + 8 * STEP_BACKOFF)


@helper
def shard_of(heads: int, shards: int, word: int) -> int:
    """Return a word's shard. `heads` is the address of each shard's first word, as int64."""
    shard = 0
    while shards > 1:
        half = shards >> 1
        shard = choose(field(heads, shard + half) <= word, shard + half, shard)
        shards -= half
    return shard


@helper
def newest(tree: int, word: int) -> tuple[int, int]:
    """Return the (level, node) of a one-word context."""
    shard = shard_of(tree + 8 * HEADS, field(tree, SHARDS), word)
    level = field(tree, LEVELS) + shard * field(tree, ORDER) * LEVEL_BYTES
    node = word - word_at(field(level, NODES))
    return level, node if 0 <= node < field(level, NODE_COUNT) else -1


@helper
def node_address(level: int, node: int) -> int:
    return field(level, NODES) + NODE_BYTES * node


@helper
def _run(address: int, limit: int) -> tuple[int, int]:
    """Return (first row, length), given the address of a node's first child or first successor."""
    end = min(word_at(address + NODE_BYTES), limit)
    start = min(word_at(address), end)
    return start, end - start


@helper
def children(level: int, node: int, older: int) -> tuple[int, int, int]:
    """Return (level, address, number) of a node's children in the shard that would hold `older`."""
    while node == field(level, SPLIT_NODE) and older >= field(level, SPLIT_WORD):
        level, node = field(level, NEXT_LEVEL), 0
    deeper = level + LEVEL_BYTES
    start, size = _run(node_address(level, node) + _FIRST_CHILD, field(deeper, NODE_COUNT))
    return deeper, node_address(deeper, start), size


@helper
def successors(level: int, node: int) -> tuple[int, int]:
    """Return the address and the number of a node's (word, log-probability) rows."""
    start, size = _run(node_address(level, node) + _FIRST_SUCCESSOR, field(level, ROW_COUNT))
    return field(level, ROWS) + ROW_BYTES * start, size


@helper
def backoff(level: int, node: int) -> float:
    return value_at(node_address(level, node) + _BACKOFF)


@helper
def row_logprob(row: int) -> float:
    return value_at(row + _LOGPROB)


@helper
def worth_searching(size: int, word: int) -> int:
    """Return how many rows to search. Ids are sorted, so word i is among the first i + 1.

    This shortens many searches, because frequent words have low ids.
    """
    return choose(word < size, word + 1, size)


@helper
def halve(address: int, size: int, stride: int, word: int) -> tuple[int, int]:
    """Take one branch-free step of a binary search for the last row whose id is at most `word`."""
    half = size >> 1
    middle = address + half * stride
    return choose(word_at(middle) <= word, middle, address), size - half


@helper
def search(address: int, size: int, stride: int, word: int) -> int:
    """Return the address of the row of `word`, or 0 if it has none."""
    size = worth_searching(size, word)
    while size > 1:
        quarter = (size >> 2) * stride  # fetch both rows that the next step may read
        prefetch(address + quarter)
        prefetch(address + quarter + (size >> 1) * stride)
        address, size = halve(address, size, stride, word)
    return address if size and word_at(address) == word else 0


@helper
def longer_context(
    tree: int, level: int, node: int, depth: int, ids: Any, start: int, end: int
) -> tuple[int, int]:
    """Go from the node of the last `depth` words of `ids[start:end]` to that of `depth + 1`."""
    if depth >= min(end - start, field(tree, ORDER) - 1):
        return 0, -1
    older = np.int64(ids[end - 1 - depth])
    if not depth:
        return newest(tree, older)
    deeper, address, size = children(level, node, older)
    address = search(address, size, NODE_BYTES, older)
    return deeper, (address - field(deeper, NODES)) // NODE_BYTES if address else -1


@helper
def successor(level: int, node: int, word: int) -> tuple[bool, float]:
    """Return whether a node lists `word`, and if so its log-probability."""
    address, size = successors(level, node)
    row = search(address, size, ROW_BYTES, word)
    return (True, row_logprob(row)) if row else (False, 0.0)


@helper
def ends_query(tree: int, level: int, node: int) -> bool:
    """Return whether the node's back-off is the whole score of any word that it does not list."""
    return field(tree, IS_FLOOR) != 0 and successors(level, node)[1] > 0


@helper
def reach(tree: int, ids: Any, start: int, end: int) -> tuple[int, float]:
    """Return how many of a history's last words can affect a score, and their summed back-offs."""
    depth, length, total = 0, 0, 0.0
    level, node = longer_context(tree, 0, 0, 0, ids, start, end)
    while node >= 0:
        depth, weight = depth + 1, backoff(level, node)
        total += weight
        if weight or successors(level, node)[1]:
            length = depth
        level, node = longer_context(tree, level, node, depth, ids, start, end)
    return length, total


@kernel
def logprob(tree: int, ids: NDArray[np.uint32], start: int, at: int) -> tuple[float, int]:
    """Return the log-probability and the matched order of `ids[at]` after `ids[start:at]`."""
    word, length = np.int64(ids[at]), min(at - start, field(tree, ORDER) - 1)
    total, matched, depth = unigram(tree, word), 1, 0
    level, node = longer_context(tree, 0, 0, 0, ids, start, at)
    while node >= 0:
        depth += 1
        is_listed, listed = successor(level, node, word)
        if is_listed:
            total, matched = listed, depth + 1
        elif ends_query(tree, level, node):
            total, matched = backoff(level, node), 0
        else:
            total += backoff(level, node)
        level, node = longer_context(tree, level, node, depth, ids, start, at)
    return total + (length + 1 - matched) * step_backoff(tree), matched
