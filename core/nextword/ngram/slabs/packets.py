"""Scratch files through which each task of a phase sends arrays to each task of the next.

A file has a packet for each receiver, and a packet has a stretch of each of the sender's columns.
The file starts with the byte offset of every stretch, packet by packet, and then that of its end.
"""

import mmap
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import Bytes
from nextword.ngram.tree.scratch_files import ScratchFiles
from nextword.storage.folder import Folder, damaged

Counts = NDArray[np.int64]

_memcpy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


class Column(NamedTuple):
    values: NDArray[Any]  # contiguous, in order of receiver, or of sender once it has been read
    counts: Counts  # how many values there are for each receiver, or from each sender


def write_packets(folder: Folder, name: str, columns: Sequence[Column]) -> None:
    sizes = np.array([column.counts * column.values.itemsize for column in columns])
    offsets = np.full(sizes.size + 1, 8 * (sizes.size + 1), np.int64)
    offsets[1:] += sizes.T.cumsum()
    packets = np.empty(offsets[-1] - offsets[0], np.uint8)
    _interleave(np.array([column.values.ctypes.data for column in columns]), sizes, packets)
    _write(folder, name, [offsets, packets])


def read_packets(
    folder: Folder, names: Sequence[str], receiver: int, width: int, first: int, *dtypes: DTypeLike
) -> list[Column]:
    """Join one receiver's packets from files of `width` columns. Read the columns from `first`."""
    files = ScratchFiles(folder, names)
    offsets = files.integers(receiver * width + first, len(dtypes) + 1)
    found = zip(
        map(np.ndarray.view, files.read(offsets), dtypes), offsets.T, offsets.T[1:], strict=False
    )
    return [Column(values, (ends - starts) // values.itemsize) for values, starts, ends in found]


def write_arrays(folder: Folder, name: str, arrays: Sequence[NDArray[Any]]) -> None:
    """Store arrays for one later task, as a file with a single packet."""
    offsets = accumulate([array.nbytes for array in arrays], initial=8 * (len(arrays) + 1))
    _write(folder, name, [np.array(list(offsets), np.int64), *arrays])


def read_arrays(folder: Folder, name: str, first: int, *dtypes: DTypeLike) -> list[Any]:
    file = ScratchFiles(folder, [name])
    return list(map(np.ndarray.view, file.read(file.integers(first, len(dtypes) + 1)), dtypes))


def map_arrays(folder: Folder, name: str, first: int, *dtypes: DTypeLike) -> list[Any]:
    """As `read_arrays`, but on a disk it maps the file, which spares a copy of large arrays."""
    if not folder.is_local:
        return read_arrays(folder, name, first, *dtypes)
    with open(folder.path(name), "rb", buffering=0) as file:
        content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
    offsets = content[8 * first : 8 * (first + len(dtypes) + 1)].view(np.int64).tolist()
    if len(offsets) <= len(dtypes) or offsets[-1] > len(content):
        raise damaged(folder / name)
    spans = zip(pairwise(offsets), dtypes, strict=True)
    return [content[start:end].view(kind) for (start, end), kind in spans]


def _write(folder: Folder, name: str, arrays: Sequence[NDArray[Any]]) -> None:
    with folder.create(name) as stream:
        for array in filter(len, arrays):
            stream.write(array)


@kernel
def _interleave(sources: Counts, sizes: Counts, packets: Bytes) -> None:
    target = np.int64(packets.ctypes.data)
    for receiver in range(sizes.shape[1]):
        for column in range(len(sources)):
            _memcpy(target, sources[column], sizes[column, receiver])
            target += sizes[column, receiver]
            sources[column] += sizes[column, receiver]
