"""The one shuffle: choose the shards' bounds, and send each n-gram to the shard of its context.

N-grams travel as records: an int32 array (order, n-grams) whose row 0 is the predicted word and
whose row d is the word d places before it, or NO_WORD past the n-gram's start.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nextword.ngram.layout import NO_WORD, Bounds, Index
from nextword.storage.folder import Folder
from nextword.text.octets import kernel

Records = NDArray[np.int32]
Rows = NDArray[np.int64]

MAX_SHARDS = 1024
SAMPLES_PER_SHARD = 128
_SLACK = 0.4  # how far a cut may stray from its even place, in shards, to fall between whole words


def keep_freed_memory() -> None:
    """Make glibc reuse a task's arrays, where it would unmap each and fault the next one in.

    It keeps blocks as large as the largest, up to 32 MiB, that has been freed.
    """
    np.empty(31 << 20, np.uint8)


def plan_bounds(contexts: Records, shards: int) -> Bounds:
    """Bounds for at most `shards` shards of about one size, from a (depth, samples) sample.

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
    """The columns of `contexts`, stably in order of shard, and where each shard starts there."""
    columns, starts = np.empty(contexts.shape[1], np.uint32), np.zeros(len(bounds) + 1, np.int64)
    _sort_by_owner(_owners(bounds, contexts), starts, np.zeros(len(bounds), np.int64), columns)
    return columns, starts


def write_scattered(
    folder: Folder, name: str, bounds: Bounds, records: Records, values: NDArray[Any] | None = None
) -> list[int]:
    """Write a scratch file from which each shard can read its own records; return their numbers.

    It holds the shards' starts, then each shard's (order, n) block, then the values in that order.
    """
    (columns, starts), blocks = partition(bounds, records[1:]), np.empty(records.size, np.int32)
    _gather_blocks(records, columns, starts, blocks)
    with folder.create(name) as stream:
        stream.write(starts)
        stream.write(blocks)
        if values is not None:
            stream.write(values[columns])
    return np.diff(starts).tolist()


def read_scattered(
    folder: Folder,
    names: Sequence[str],
    shards: int,
    shard: int,
    order: int,
    dtype: DTypeLike | None = None,
) -> Iterator[tuple[Records, NDArray[Any] | None]]:
    """One shard's records from each file that has any, with their values if `dtype` is given."""
    filesystem, header, record = folder.filesystem, 8 * (shards + 1), 4 * order
    for name in names:
        with filesystem.open_input_file(folder.path(name)) as source:
            starts = np.frombuffer(source.read_buffer(header), np.int64)
            start, size = int(starts[shard]), int(starts[shard + 1] - starts[shard])
            if not size:
                continue
            source.seek(header + record * start)
            records = np.frombuffer(source.read_buffer(record * size), np.int32)
            values = None
            if dtype is not None:
                width = np.dtype(dtype).itemsize
                source.seek(header + record * int(starts[-1]) + width * start)
                values = np.frombuffer(source.read_buffer(width * size), dtype)
        yield records.reshape(order, size), values


def _owners(bounds: Bounds, contexts: Records) -> NDArray[np.uint16]:
    owners = np.zeros(contexts.shape[1], np.uint16)
    if len(contexts):
        # By newest word + 1: how many bounds are not after it alone, and not after its extensions.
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
        word = min(np.uint64(contexts[0, column] + 1), np.uint64(len(reach) - 1))
        low, high = np.int64(reach[word, 0]), np.int64(reach[word, 1])
        while low < high:  # among the bounds that split the newest word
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
        columns[np.uint64(cursors[owners[column]])] = column
        cursors[owners[column]] += 1


@kernel
def _gather_blocks(records: Records, columns: Index, starts: Rows, blocks: Records) -> None:
    for place in range(len(records)):
        words = records[place]
        for shard in range(len(starts) - 1):
            own = columns[starts[shard] : starts[shard + 1]]
            row = blocks[len(records) * starts[shard] + place * len(own) :]
            for at in range(len(own)):
                row[at] = words[own[at]]
