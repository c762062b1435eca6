"""Reads a dataset of any size a range at a time, so that opening it costs next to nothing."""

import struct
import threading
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from nextword.storage.dataset import Dataset
from nextword.storage.folder import Folder, damaged, entry_of
from nextword.storage.manifest import Stored, StoredIn
from nextword.storage.page_cache import PageCache

_PAGE_BYTES = 256 << 10
_HEADER_BYTES = 1024  # holds all that comes before a shard's ids
_CHECKED_AT_ONCE_BYTES = 64 << 20  # a local dataset up to this size is checked whole when opened
_ALTERED = "has changed since it was written"


class _LocalFiles:
    """Maps a file when it is first read. Its checksum waits for `check`."""

    def __init__(self, stored: Stored) -> None:
        self.data, self.entries = stored.data, stored.manifest.files
        self._maps: dict[str, memoryview] = {}
        self._checked: set[str] = set()
        if stored.size_bytes <= _CHECKED_AT_ONCE_BYTES:
            self._checked.update(stored.verify().manifest.files)

    def read(self, name: str, start: int, stop: int) -> Any:
        if name not in self._maps:
            self._maps[name] = memoryview(self.data.read_buffer(name))
        return self._maps[name][start:stop]

    def header(self, name: str) -> Any:
        return self.read(name, 0, _HEADER_BYTES)

    def whole(self, name: str) -> Any:
        content = self.read(name, 0, self.entries[name]["size"])
        if name not in self._checked:
            _require_intact(self, name, content)
            self._checked.add(name)
        return content

    def check(self) -> None:
        for name in list(self._maps):
            self.whole(name)


class _RemoteFiles:
    """Fetches pages through the cache. A file is checked once all its pages have passed by."""

    def __init__(self, stored: Stored, pages: PageCache) -> None:
        self.data, self.entries, self._cache = stored.data, stored.manifest.files, pages
        self._digests: dict[str, tuple[xxhash.xxh3_128, int]] = {}  # and the pages hashed so far
        self._hashing = threading.Lock()
        self._open = cache(self.data.open_remote)  # opening costs a request

    def read(self, name: str, start: int, stop: int) -> Any:
        first, last = start // _PAGE_BYTES, (stop - 1) // _PAGE_BYTES
        numbers = range(first, last + 1)
        if len(numbers) > 2:  # these are fetched side by side
            pages = self.data.for_each(lambda page: self._page(name, int(page)), map(str, numbers))
        else:
            pages = [self._page(name, page) for page in numbers]
        joined = pages[0] if first == last else memoryview(b"".join(pages))
        return joined[start - first * _PAGE_BYTES : stop - first * _PAGE_BYTES]

    def header(self, name: str) -> Any:
        if self.entries[name]["size"] <= _PAGE_BYTES:
            return self.read(name, 0, _HEADER_BYTES)
        key = self._key(name, "header")
        return self._cache.get(key, lambda: self._fetch(name, 0, _HEADER_BYTES))

    def whole(self, name: str) -> Any:
        def fetch() -> bytes:
            _require_intact(self, name, content := self.data.read_bytes(name))
            return content

        return self._cache.get(self._key(name, "whole"), fetch)

    def check(self) -> None:
        """Nothing is left to do, since `read` checks all that can be checked."""

    def _key(self, name: str, page: object) -> str:
        return xxhash.xxh3_128_hexdigest(f"{self.entries[name]['xxh3']} {page}".encode())

    def _fetch(self, name: str, start: int, size: int) -> bytes:
        content = self._open(name).read_at(start, size)
        if len(content) != min(size, self.entries[name]["size"] - start):
            raise damaged(self.data / name, _ALTERED)
        return content

    def _page(self, name: str, page: int) -> memoryview:
        if (content := self._cache.peek(key := self._key(name, page))) is None:
            content = self._cache.get(
                key, lambda: self._fetch(name, page * _PAGE_BYTES, _PAGE_BYTES)
            )
            with self._hashing:
                self._hash_on(name, page, content)
        return content

    def _hash_on(self, name: str, fetched: int, content: memoryview) -> None:
        """Extend the file's checksum over as many of its next pages as this machine holds."""
        pages = -(-self.entries[name]["size"] // _PAGE_BYTES)
        digest, done = self._digests.get(name) or (xxhash.xxh3_128(), 0)
        while done < pages:
            page = content if done == fetched else self._cache.peek(self._key(name, done))
            if page is None:
                break
            digest.update(page)
            done += 1
        self._digests[name] = digest, done
        if done == pages and digest.hexdigest() != self.entries[name]["xxh3"]:
            self._cache.discard(self._key(name, page) for page in ["header", *range(pages)])
            raise damaged(self.data / name, _ALTERED)


def _require_intact(files: _LocalFiles | _RemoteFiles, name: str, content: Any) -> None:
    if entry_of(content) != files.entries[name]:
        raise damaged(files.data / name, _ALTERED)


class Shard:
    """A shard's ids, which are indexed like an array and are checked as they are read."""

    def __init__(self, files: _LocalFiles | _RemoteFiles, name: str, size: int, words: int) -> None:
        self._files, self._name, self._size, self._words = files, name, size, words

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: slice | NDArray[np.int64]) -> NDArray[np.uint32]:
        start, stop, _ = (index if isinstance(index, slice) else slice(None)).indices(self._size)
        content = self._files.read(self._name, self._offset + 4 * start, self._offset + 4 * stop)
        ids = np.frombuffer(content, np.uint32)[slice(None) if isinstance(index, slice) else index]
        if ids.max(initial=0) >= self._words:
            raise damaged(self._files.data / self._name)
        return ids

    @cached_property
    def _offset(self) -> int:
        """The ids follow Arrow's 8 magic bytes and two messages, the schema and the batch's head.

        A message is 4 bytes of ones, its length in 4 bytes, and that many bytes.
        """
        header, offset = bytes(self._files.header(self._name)).ljust(_HEADER_BYTES), 8
        with self._files.data.reading(self._name):
            if pa.ipc.read_schema(pa.py_buffer(header[8:])).types != [pa.uint32()]:
                raise ValueError
            for _ in range(2):
                offset += 8 + struct.unpack("<4xI", header[offset : offset + 8].ljust(8))[0]
            if offset + 4 * self._size > self._files.entries[self._name]["size"]:
                raise ValueError
        return offset


class OnDemand:
    """A dataset's vocabulary and word counts, and its shards without their content.

    Weighted text is shuffled sentence by sentence, so such a dataset is copied to the disk first.
    """

    def __init__(self, dataset: Dataset, cache_bytes: int) -> None:
        is_copied = dataset.is_weighted and not dataset.stored.root.is_local
        stored = dataset.stored.on_disk() if is_copied else dataset.stored
        self.is_local = stored.root.is_local
        self._files = (
            _LocalFiles(stored) if self.is_local else _RemoteFiles(stored, PageCache(cache_bytes))
        )
        whole = _WholeFiles(stored.data.uri, files=self._files)
        self.dataset = Dataset(StoredIn(stored.root, stored.manifest, whole))

    def shards(self, split: str) -> list[Shard]:
        names, sizes = self.dataset.shard_names(split), self.dataset.shard_tokens(split)
        words = len(self.dataset.codec.vocabulary)
        return [Shard(self._files, *shard, words) for shard in zip(names, sizes, strict=True)]

    def check(self) -> None:
        """Refuse the dataset if a file that has been read from does not have its checksum."""
        self._files.check()


@dataclass(frozen=True)
class _WholeFiles(Folder):
    """Gives the dataset's small files to their usual readers, checked and through the cache."""

    files: Any = None

    def read_buffer(self, name: str) -> pa.Buffer:
        return pa.py_buffer(self.files.whole(name))

    def open(self, name: str = "") -> pa.NativeFile:
        return pa.BufferReader(self.read_buffer(name))
