"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray
from pyarrow import fs

PathLike = str | os.PathLike[str]
UNFINISHED_SUFFIX = ".partial"


class FileEntry(TypedDict):
    """What a manifest records of a file."""

    size: int
    xxh3: str


@cache
def _object_store(scheme_and_bucket: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(scheme_and_bucket)[0]


@dataclass(frozen=True)
class Folder:
    """Named by an absolute path or a URL, so that it can travel to a worker."""

    uri: str

    @classmethod
    def at(cls, location: "PathLike | Folder") -> "Folder":
        if isinstance(location, Folder):
            return location
        text = os.fspath(location).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem(use_mmap=True)
        return _object_store("/".join(self.uri.split("/")[:3]))

    def path(self, name: str = "") -> str:
        """The path by which `filesystem` knows a file."""
        return "/".join(filter(None, [self.uri.split("://")[-1], name]))

    def info(self, name: str = "") -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path(name))

    def exists(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def names(self) -> list[str]:
        """The files and folders directly inside; none if the folder is missing."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(), allow_not_found=True))
        return sorted(info.base_name for info in found)

    def delete(self, name: str = "") -> None:
        """Remove a file, or a folder and all in it, if it is there."""
        with suppress(FileNotFoundError):
            if self.info(name).is_file:
                self.filesystem.delete_file(self.path(name))
            else:
                self.filesystem.delete_dir(self.path(name))

    @contextmanager
    def create(self, name: str, *, durable: bool = False) -> Iterator[pa.NativeFile]:
        """A stream whose bytes appear under `name` once the block ends well.

        `durable` also waits for the disk, for files that must outlive a power cut.
        """
        if not self.is_local:  # an upload is atomic, but closing would commit a failed one
            sink = pa.BufferOutputStream()
            yield sink
            with self.filesystem.open_output_stream(self.path(name), compression=None) as upload:
                upload.write(sink.getvalue())
            return
        target = Path(self.path(name))
        partial = target.with_name(f".{uuid.uuid4().hex}{UNFINISHED_SUFFIX}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with pa.OSFile(str(partial), "wb") as stream:
                yield stream
                if durable:
                    os.fsync(stream.fileno())
            partial.replace(target)
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(partial)):
                raise
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        finally:
            with suppress(OSError):
                partial.unlink()

    def entry(self, name: str) -> FileEntry:
        """The size and checksum of a file as it is now."""
        content = self.read_buffer(name)
        return {"size": content.size, "xxh3": xxhash.xxh3_128_hexdigest(memoryview(content))}

    def read_buffer(self, name: str) -> pa.Buffer:
        """A file's bytes: memory-mapped from a disk, fetched from an object store."""
        with self.filesystem.open_input_file(self.path(name)) as source:
            return source.read_buffer()

    def read_bytes(self, name: str) -> bytes:
        return self.read_buffer(name).to_pybytes()

    def write_bytes(self, name: str, content: bytes, *, durable: bool = False) -> FileEntry:
        with self.create(name, durable=durable) as stream:
            stream.write(content)
        return self.entry(name)

    def open_batches(self, name: str) -> pa.ipc.RecordBatchFileReader:
        """An Arrow file of which `get_batch(i)` reads only that batch."""
        return pa.ipc.open_file(self.filesystem.open_input_file(self.path(name)))

    def read_table(self, name: str) -> pa.Table:
        return self.open_batches(name).read_all()

    def write_table(self, name: str, table: pa.Table) -> FileEntry:
        """Write uncompressed Arrow IPC, a record batch for each of the table's chunks."""
        with self.create(name) as stream, pa.ipc.new_file(stream, table.schema) as writer:
            writer.write_table(table)
        return self.entry(name)

    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Read-only views of what `write_arrays` wrote."""
        row = self.open_batches(name).get_batch(0)
        row.validate()  # that the buffers are as long as the header says; it reads no values
        return {key: to_numpy(row[key].values) for key in row.schema.names}

    def write_arrays(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> FileEntry:
        """Write flat numeric arrays of any lengths, as one row of list columns."""
        return self.write_table(name, pa.table({key: _list(a) for key, a in arrays.items()}))


# Going by buffers keeps pyarrow from importing pandas, which takes a third of a second.
def to_arrow(values: NDArray[Any]) -> pa.Array:
    """A flat numeric array as Arrow's, without a copy."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _list(values: NDArray[Any]) -> pa.Array:
    bounds = to_arrow(np.array([0, len(values)], dtype=np.int64))
    return pa.LargeListArray.from_arrays(bounds, to_arrow(values))


def to_numpy(values: pa.Array) -> NDArray[Any]:
    """A flat numeric Arrow array as a read-only NumPy view."""
    dtype = np.dtype(str(values.type).replace("halffloat", "f2").replace("float", "f4"))
    start = values.offset * dtype.itemsize
    view = np.frombuffer(values.buffers()[1] or b"", dtype, len(values), start)
    view.flags.writeable = False
    return view
