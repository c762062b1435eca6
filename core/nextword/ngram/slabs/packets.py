"""Scratch files through which each task of a phase sends arrays to each task of the next.

A file has a packet for each receiver, and a packet has a stretch of each of the sender's columns.
The file starts with the byte offset of every stretch, packet by packet, and then that of its end.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import Bytes, view
from nextword.storage.folder import Folder, damaged

Counts = NDArray[np.int64]

_memcpy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
_open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)


class Column(NamedTuple):
    values: NDArray[Any]  # contiguous, in order of receiver, or of sender once it has been read
    counts: Counts  # how many values there are for each receiver, or from each sender


def write_packets(folder: Folder, name: str, columns: Sequence[Column]) -> None:
    sizes = np.array([column.counts * column.values.itemsize for column in columns])
    offsets = np.zeros(sizes.size + 1, np.int64)
    np.cumsum(sizes.T, out=offsets[1:])
    parts = [column.values for column in columns]
    if sizes.shape[1] > 1:
        parts = [np.empty(offsets[-1], np.uint8)]
        _interleave(_addresses([column.values for column in columns]), sizes, parts[0])
    with folder.create(name) as stream:
        for part in (offsets + offsets.nbytes, *parts):
            stream.write(part)


def read_packets(
    folder: Folder, names: Sequence[str], receiver: int, width: int, first: int, *dtypes: DTypeLike
) -> list[Column]:
    """Join one receiver's packets from files of `width` columns. Read the columns from `first`."""
    offsets, start = np.empty((len(names), len(dtypes) + 1), np.int64), receiver * width + first
    if folder.is_local and os.name == "posix":  # each Python call would queue for the GIL
        paths = view(os.fsencode("".join(f"{folder.uri}/{name}\0" for name in names)))
        done = _read_offsets(paths, 8 * start, offsets)
        if done == len(names):
            columns = _room_for(offsets, dtypes)
            done = _read_stretches(paths, offsets, _addresses([each.values for each in columns]))
        if done < len(names):
            folder.open(names[done])  # which raises the system's own error, if there is one
            raise damaged(folder / names[done])
        return columns

    def fetch(name: str) -> tuple[Counts, Bytes]:
        with folder.open(name) as file:
            file.seek(8 * start)
            own = np.frombuffer(file.read(8 * offsets.shape[1]), np.int64)
            file.seek(own[0])
            return own, view(file.read(own[-1] - own[0]))

    packets = folder.for_each(fetch, names)
    offsets[:] = [own for own, _ in packets]
    columns = _room_for(offsets, dtypes)
    for at, column in enumerate(columns):
        stretches = [content[own[at] - own[0] : own[at + 1] - own[0]] for own, content in packets]
        np.concatenate(stretches, out=column.values.view(np.uint8))
    return columns


def write_arrays(folder: Folder, name: str, arrays: Sequence[NDArray[Any]]) -> None:
    """Keep arrays for one later task."""
    write_packets(folder, name, [Column(array, np.array([array.size])) for array in arrays])


def read_arrays(folder: Folder, name: str, first: int, *dtypes: DTypeLike) -> list[Any]:
    return [column.values for column in read_packets(folder, [name], 0, 0, first, *dtypes)]


def _room_for(offsets: Counts, dtypes: Sequence[DTypeLike]) -> list[Column]:
    counts = (offsets[:, 1:] - offsets[:, :-1]).T // [[np.dtype(kind).itemsize] for kind in dtypes]
    sized = zip(counts.sum(axis=1).tolist(), dtypes, np.ascontiguousarray(counts), strict=True)
    return [Column(np.empty(size, kind), own) for size, kind, own in sized]


def _addresses(arrays: Sequence[NDArray[Any]]) -> Counts:
    return np.array([array.ctypes.data for array in arrays], np.int64)


@kernel
def _interleave(sources: Counts, sizes: Counts, packets: Bytes) -> None:
    target = np.int64(packets.ctypes.data)
    for receiver in range(sizes.shape[1]):
        for column in range(len(sources)):
            _memcpy(target, sources[column], sizes[column, receiver])
            target += sizes[column, receiver]
            sources[column] += sizes[column, receiver]


@kernel
def _read_stretch(file: int, target: int, start: int, end: int) -> bool:
    while start < end:
        size = _pread(file, target, min(end - start, 1 << 30), start)
        if size <= 0:
            return False
        target, start = target + size, start + size
    return True


@kernel
def _open_next(paths: Bytes, at: int) -> tuple[int, int]:
    """Open the path that starts at `at`. Return the file, or -1, and the next path's start."""
    file = _open(np.int64(paths.ctypes.data) + at, os.O_RDONLY)
    while paths[at]:
        at += 1
    return file, at + 1


@kernel
def _read_offsets(paths: Bytes, start: int, offsets: Counts) -> int:
    """Fill each file's row of `offsets`. Return how many files were read before one failed."""
    at, end = np.int64(0), start + 8 * offsets.shape[1]
    for sender in range(len(offsets)):
        file, at = _open_next(paths, at)
        is_read = _read_stretch(file, np.int64(offsets[sender].ctypes.data), start, end)
        _close(file)
        if not is_read:
            return sender
    return len(offsets)


@kernel
def _read_stretches(paths: Bytes, offsets: Counts, targets: Counts) -> int:
    """Append each file's stretches at the columns' addresses. Return as `_read_offsets` does."""
    at = np.int64(0)
    for sender in range(len(offsets)):
        (file, at), is_read = _open_next(paths, at), True
        for column in range(len(targets)):
            start, end = offsets[sender, column], offsets[sender, column + 1]
            is_read &= _read_stretch(file, targets[column], start, end)
            targets[column] += end - start
        _close(file)
        if not is_read:
            return sender
    return len(offsets)
