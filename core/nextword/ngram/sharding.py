"""The one shuffle: choose the shards' bounds, and send each n-gram to the shard of its context.

N-grams travel as records: an int32 array (order, n-grams) whose row 0 is the predicted word and
whose row d is the word d places before it, or NO_WORD past the n-gram's start.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import DTypeLike, NDArray

from nextword.ngram.layout import NO_WORD, Bounds
from nextword.storage.folder import Folder

Records = NDArray[np.int32]
Rows = NDArray[np.int64]

MAX_SHARDS = 1024
SAMPLES_PER_SHARD = 128
_SLACK = 0.4  # how far a cut may stray from its even place, in shards, to fall between whole words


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


def partition(bounds: Bounds, contexts: Records) -> tuple[Rows, Rows]:
    """The columns of `contexts` in order of shard, and where each shard starts among them."""
    owners = _owners(np.array(bounds), np.ascontiguousarray(contexts))
    sizes = np.bincount(owners, minlength=len(bounds))
    return np.argsort(owners, kind="stable"), np.concatenate([[0], np.cumsum(sizes)])


def write_scattered(
    folder: Folder, name: str, bounds: Bounds, records: Records, values: NDArray[Any] | None = None
) -> list[int]:
    """Write a scratch file from which each shard can read its own records; return their numbers.

    It holds the shards' starts, then each shard's (order, n) block, then the values in that order.
    """
    owners = _owners(np.array(bounds), records[1:])
    starts, blocks = np.zeros(len(bounds) + 1, np.int64), np.empty(records.size, np.int32)
    _deal(records, owners, starts, blocks)
    with folder.create(name) as stream:
        stream.write(starts)
        stream.write(blocks)
        if values is not None:
            stream.write(values[np.argsort(owners, kind="stable")])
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


@njit(nogil=True, cache=True)
def _owners(bounds: Bounds, contexts: Records) -> NDArray[np.uint16]:
    depth, size = contexts.shape
    owners = np.zeros(size, np.uint16)
    if depth == 0:
        return owners
    # By newest word + 1: the first shard whose bound has that word or a later one.
    reach = np.empty(bounds[-1, 0] + 4, np.uint16)
    shard = 0
    for word in range(len(reach)):
        while shard < len(bounds) and bounds[shard, 0] + 1 < word:
            shard += 1
        reach[word] = shard
    for column in range(size):
        word = min(contexts[0, column] + 1, len(reach) - 2)
        low, high = np.int64(reach[word]), np.int64(reach[word + 1])
        while low < high:  # among the bounds that share the newest word
            middle, ahead = (low + high) >> 1, 0
            for place in range(1, bounds.shape[1]):
                ahead = bounds[middle, place] - (contexts[place, column] if place < depth else -1)
                if ahead:
                    break
            low, high = (low, middle) if ahead > 0 else (middle + 1, high)
        owners[column] = low - 1
    return owners


@njit(nogil=True, cache=True)
def _deal(records: Records, owners: NDArray[np.uint16], starts: Rows, blocks: Records) -> None:
    order, shards = len(records), len(starts) - 1
    for owner in owners:
        starts[owner + 1] += 1
    for shard in range(shards):
        starts[shard + 1] += starts[shard]
    cursors = np.empty(shards, np.uint64)
    for place in range(order):
        for shard in range(shards):
            cursors[shard] = order * starts[shard] + place * (starts[shard + 1] - starts[shard])
        words = records[place]
        for column in range(len(owners)):
            blocks[cursors[owners[column]]] = words[column]
            cursors[owners[column]] += np.uint64(1)
