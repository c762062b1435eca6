"""A stored map from the hashes of n-grams to values of a few bits, which keeps no keys.

A key's value is the xor of three slots and of a fingerprint of the key (Graf and Lemire's xor
filter). It takes 1.23 slots for each key. A key that was not stored gets a random value. The top
bits of a hash choose one of many tables, each small enough to be built within a core's cache.
"""

from itertools import count

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import mix
from nextword.jit.intrinsics import field, store8

Entries = Hashes  # each has 48 bits of a hash above a 16-bit value

VALUE_BITS = np.uint64(0xFFFF)
HASH_BITS = ~VALUE_BITS
SEED = np.uint64(0x243F6A8885A308D3)  # an n-gram's hash mixes its words' keys into this
PADDING = 8  # bytes after a table, so that its last slot can be loaded as 64 bits
# A header's fields. Each table then has three: its address, a third of its slots, and its seed.
BITS, TABLE_COUNT, KEYS, WORDS, LONE_WORDS, TABLES = range(6)


@helper
def _slots(key: np.uint64, third: int, seed: int) -> tuple[int, int, int, int]:
    """Return a key's slot in each third of its table, and its fingerprint."""
    one = mix(uint64(seed), key >> uint64(16))
    other, low, size = mix(one, key), uint64(0xFFFFFFFF), uint64(third)
    return (
        int64((one >> uint64(32)) * size >> uint64(32)),
        int64((other >> uint64(32)) * size >> uint64(32)) + third,
        int64((other & low) * size >> uint64(32)) + 2 * third,
        int64(one & low),
    )


@helper
def _slot_at(address: int, slot: int, bits: int) -> int:
    return field(address + (slot * bits >> 3), 0) >> (slot * bits & 7)


@helper
def value_of(header: int, hashed: np.uint64) -> int:
    """Return the value of a hash in the tables whose header is at the address `header`."""
    row = TABLES + 3 * int64(
        (hashed >> uint64(32)) * uint64(field(header, TABLE_COUNT)) >> uint64(32)
    )
    address, bits = field(header, row), field(header, BITS)
    a, b, c, value = _slots(hashed & HASH_BITS, field(header, row + 1), field(header, row + 2))
    value ^= _slot_at(address, a, bits) ^ _slot_at(address, b, bits) ^ _slot_at(address, c, bits)
    return value & (1 << bits) - 1


def table_bytes(third: NDArray[np.int64] | int, bits: int) -> NDArray[np.int64] | int:
    return (3 * third * bits + 7 >> 3) + PADDING


def build_table(entries: Entries, bits: int) -> tuple[NDArray[np.uint8], int, int]:
    """Return the packed slots, a third of their number, and the seed.

    `entries` must be sorted. A hash that is repeated keeps its lowest value.
    """
    hashes = entries & HASH_BITS
    entries = entries[np.diff(hashes, prepend=~hashes[:1]) != 0]
    for seed in count():
        third = int(len(entries) * (0.41 + 0.002 * seed)) + 12
        packed = np.zeros(table_bytes(third, bits), np.uint8)
        sums, degrees = np.zeros(3 * third, np.uint64), np.zeros(3 * third, np.uint32)
        if _solve(entries, seed, bits, sums, degrees, np.empty(3 * third + 1, np.uint32), packed):
            break
    return packed, third, seed


@kernel
def _solve(
    entries: Entries,
    seed: int,
    bits: int,
    sums: Entries,
    degrees: NDArray[np.uint32],
    queue: NDArray[np.uint32],
    packed: NDArray[np.uint8],
) -> bool:
    """Fill `packed`, or return False if this seed has no solution.

    Keys that are alone in a slot are removed one by one. In the reverse order, each then sets that
    slot. `sums` holds the xor of a slot's keys, which is the key itself once it is alone.
    """
    third, queued, removed, taken = len(sums) // 3, 0, 0, 0
    for entry in entries:
        for slot in _slots(entry & HASH_BITS, third, seed)[:3]:
            sums[uint64(slot)] ^= entry
            degrees[uint64(slot)] += 1
    for slot in range(len(sums)):
        queue[uint64(queued)] = slot
        queued += degrees[slot] == 1
    while taken < queued:
        own, taken = queue[uint64(taken)], taken + 1
        if degrees[own]:
            entry = sums[own]
            for slot in _slots(entry & HASH_BITS, third, seed)[:3]:
                sums[uint64(slot)] ^= entry
                degrees[uint64(slot)] -= 1
                queue[uint64(queued)] = slot
                queued += degrees[uint64(slot)] == 1
            sums[own], queue[uint64(removed)], removed = entry, own, removed + 1
    if removed < len(entries):
        return False
    values = degrees  # which are all 0 now
    for at in range(removed - 1, -1, -1):
        entry = sums[queue[at]]
        a, b, c, value = _slots(entry & HASH_BITS, third, seed)
        value ^= values[uint64(a)] ^ values[uint64(b)] ^ values[uint64(c)]
        values[queue[at]] = (value ^ int64(entry & VALUE_BITS)) & (1 << bits) - 1
    pending, filled, place = uint64(0), 0, 0
    for value in values:
        pending |= uint64(value) << uint64(filled)
        store8(packed, place, pending)
        whole, filled = filled + bits >> 3, filled + bits & 7
        pending, place = pending >> uint64(8 * whole), place + whole
    return True
