"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

import pyarrow as pa
import xxhash
from numpy.typing import NDArray
from pyarrow import fs

from nextword.arrays.arrow import to_list_row, to_numpy
from nextword.errors import SetupError, UserError
from nextword.settings import PathLike as PathLike
from nextword.storage import object_stores
from nextword.storage.staging import UNFINISHED, begin_flush, staged

_DISK = fs.LocalFileSystem(use_mmap=True)
_PARALLEL_REQUESTS = 16
_UNREADABLE = (pa.ArrowException, OSError, LookupError, ValueError, TypeError, AttributeError)

T = TypeVar("T")


class FileEntry(TypedDict):
    """What a manifest records of a file."""

    size: int
    xxh3: str


def altered(file: object) -> UserError:
    return damaged(file, "has changed since it was written")


def damaged(file: object, fault: str = "is damaged") -> UserError:
    return UserError(f"{file} {fault}; restore it from a copy, or build it again.")


def entry_of(content: Any) -> FileEntry:
    return {"size": len(content), "xxh3": xxhash.xxh3_128_hexdigest(memoryview(content))}


class _NewFile(pa.OSFile):
    path: Path  # the hidden name under which it is being written


@dataclass(frozen=True)
class Folder:
    """Named by an absolute path or a URL, so that it can travel to a worker."""

    uri: str
    # When written files must reach the disk: at once, by their output's commit, or never (scratch).
    flush: Literal["now", "at commit", "never"] = field(default="now", compare=False)

    @classmethod
    def at(cls, location: "PathLike | Folder") -> "Folder":
        if isinstance(location, Folder):
            return location
        text = os.fspath(location).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{name}", self.flush)

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return _DISK
        scheme, _, bucket = self.uri.split("/")[:3]
        return object_stores.connect(scheme.rstrip(":"), bucket)

    def path(self, name: str = "") -> str:
        """The path by which `filesystem` knows a file."""
        return "/".join(filter(None, [self.uri.split("://")[-1], name]))

    def _requesting(self, name: str = "") -> AbstractContextManager[None]:
        return (
            nullcontext()
            if self.is_local
            else object_stores.requesting(f"{self.uri}/{name}".rstrip("/"))
        )

    def info(self, name: str = "") -> fs.FileInfo:
        with self._requesting(name):
            return self.filesystem.get_file_info(self.path(name))

    def exists(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def listing(self, *, recursive: bool) -> list[fs.FileInfo]:
        """What is inside; nothing if the folder is missing."""
        with self._requesting():
            return self.filesystem.get_file_info(fs.FileSelector(self.path(), True, recursive))

    def names(self) -> list[str]:
        """The files and folders directly inside."""
        # Arrow's plain listing of Google's store omits the subfolders that have no marker object.
        found, start = self.listing(recursive=self.uri.startswith("gs:")), len(self.path()) + 1
        return sorted({info.path[start:].partition("/")[0] for info in found} - {""})

    def delete(self, name: str = "") -> None:
        """Remove a file, or a folder and all in it, if it is there."""
        try:
            with suppress(FileNotFoundError), self._requesting(name):
                if (info := self.info(name)).is_file:
                    self.filesystem.delete_file(info.path)
                elif info.type != fs.FileType.NotFound:
                    self.filesystem.delete_dir(info.path)
        except OSError:
            if self.exists(name):  # Google's store also fails on a folder with no marker object
                raise

    def require_space(self, size: float, *begun: "Folder") -> None:
        """Refuse to start on `size` bytes that cannot fit, less what the `begun` folders hold."""
        if not self.is_local:
            return
        place = Path(self.uri)
        free = shutil.disk_usage(next(p for p in [place, *place.parents] if p.exists())).free
        if size > free:
            size -= sum(info.size or 0 for f in begun for info in f.listing(recursive=True))
        if size > free:
            raise SetupError(
                f"{self} needs at least {size / 1e6:,.1f} MB more, and its disk has "
                f"{free / 1e6:,.1f} MB free; make room, or choose another place."
            )

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """A stream whose bytes appear under `name` once the block ends well. See `staged`."""
        if not self.is_local:  # written to a disk first, so that a failure uploads nothing
            with tempfile.TemporaryDirectory() as spool:
                with Folder(spool, "never").create("file") as stream:
                    yield stream
                self.write_bytes(name, Folder(spool).read_buffer("file"))
            return
        target, is_durable = Path(self.path(name)), self.flush == "now"
        try:
            with (
                staged(target, is_durable=is_durable, is_scratch=not is_durable) as path,
                _NewFile(str(path), "wb") as stream,
            ):
                stream.path = path
                yield stream
                if self.flush == "at commit":
                    begin_flush(path)
        except OSError as error:  # name the file that the user knows, and not the hidden one
            if not error.errno or (error.filename and not Path(error.filename).match(UNFINISHED)):
                raise
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error

    def require_file_size(self, size: float) -> None:
        """Refuse a single file of about `size` bytes where an object store could not take it."""
        limit = object_stores.LARGEST_OBJECT_BYTES.get(self.uri.partition("://")[0], math.inf)
        if size > limit:
            raise UserError(
                f"{self} would hold about {size / 1e9:,.0f} GB, and one upload holds at most "
                f"{limit / 1e9:,.0f} GB; compress it, or write it to a disk and copy it from there."
            )

    def open(self, name: str = "") -> pa.NativeFile:
        """A file for reading at any position: memory-mapped, or fetched in ranges."""
        if self.is_local:
            return self.filesystem.open_input_file(self.path(name))
        return pa.PythonFile(self.open_remote(name), "r")

    def open_remote(self, name: str = "") -> object_stores.RemoteFile:
        return object_stores.RemoteFile(
            self.filesystem, self.path(name), f"{self.uri}/{name}".rstrip("/")
        )

    def for_each(self, request: Callable[[str], T], names: Iterable[str]) -> list[T]:
        """Call `request` on each name; in parallel in an object store, to overlap the waits."""
        if self.is_local:
            return list(map(request, names))
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            return list(pool.map(request, names))

    def entry(self, name: str) -> FileEntry:
        """The size and checksum of a file as it is now."""
        return entry_of(self.read_buffer(name))

    def read_buffer(self, name: str) -> pa.Buffer:
        """A file's bytes: memory-mapped from a disk, fetched from an object store."""
        if not self.is_local:
            return pa.py_buffer(self.open_remote(name).read())
        with self.open(name) as source:
            return source.read_buffer()

    def read_bytes(self, name: str) -> bytes:
        return self.read_buffer(name).to_pybytes()

    def write_bytes(self, name: str, content: Any) -> FileEntry:
        if self.is_local:
            with self.create(name) as stream:
                stream.write(content)
        else:
            self.require_file_size(len(content))
            with self._requesting(name):
                object_stores.upload(self.filesystem, self.path(name), content)
        return entry_of(content)

    def open_batches(self, name: str) -> pa.ipc.RecordBatchFileReader:
        """An Arrow file of which `get_batch(i)` reads only that batch."""
        return pa.ipc.open_file(self.open(name))

    def write_table(self, name: str, table: pa.Table) -> FileEntry:
        """Write uncompressed Arrow IPC, a record batch for each of the table's chunks."""
        if not self.is_local:
            with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            return self.write_bytes(name, sink.getvalue())
        with self.create(name) as stream, pa.ipc.new_file(stream, table.schema) as writer:
            writer.write_table(table)
        return self.entry(name)

    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Read-only views of what `write_arrays` wrote."""
        with self.reading(name):
            row = self.open_batches(name).get_batch(0)
            row.validate()  # that the buffers are as long as the header says; it reads no values
            return {key: to_numpy(row[key].values) for key in row.schema.names}

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Report content that Arrow cannot parse as damage. A disk's or a store's error passes."""
        try:
            yield
        except _UNREADABLE as error:
            if getattr(error, "errno", None) or isinstance(error, UserError):
                raise
            raise damaged(self / name) from None

    def write_arrays(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> FileEntry:
        """Write flat numeric arrays of any lengths, as one row of list columns."""
        return self.write_table(name, pa.table({key: to_list_row(a) for key, a in arrays.items()}))


def read_file(location: str, what: str) -> bytes:
    """A small file that an option names, from a disk or an object store."""
    file = Folder.at(location)
    if not file.info().is_file:
        raise UserError(f"The {what} {location} is not a file; check the path.")
    return file.read_bytes("")
