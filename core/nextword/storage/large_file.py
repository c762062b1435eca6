"""A single output file of any size, on a disk or in an object store, perhaps compressed."""

import bz2
import gzip
import lzma
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import fs

from nextword.errors import UserError
from nextword.storage.folder import Folder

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
    """The file appears once the block ends well. Until its upload it waits on disk."""
    if file.exists() and not file.info().is_file:
        raise UserError(f"{file} is a folder; give the name of a file.")
    if file.is_local:
        with file.create("") as stream:
            yield stream
        return
    with tempfile.TemporaryDirectory(prefix="nextword-") as scratch:
        with Folder(scratch).create("file") as stream:
            yield stream
        fs.copy_files(f"{scratch}/file", file.path(), destination_filesystem=file.filesystem)
