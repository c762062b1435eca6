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
from nextword.storage.folder import Folder, altered, damaged, entry_of
from nextword.storage.manifest import Stored, StoredIn
from nextword.storage.page_cache import PageCache
from nextword.storage.weight_blocks import Blocks, block_tokens
from nextword.storage.weights import Runs, weights_name

_PAGE_BYTES = 256 << 10
_LEAST_PAGE_BYTES = 16 << 10  # for weighted text, which is read in small blocks from anywhere
_HEADER_BYTES = 1024  # holds all that comes before a file's values
_CHECKED_AT_ONCE_BYTES = 64 << 20  # a local dataset up to this size is checked whole when opened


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

    def __init__(self, stored: Stored, pages: PageCache, page_bytes: int) -> None:
        self.data, self.entries = stored.data, stored.manifest.files
        self._cache, self._page_bytes = pages, page_bytes
        self._digests: dict[str, tuple[xxhash.xxh3_128, int]] = {}  # and the pages hashed so far
        self._hashing = threading.Lock()
        self._open = cache(self.data.open_remote)  # opening costs a request

    def read(self, name: str, start: int, stop: int) -> Any:
        first, last = start // self._page_bytes, (stop - 1) // self._page_bytes
        numbers = range(first, last + 1)
        if len(numbers) > 2:  # these are fetched side by side
            pages = self.data.for_each(lambda page: self._page(name, int(page)), map(str, numbers))
        else:
            pages = [self._page(name, page) for page in numbers]
        joined = pages[0] if first == last else memoryview(b"".join(pages))
        return joined[start - first * self._page_bytes : stop - first * self._page_bytes]

    def header(self, name: str) -> Any:
        if self.entries[name]["size"] <= self._page_bytes:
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
        place = f"{self.entries[name]['xxh3']} {self._page_bytes} {page}"
        return xxhash.xxh3_128_hexdigest(place.encode())

    def _fetch(self, name: str, start: int, size: int) -> bytes:
        content = self._open(name).read_at(start, size)
        if len(content) != min(size, self.entries[name]["size"] - start):
            raise altered(self.data / name)
        return content

    def _page(self, name: str, page: int) -> memoryview:
        if (content := self._cache.peek(key := self._key(name, page))) is None:
            content = self._cache.get(
                key, lambda: self._fetch(name, page * self._page_bytes, self._page_bytes)
            )
            with self._hashing:
                self._hash_on(name, page, content)
        return content

    def _hash_on(self, name: str, fetched: int, content: memoryview) -> None:
        """Extend the file's checksum over as many of its next pages as this machine holds."""
        pages = -(-self.entries[name]["size"] // self._page_bytes)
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
            raise altered(self.data / name)


def _require_intact(files: _LocalFiles | _RemoteFiles, name: str, content: Any) -> None:
    if entry_of(content) != files.entries[name]:
        raise altered(files.data / name)


@dataclass(frozen=True)
class _Table:
    """An Arrow file of one batch, whose `columns` all hold numbers of one type."""

    files: _LocalFiles | _RemoteFiles
    name: str
    rows: int
    kind: type[np.integer[Any]]
    columns: int = 1

    def read(self, start: int, stop: int, column: int = 0) -> NDArray[Any]:
        width = np.dtype(self.kind).itemsize
        first = self._offset + width * (column * self.rows + start)
        content = self.files.read(self.name, first, first + width * (stop - start))
        return np.frombuffer(content, self.kind)

    @cached_property
    def _offset(self) -> int:
        """The values follow Arrow's 8 magic bytes and two messages: the schema and a batch's head.

        A message is 4 bytes of ones, its length in 4 bytes, and that many bytes.
        """
        header, offset = bytes(self.files.header(self.name)).ljust(_HEADER_BYTES), 8
        kind, values = pa.from_numpy_dtype(self.kind), self.rows * self.columns
        with self.files.data.reading(self.name):
            if pa.ipc.read_schema(pa.py_buffer(header[8:])).types != [kind] * self.columns:
                raise ValueError
            for _ in range(2):
                offset += 8 + struct.unpack("<4xI", header[offset : offset + 8].ljust(8))[0]
            if offset + kind.byte_width * values > self.files.entries[self.name]["size"]:
                raise ValueError
        return offset


@dataclass(frozen=True)
class Shard:
    """A shard's ids, which are sliced like an array and are checked as they are read."""

    table: _Table
    words: int

    def __len__(self) -> int:
        return self.table.rows

    def __getitem__(self, index: slice) -> NDArray[np.uint32]:
        ids = self.table.read(*index.indices(len(self))[:2])
        if ids.max(initial=0) >= self.words:
            raise damaged(self.table.files.data / self.table.name)
        return ids


class WeightedBlocks:
    """The blocks of a large weighted dataset, whose runs are read when they are asked for."""

    def __init__(self, files: _LocalFiles | _RemoteFiles, dataset: Dataset, size: int) -> None:
        self.size, self.index = size, Blocks.of(dataset, size)
        starts = np.cumsum([0, *dataset.shard_tokens("train")])
        self._first_runs = self.index.runs[np.searchsorted(self.index.tokens, starts)]
        shards = zip(dataset.shard_names("train"), np.diff(self._first_runs).tolist(), strict=True)
        self._tables = [_Table(files, weights_name(n), rows, np.int64, 2) for n, rows in shards]

    def runs(self, block: int) -> Runs:
        tokens, rows, weighted = (column[block : block + 2] for column in self.index)
        if rows[1] - rows[0] <= 1:
            return Runs(np.diff(tokens), np.diff(weighted) // np.diff(tokens))
        shard = int(np.searchsorted(self._first_runs, rows[0], "right")) - 1
        table, (start, stop) = self._tables[shard], (rows - self._first_runs[shard]).tolist()
        runs = Runs(table.read(start, stop, 0), table.read(start, stop, 1))
        if runs.lengths.sum() != np.ptp(tokens) or runs.tokens != np.ptp(weighted):
            raise altered(table.files.data / table.name)
        return runs


class OnDemand:
    """A dataset's vocabulary and word counts, and its shards without their content."""

    def __init__(self, dataset: Dataset, cache_bytes: int) -> None:
        stored, page_bytes = dataset.stored, _PAGE_BYTES
        self._block = dataset.is_weighted and block_tokens(sum(dataset.shard_tokens("train")))
        if self._block:
            page_bytes = min(max(4 * self._block, _LEAST_PAGE_BYTES), _PAGE_BYTES)
        self.is_local = stored.root.is_local
        self._files = (
            _LocalFiles(stored)
            if self.is_local
            else _RemoteFiles(stored, PageCache(cache_bytes), page_bytes)
        )
        whole = _WholeFiles(stored.data.uri, files=self._files)
        self.dataset = Dataset(StoredIn(stored.root, stored.manifest, whole))

    def shards(self, split: str) -> list[Shard]:
        shards = zip(self.dataset.shard_names(split), self.dataset.shard_tokens(split), strict=True)
        words = len(self.dataset.codec.vocabulary)
        return [Shard(_Table(self._files, *shard, np.uint32), words) for shard in shards]

    @cached_property
    def blocks(self) -> WeightedBlocks | None:
        """None unless the dataset is weighted, and too large to shuffle in memory."""
        return WeightedBlocks(self._files, self.dataset, self._block) if self._block else None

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
