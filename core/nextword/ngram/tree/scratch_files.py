"""Reads a range of each of many scratch files at once, as the receiver of a shuffle does.

On a disk one kernel reads them all, because each call from Python would queue for the GIL.
"""

import os
from collections.abc import Sequence

import numpy as np
from numba import types
from numpy.typing import NDArray

from nextword.jit import allocating_kernel, helper
from nextword.jit.byte_ops import Bytes, view
from nextword.storage.folder import Folder, damaged

Offsets = NDArray[np.int64]

_open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)


class ScratchFiles:
    """Each file has a header of 64-bit integers, which locate the ranges."""

    def __init__(self, folder: Folder, names: Sequence[str]) -> None:
        self._folder, self._names = folder, names
        self._is_direct = folder.is_local and os.name == "posix"
        if self._is_direct:
            self._paths = view(os.fsencode("".join([f"{folder.uri}/{name}\0" for name in names])))
        else:
            self._files = dict(zip(names, folder.for_each(folder.open, names), strict=True))

    def integers(self, first: int, count: int) -> Offsets:
        """Return each file's `count` integers from number `first` on, as (files, count)."""
        edges = np.empty((len(self._names), 2), np.int64)
        edges[:] = 8 * first, 8 * (first + count)
        return self.read(edges)[0].view(np.int64).reshape(-1, count)

    def read(self, edges: Offsets) -> list[Bytes]:
        """Return, for each i, the bytes from edges[f, i] to edges[f, i + 1] of all files f."""
        if not self._is_direct:
            return self._fetched(edges)
        content, spans, done = _read(self._paths, edges)
        if done < len(edges):
            self._folder.open(self._names[done])  # which raises the system's error, if there is one
            raise damaged(self._folder / self._names[done])
        return [content[start:end] for start, end in spans.tolist()]

    def _fetched(self, edges: Offsets) -> list[Bytes]:
        ranges = dict(zip(self._names, edges, strict=True))

        def fetch(name: str) -> list[Bytes]:
            cuts, file = ranges[name] - ranges[name][0], self._files[name]
            file.seek(ranges[name][0])
            if len(content := view(file.read(cuts[-1]) if cuts[-1] > 0 else b"")) != cuts[-1]:
                raise damaged(self._folder / name)
            return np.split(content, cuts[1:-1])

        parts = [[view(b"")] * (edges.shape[1] - 1), *self._folder.for_each(fetch, self._names)]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


@helper
def _read_range(file: int, target: int, start: int, end: int) -> bool:
    while start < end:
        size = _pread(file, target, min(end - start, 1 << 30), start)
        if size <= 0:
            return False
        target, start = target + size, start + size
    return True


@allocating_kernel
def _read(paths: Bytes, edges: Offsets) -> tuple[Bytes, Offsets, int]:
    """Return the bytes, each column's span in them, and how many files were read well."""
    spans, size = np.empty((edges.shape[1] - 1, 2), np.int64), 0
    for column in range(len(spans)):
        size += -size % 8
        spans[column, 0] = spans[column, 1] = size
        for sender in range(len(edges)):
            if edges[sender, column + 1] < edges[sender, column]:
                return np.empty(0, np.uint8), spans, sender
            size += edges[sender, column + 1] - edges[sender, column]
    content, at = np.empty(size, np.uint8), 0
    for sender in range(len(edges)):
        file, is_read = _open(np.int64(paths.ctypes.data) + at, os.O_RDONLY), True
        for column in range(len(spans)):
            start, end = edges[sender, column], edges[sender, column + 1]
            target = np.int64(content.ctypes.data) + spans[column, 1]
            is_read &= _read_range(file, target, start, end)
            spans[column, 1] += end - start
        _close(file)
        if not is_read:
            return content, spans, sender
        while paths[at]:
            at += 1
        at += 1
    return content, spans, len(edges)
