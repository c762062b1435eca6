"""Finds the files that a CORPUS names, and opens them whatever their compression."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

from nextword.errors import UserError
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import MARKER, held_kind, open_stored

STDIN = "-"
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[P-_]\*M\x18)"
)
_BY_PRODUCTS = re.compile(
    r"/(\.|(_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini|__MACOSX|mlruns|mlflow\.db[-\w]*"
    r"|(dataset_dict|dataset_infos?|state)\.json)(/|$))"  # of Hugging Face's `save_to_disk`
)


class CorpusFile(NamedTuple):
    uri: str
    size: int | None  # None for a pipe, which can be read only once


def shown(uri: str) -> str:
    return "standard input" if uri == STDIN else uri


def find_files(source: PathLike, *, outside: Folder | None = None) -> list[CorpusFile]:
    """The files of a path, folder, glob or URL, in the order of their names.

    A folder or glob leaves out hidden files, nextword's own output, and all within `outside`.
    """
    if os.fspath(source) == STDIN:
        return [CorpusFile(STDIN, None)]
    place = Folder.at(_named_in_utf8(os.fspath(source)))
    if place.uri.startswith(("http://", "https://")):
        raise UserError(f"{place} is a web address; download it, or pipe it in and give `-`.")
    if place.exists():
        if place.info().type != fs.FileType.Directory:
            if outside and place.uri.startswith(f"{outside}/"):
                raise UserError(f"{place} is inside --out; give --out another folder.")
            return [CorpusFile(place.uri, place.info().size)]
        kind = held_kind(place)
        files = _walk(place) if kind is None else _filtered(place, kind)
    elif glob.has_magic(place.uri):
        files = _match(place)
    else:
        raise UserError(f"{source} does not exist; check the path.")
    files = [file for file in files if not (outside and file.uri.startswith(f"{outside}/"))]
    if not files:
        raise UserError(f"{source} has no files to read, so the corpus is empty; check the path.")
    return sorted(files)


def _filtered(place: Folder, kind: str) -> list[CorpusFile]:
    """The documents that `nextword filter` kept: the only output of ours that is a corpus."""
    if kind != "filtered":
        raise UserError(f"{place} holds nextword output of the kind {kind!r}; give text files.")
    return _walk(open_stored(place).data / "documents")


def _named_in_utf8(uri: str) -> str:
    if not uri.isascii() and (readable := uri.encode(errors="replace").decode()) != uri:
        raise UserError(f"The name of {readable} is not UTF-8; rename it.")
    return uri


def _local_sizes(top: str) -> Iterator[tuple[str, int]]:
    """Links are followed, but no folder is entered twice, as a loop would repeat the corpus."""
    entered, waiting = {os.path.realpath(top)}, deque([top])
    while waiting:
        for entry in sorted(os.scandir(waiting.popleft()), key=lambda entry: entry.name):
            if entry.name != MARKER and _BY_PRODUCTS.match(f"/{entry.name}"):
                continue
            if not entry.is_dir():
                if stat.S_ISREG(entry.stat().st_mode):
                    yield _named_in_utf8(entry.path), entry.stat().st_size
            elif (real := os.path.realpath(entry)) not in entered:
                entered.add(real)
                waiting.append(entry.path)


def _walk(folder: Folder) -> list[CorpusFile]:
    found: Iterable[tuple[str, int]]
    if folder.is_local:
        found = _local_sizes(folder.uri) if os.path.isdir(folder.uri) else ()
    else:
        selector = fs.FileSelector(folder.path(), recursive=True, allow_not_found=True)
        found = ((i.path, i.size) for i in folder.filesystem.get_file_info(selector) if i.is_file)
    sizes = {path.removeprefix(folder.path()): size for path, size in found}
    outputs = tuple(name.removesuffix(MARKER) for name in sizes if name.endswith(f"/{MARKER}"))
    return [
        CorpusFile(folder.uri + name, size)
        for name, size in sizes.items()
        if not (_BY_PRODUCTS.search(name) or name.startswith(outputs))
    ]


def _match(pattern: Folder) -> list[CorpusFile]:
    parts = pattern.uri.split("/")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    root = Folder("/".join(parts[:fixed]) or "/")
    if pattern.is_local and "**" not in parts:  # spares listing the folders that cannot match
        matches = map(Folder, glob.glob(pattern.uri))
        return [
            file
            for match in matches
            if not _BY_PRODUCTS.match(match.uri, match.uri.rfind("/"))
            for file in (_walk(match) if os.path.isdir(match.uri) else find_files(match.uri))
        ]
    return [file for file in _walk(root) if _fits(file.uri.split("/")[fixed:], parts[fixed:])]


def _fits(names: list[str], patterns: list[str]) -> bool:
    """Whether the patterns match the path, or a folder above it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _fits(names, patterns[1:]) or _fits(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


class _RawStream(io.RawIOBase):
    """Gives Arrow's and the decompressors' streams Python's buffering, and their faults a name."""

    def __init__(self, stream: Any, name: str, compression: str | None = None) -> None:
        self._stream, self._name, self._compression = stream, name, compression

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._compression

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            return self._stream.readinto(buffer)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if not self._compression or getattr(error, "errno", None):
                raise
            raise UserError(
                f"{self._name} is damaged or cut short as {self._compression} ({error}); "
                "fetch it again."
            ) from None


@contextmanager
def open_file(uri: str) -> Iterator[io.BufferedReader]:
    """The bytes of a path, a URL or `-`, as they are stored."""
    if uri == STDIN:
        stdin: Any = sys.stdin.buffer
        yield stdin if hasattr(stdin, "peek") else io.BufferedReader(stdin)
    elif "://" in uri:
        file = Folder.at(uri)
        with file.filesystem.open_input_file(file.path()) as remote:
            yield io.BufferedReader(_RawStream(remote, uri), 1 << 16)
    else:
        with open(uri, "rb", buffering=1 << 16) as local:
            yield local  # type: ignore[misc]


def compression_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


@contextmanager
def open_decompressed(location: PathLike) -> Iterator[io.BufferedReader]:
    """The bytes of a path, a URL or `-`. Compression is known by the content, not by the name."""
    uri = os.fspath(location)
    with ExitStack() as stack:
        stream = stack.enter_context(open_file(uri))
        if compression := compression_of(stream.peek(16)):
            inner = _DECOMPRESSORS[compression](stream)
            stream = io.BufferedReader(_RawStream(inner, shown(uri), compression), 1 << 20)
        yield stream
