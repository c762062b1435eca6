"""A single output file of any size, on a disk or in an object store, perhaps compressed."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from nextword.errors import UserError
from nextword.storage.folder import UNFINISHED_SUFFIX, Folder

Compress = Callable[[Any], Any]  # from a buffer to a buffer

_COMPRESSORS: dict[str, Compress] = {
    "gz": partial(gzip.compress, compresslevel=4, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=2),
    "zst": partial(pa.compress, codec="zstd"),
}


def compressor(file: Folder) -> Compress:
    """By the file's ending. Blocks that are compressed apart may be written end to end."""
    return _COMPRESSORS.get(file.uri.rpartition(".")[2].lower(), lambda block: block)


@contextmanager
def create_file(file: Folder) -> Iterator[pa.NativeFile]:
    """The file appears once the block ends well. What a killed job left of it is cleared first."""
    if file.exists() and not file.info().is_file:
        raise UserError(f"{file} is a folder; give the name of a file.")
    if not file.is_local:
        with file.create("") as stream:
            yield stream
        return
    parent, _, name = file.uri.rpartition("/")
    staging = Folder(f"{parent}/.{name}{UNFINISHED_SUFFIX}")
    try:
        lock = FileLock(staging.path(".lock"), blocking=False).acquire()
    except Timeout:
        raise UserError(
            f"Another job is writing {file}; wait for it, or choose another name."
        ) from None
    with lock:
        try:
            for leftover in set(staging.names()) - {".lock"}:
                staging.delete(leftover)
            with staging.create(name) as stream:
                yield stream
            os.replace(staging.path(name), file.path())
        finally:
            staging.delete()
