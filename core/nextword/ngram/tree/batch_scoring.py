"""Scores n-grams in bulk, with their cache misses overlapped.

A query alone waits on a dozen misses in a row. So a thousand queries, each in a slot, take every
step together: each prefetches its next row, and reads it after the others have prefetched theirs.
"""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper, kernel
from nextword.jit.intrinsics import choose, field, prefetch, word_at
from nextword.ngram.tree import lookup
from nextword.ngram.tree.layout import NO_WORD, Index, Values
from nextword.ngram.tree.lookup import NODE_BYTES, NODES, ORDER, ROW_BYTES
from nextword.ngram.tree.sharding import Records, Rows

SLOTS = 1000
_FEW_SLOTS = 48  # so few cannot hide a miss, so they also prefetch rows that they may not need

# Rows of the scratch table, which has a column per slot. _SEARCHING and _LIVE are lists of slots.
# From _PATH on there are three rows for each depth: the word, the level and the node.
_ADDRESS, _SIZE, _KEY, _SEARCHING, _LIVE, _DEPTH, _TOTAL, _PATH = range(8)

Scratch = NDArray[np.int64]
Orders = NDArray[np.uint8]


@allocating_kernel
def _scratch(tree: int, queries: int) -> Scratch:
    return np.empty((_PATH + 3 * field(tree, ORDER), min(queries, SLOTS) + 1), np.int64)


@helper
def _fetch(address: int, size: int, stride: int, looks_ahead: bool) -> None:
    """Prefetch a search's next row and, if `looks_ahead`, all that its two later steps may read."""
    prefetch(address + (size >> 1) * stride)
    if looks_ahead:
        for eighths in (1, 2, 3, 5, 6, 7):
            prefetch(address + (size * eighths >> 3) * stride)


@helper
def _begin_search(
    slots: Scratch, slot: int, address: int, size: int, key: int, stride: int
) -> None:
    size = lookup.worth_searching(size, key)  # none, for NO_WORD
    slots[_ADDRESS, slot], slots[_SIZE, slot], slots[_KEY, slot] = address, size, key
    _fetch(address, size, stride, slots.shape[1] <= _FEW_SLOTS)


@helper
def _search(slots: Scratch, live: int, stride: int) -> None:
    """Run the live slots' binary searches until each has one candidate row, or none."""
    searching = 0
    for at in range(live):
        slot = uint64(slots[_LIVE, at])
        slots[_SEARCHING, uint64(searching)] = slot
        searching += slots[_SIZE, slot] > 1
    while searching:
        unfinished = 0
        for at in range(searching):
            slot = uint64(slots[_SEARCHING, at])
            address, size = lookup.halve(
                slots[_ADDRESS, slot], slots[_SIZE, slot], stride, slots[_KEY, slot]
            )
            _fetch(address, size, stride, slots.shape[1] <= _FEW_SLOTS)
            slots[_ADDRESS, slot], slots[_SIZE, slot] = address, size
            slots[_SEARCHING, uint64(unfinished)] = slot
            unfinished += size > 1
        searching = unfinished


@helper
def _is_found(tree: int, slots: Scratch, slot: np.uint64) -> bool:
    has_row = slots[_SIZE, slot] > 0  # if not, read the header, which is cheaper than a branch
    return has_row & (word_at(choose(has_row, slots[_ADDRESS, slot], tree)) == slots[_KEY, slot])


@helper
def _descend(tree: int, slots: Scratch, count: int) -> None:
    """Follow each slot's history as far as the tree has it, recording the path and its depth."""
    order, live = field(tree, ORDER), 0
    for slot in range(count):
        level, node = lookup.newest(tree, slots[_PATH + 3, slot]) if order > 1 else (0, -1)
        slots[_DEPTH, slot] = node >= 0
        if node >= 0:
            prefetch(lookup.node_address(level, node))
            prefetch(lookup.node_address(level, node + 1) + NODE_BYTES - 1)
            slots[_PATH + 4, slot], slots[_PATH + 5, slot], slots[_LIVE, live] = level, node, slot
            live += 1
    for depth in range(2, order):
        row = _PATH + 3 * depth
        levels, nodes, words = slots[row - 2], slots[row - 1], slots[row]
        deeper_levels, deeper_nodes = slots[row + 1], slots[row + 2]
        for at in range(live):
            slot = uint64(slots[_LIVE, at])
            deeper_levels[slot], address, size = lookup.children(
                levels[slot], nodes[slot], words[slot]
            )
            _begin_search(slots, slot, address, size, words[slot], NODE_BYTES)
            if slots.shape[1] <= _FEW_SLOTS:
                rows, listed = lookup.successors(levels[slot], nodes[slot])
                _fetch(rows, lookup.worth_searching(listed, slots[_PATH, slot]), ROW_BYTES, True)
        _search(slots, live, NODE_BYTES)
        found = uint64(0)
        for at in range(live):
            slot = uint64(slots[_LIVE, at])
            address, is_found = slots[_ADDRESS, slot], _is_found(tree, slots, slot)
            prefetch(address + 2 * NODE_BYTES - 1)
            deeper_nodes[slot] = (address - field(deeper_levels[slot], NODES)) // NODE_BYTES
            slots[_DEPTH, slot] += is_found
            slots[_LIVE, found] = slot
            found += uint64(is_found)
        live = int64(found)


@helper
def _ascend(tree: int, slots: Scratch, count: int, logprobs: Values, orders: Orders) -> None:
    """Back off from each slot's deepest node until one lists its word.

    Whether a node does is unpredictable, so the value to add is selected without a branch.
    """
    totals, each_step, live = slots[_TOTAL].view(np.float64), lookup.step_backoff(tree), uint64(0)
    for first in range(count):
        prefetch(field(tree, lookup.UNIGRAMS) + 4 * slots[_PATH, first])
        slots[_LIVE, live], totals[first], orders[first] = first, 0.0, 1
        live += uint64(slots[_DEPTH, first] > 0)
        if each_step:
            for depth in range(slots[_DEPTH, first] + 1, field(tree, ORDER)):
                totals[first] += each_step * (slots[_PATH + 3 * depth, first] != NO_WORD)
    while live:
        searching, live = int64(live), uint64(0)
        for at in range(searching):
            slot = uint64(slots[_LIVE, at])
            level, node = _deepest(slots, slot)
            address, size = lookup.successors(level, node)
            _begin_search(slots, slot, address, size, slots[_PATH, slot], ROW_BYTES)
        _search(slots, searching, ROW_BYTES)
        for at in range(searching):
            slot = uint64(slots[_LIVE, at])
            (level, node), depth = _deepest(slots, slot), slots[_DEPTH, slot]
            is_found = _is_found(tree, slots, slot)
            source = choose(is_found, slots[_ADDRESS, slot], lookup.node_address(level, node))
            value = lookup.row_logprob(source)  # a node has its back-off in the same place
            totals[slot] += value + each_step * (1 - is_found)
            is_floor = lookup.ends_query(tree, level, node)
            orders[slot] = choose(is_found, depth + 1, 1 - is_floor)
            slots[_DEPTH, slot], slots[_LIVE, live] = depth - 1, slot
            live += uint64((not is_found) & (not is_floor) & (depth > 1))
    for last in range(count):
        is_unigram = orders[last] == 1
        unigram = lookup.unigram(tree, choose(is_unigram, slots[_PATH, last], 0))
        logprobs[last] = totals[last] + (unigram if is_unigram else 0.0)


@helper
def _deepest(slots: Scratch, slot: np.uint64) -> tuple[int, int]:
    row = _PATH + 3 * slots[_DEPTH, slot]
    return slots[uint64(row + 1), slot], slots[uint64(row + 2), slot]


@kernel
def _score_slots(tree: int, slots: Scratch, count: int, logprobs: Values, orders: Orders) -> None:
    _descend(tree, slots, count)
    _ascend(tree, slots, count, logprobs, orders)


@allocating_kernel
def score_spans(
    tree: int,
    ids: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    history: NDArray[np.uint32],
    bos: int,
    eos: int,
) -> tuple[Values, Orders]:
    """Return scores and matched orders. Each span follows `history`; `bos` follows each `eos`."""
    logprobs, orders = np.empty(len(ids), np.float32), np.empty(len(ids), np.uint8)
    order, slots, span = field(tree, ORDER), _scratch(tree, len(ids)), 0
    carried = np.full(order, NO_WORD)  # by depth, the record of the token before this batch
    for start in range(0, len(ids), SLOTS):
        count, first_span = min(SLOTS, len(ids) - start), span
        while span < len(offsets) and offsets[span] < start + count:
            span += 1
        words = slots[_PATH]
        for slot in range(count):
            words[slot] = ids[start + slot]
        for depth in range(1, order):  # a depth's words are the last depth's, shifted by one slot
            newer, older = slots[_PATH + 3 * depth - 3], slots[_PATH + 3 * depth]
            fresh = bos if depth == 1 else NO_WORD
            older[0] = fresh if carried[0] == eos else carried[depth - 1]
            shifted = older[1:]
            for slot in range(count - 1):
                shifted[slot] = fresh if words[slot] == eos else newer[slot]
            given = int64(history[-depth]) if depth <= len(history) else NO_WORD
            if start == 0:
                older[0] = given
            for offset in offsets[first_span:span]:
                older[max(offset - start, 0)] = given
        for depth in range(order):
            carried[depth] = slots[_PATH + 3 * depth, count - 1]
        _score_slots(tree, slots, count, logprobs[start:], orders[start:])
    return logprobs, orders


@helper
def _load(tree: int, slots: Scratch, words: Records, first: int, start: int, count: int) -> None:
    """Copy `count` columns of `words` into the slots. Row 0 of `words` goes to depth `first`."""
    for depth in range(first, field(tree, ORDER)):
        for slot in range(count):
            is_given = depth - first < len(words)
            slots[_PATH + 3 * depth, slot] = words[depth - first, start + slot] if is_given else -1


@allocating_kernel
def score_records(tree: int, records: Records) -> tuple[Values, Orders]:
    """Return the scores and matched orders of records of any order."""
    size = records.shape[1]
    logprobs, orders = np.empty(size, np.float32), np.empty(size, np.uint8)
    slots = _scratch(tree, size)
    for start in range(0, size, SLOTS):
        count = min(SLOTS, size - start)
        _load(tree, slots, records, 0, start, count)
        _score_slots(tree, slots, count, logprobs[start:], orders[start:])
    return logprobs, orders


@allocating_kernel
def find_nodes(tree: int, contexts: Records) -> tuple[Values, Index, Index, Rows, Index]:
    """Return the fields of `mapped.Nodes` for (depth, n) contexts, newest word first."""
    depth, size = contexts.shape
    backoffs, addresses = np.zeros(size, np.float32), np.zeros(size, np.int64)
    shards, firsts, sizes = np.zeros((3, size), np.uint32)
    slots, shard_bytes = _scratch(tree, size), field(tree, ORDER) * lookup.LEVEL_BYTES
    for start in range(0, size, SLOTS):
        count = min(SLOTS, size - start)
        _load(tree, slots, contexts, 1, start, count)
        _descend(tree, slots, count)
        for slot in range(count):
            if slots[_DEPTH, slot] == depth:
                (level, node), at = _deepest(slots, uint64(slot)), start + slot
                backoffs[at] = lookup.backoff(level, node)
                addresses[at], sizes[at] = lookup.successors(level, node)
                shards[at] = (level - field(tree, lookup.LEVELS)) // shard_bytes
                firsts[at] = (addresses[at] - field(level, lookup.ROWS)) // ROW_BYTES
    return backoffs, shards, firsts, addresses, sizes
