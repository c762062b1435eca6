"""The shuffle: chooses the shards' bounds, and sends each n-gram to the shard of its context.

N-grams travel as records: an int32 array (order, n-grams) whose row 0 is the predicted word and
whose row d is the word d places before it, or NO_WORD past the n-gram's start.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import DTypeLike, NDArray

from nextword.arrays.escapes import narrow, widen
from nextword.jit import kernel
from nextword.ngram.tree.layout import NO_WORD, Bounds, Index
from nextword.ngram.tree.scratch_files import ScratchFiles
from nextword.storage.folder import Folder, damaged

Records = NDArray[np.int32]
Rows = NDArray[np.int64]
Halves = NDArray[np.uint16]

MAX_SHARDS = 1024
SAMPLES_PER_SHARD = 128
_SLACK = 0.4  # how far a cut may move from its even place, in shards, to split fewer contexts


def plan_bounds(contexts: Records, shards: int) -> Bounds:
    """Return bounds for at most `shards` similar-sized shards, from a (depth, samples) sample.

    Each cut is made as near the root as its neighbourhood allows, so only a heavy context is split.
    Both shards at a cut hold a sampled context under each of the cut's ancestors.
    """
    depth, size = contexts.shape
    bounds = [np.full(max(depth, 1), NO_WORD, np.int32)]
    if depth and size > 1:
        ordered = contexts[:, np.lexsort(contexts[::-1])]
        differs = ordered[:, 1:] != ordered[:, :-1]
        shared = np.where(differs.any(axis=0), differs.argmax(axis=0), depth)  # (size - 1,)
        step, first = size / shards, 0
        for centre in np.arange(1, shards) * step - 1:
            first = max(first, int(centre - _SLACK * step))
            near = np.arange(first, min(int(centre + _SLACK * step) + 1, size - 1))
            near = near[shared[near] < depth]
            if len(near):
                cut = int(near[np.lexsort([abs(near - centre), shared[near]])[0]])
                is_needed = np.arange(depth) <= shared[cut]
                bounds.append(np.where(is_needed, ordered[:, cut + 1], NO_WORD))
                first = cut + 1
    return np.array(bounds, np.int32)


def partition(bounds: Bounds, contexts: Records) -> tuple[Index, Rows]:
    """Return the column indices of `contexts`, stably sorted by shard, and each shard's start."""
    columns, starts = np.empty(contexts.shape[1], np.uint32), np.zeros(len(bounds) + 1, np.int64)
    _sort_by_owner(_owners(bounds, contexts), starts, np.zeros(len(bounds), np.int64), columns)
    return columns, starts


def write_scattered(
    folder: Folder, name: str, bounds: Bounds, records: Records, values: NDArray[Any] | None = None
) -> list[int]:
    """Write a scratch file from which each shard can read its own records; return their numbers.

    A header gives each packet's first record, first byte and bytes per value. A packet has the
    values, the (order, n) words + 1 in 16 bits, and in 32 bits the few words that did not fit.
    """
    columns, starts = partition(bounds, records[1:])
    blocks = np.empty(records.size, np.int32)
    _gather_blocks(records, columns, starts, blocks)
    gathered = np.empty(0, np.uint16) if values is None else values[columns].view(np.uint16)
    header = np.zeros((len(starts), 3), np.int64)
    header[:, 0], header[:, 2] = starts, 0 if values is None else values.itemsize
    # Only the pages that are written take memory, so the room for the worst case is free.
    packets = np.empty(len(gathered) + 3 * records.size + 2, np.uint16)
    _narrow(blocks, gathered, header, packets)
    with folder.create(name) as stream:
        stream.write(header)
        stream.write(packets[: header[-1, 1] // 2])
    return np.diff(starts).tolist()


class Packets(NamedTuple):
    """What some files hold for some consecutive shards."""

    headers: Rows  # (files, shards + 1, 3), with first bytes that count from the start of `content`
    content: Halves

    @classmethod
    def read(cls, folder: Folder, names: Sequence[str], shards: int, wanted: range) -> "Packets":
        """Read the `wanted` shards' packets from files that `write_scattered` wrote."""
        files = ScratchFiles(folder, names)
        headers = files.integers(3 * wanted.start, 3 * len(wanted) + 3).reshape(len(names), -1, 3)
        edges = headers[:, :: len(wanted), 1] + 24 * (shards + 1)
        headers[:, :, 1] += ((edges[:, 1] - edges[:, 0]).cumsum() - headers[:, -1, 1])[:, None]
        return cls(headers, files.read(edges)[0].view(np.uint16))

    def unpack(
        self, index: int, order: int, dtype: DTypeLike
    ) -> tuple[Records, NDArray[Any] | None]:
        """Return the records of the `index`-th shard. If only some have values, the rest get 1."""
        sizes, lengths = np.diff(self.headers[:, index : index + 2, :2], axis=1)[:, 0].T
        widths = self.headers[:, index, 2]
        if not ((sizes >= 0) & (sizes * (widths + 2 * order) <= lengths)).all():
            raise damaged("A scratch file of the shuffle")
        records = np.empty((order, sizes.sum()), np.int32)
        values = np.ones(records.shape[1] if widths.any() else 0, dtype)
        _widen(self.headers, self.content, index, records, values.view(np.uint16))
        return records, values if widths.any() else None


def _owners(bounds: Bounds, contexts: Records) -> NDArray[np.uint16]:
    """Return the shard of each context."""
    owners = np.zeros(contexts.shape[1], np.uint16)
    if len(contexts):
        # Row w + 1 counts the bounds up to the context (w,), and up to the last that starts with w.
        places = bounds[:, 0].astype(np.int64) + 1
        reach = np.empty((places[-1] + 2, 2), np.uint16)
        for side, firsts in enumerate([places + (bounds[:, 1:] != NO_WORD).any(axis=1), places]):
            runs = np.diff(firsts, append=len(reach))
            reach[:, side] = np.repeat(np.arange(1, len(bounds) + 1, dtype=np.uint16), runs)
        _find_owners(np.array(bounds), reach, np.ascontiguousarray(contexts), owners)
    return owners


@kernel
def _find_owners(
    bounds: Bounds, reach: NDArray[np.uint16], contexts: Records, owners: NDArray[np.uint16]
) -> None:
    for column in range(len(owners)):
        word = min(uint64(contexts[0, column] + 1), uint64(len(reach) - 1))
        low, high = int64(reach[word, 0]), int64(reach[word, 1])
        while low < high:  # a binary search of the bounds that start with this word
            middle, ahead = (low + high) >> 1, 0
            for place in range(1, bounds.shape[1]):
                older = contexts[place, column] if place < len(contexts) else NO_WORD
                ahead = bounds[middle, place] - older
                if ahead:
                    break
            low, high = (low, middle) if ahead > 0 else (middle + 1, high)
        owners[column] = low - 1


@kernel
def _sort_by_owner(owners: NDArray[np.uint16], starts: Rows, cursors: Rows, columns: Index) -> None:
    for owner in owners:
        cursors[owner] += 1
    for shard in range(len(cursors)):
        starts[shard + 1] = starts[shard] + cursors[shard]
        cursors[shard] = starts[shard]
    for column in range(len(owners)):
        columns[uint64(cursors[owners[column]])] = column
        cursors[owners[column]] += 1


@kernel
def _gather_blocks(records: Records, columns: Index, starts: Rows, blocks: Records) -> None:
    """Copy each shard's records into a contiguous (order, n) block of `blocks`."""
    for place in range(len(records)):
        words = records[place]
        for shard in range(len(starts) - 1):
            own = columns[starts[shard] : starts[shard + 1]]
            row = blocks[len(records) * starts[shard] + place * len(own) :]
            for at in range(len(own)):
                row[at] = words[own[at]]


@kernel
def _narrow(blocks: Records, values: Halves, header: Rows, packets: Halves) -> None:
    """Write the packets that `write_scattered` describes, and their first bytes in `header`."""
    size = max(header[-1, 0], 1)
    order, width, end = len(blocks) // size, len(values) // size, 0
    for shard in range(len(header) - 1):
        first, last = header[shard, 0], header[shard + 1, 0]
        own, words = values[width * first : width * last], blocks[order * first : order * last]
        packet = packets[end:]
        for at in range(len(own)):
            packet[at] = own[at]
        small, large = packet[len(own) :], packet[len(own) + len(words) :][: 2 * len(words) + 2]
        end += len(own) + len(words) + 2 * narrow(words, 1, small, large.view(np.int32))
        header[shard + 1, 1] = 2 * end


@kernel
def _widen(headers: Rows, content: Halves, index: int, records: Records, values: Halves) -> None:
    """Undo `_narrow` for one shard's packet in each file."""
    done = 0
    for rows in headers:
        size, width = rows[index + 1, 0] - rows[index, 0], rows[index, 2] // 2
        packet, own = content[rows[index, 1] // 2 : rows[index + 1, 1] // 2], values[width * done :]
        for at in range(width * size):
            own[at] = packet[at]
        small = packet[width * size :]
        large = small[len(records) * size :].view(np.int32)
        for place in range(len(records)):
            words = records[place][done : done + size]
            large = large[widen(small[place * size :], large, 1, words) :]
        done += size
