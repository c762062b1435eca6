"""Pages of remote files on the local disk, shared by a machine's processes and bounded in size."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash
from filelock import FileLock

from nextword.storage.verified import cache_folder

_LOCKS = 256  # a page's key chooses one of these, so that lock files do not pile up
_POLL_SECONDS = 0.002
_KEPT_SHARE = 0.8  # of the limit, after making room; so the folder is seldom listed
_DIGEST_BYTES = 8
_WRITING = threading.Lock()  # spares this process's threads from polling the lock file


@dataclass(frozen=True)
class PageCache:
    """Each page is a file that ends in its own checksum. The least recently used go first."""

    limit_bytes: int

    @property
    def _root(self) -> Path:
        return Path(cache_folder().uri, "pages")

    def peek(self, key: str) -> memoryview | None:
        """Return a page if it is there and whole."""
        with suppress(FileNotFoundError):
            stored = memoryview((path := self._root / f"{key}.page").read_bytes())
            os.utime(path)
            page, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
            if xxhash.xxh3_64_digest(page) == digest:
                return page
        return None

    def get(self, key: str, fetch: Callable[[], bytes]) -> memoryview:
        """Return a page. Of all the processes that lack it at one time, only one calls `fetch`."""
        if (page := self.peek(key)) is not None:
            return page
        with self._lock(xxhash.xxh32_intdigest(key.encode()) % _LOCKS):
            if (page := self.peek(key)) is None:
                page = memoryview(content := fetch())
                self._put(key, content + xxhash.xxh3_64_digest(content))
            return page

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._root / f"{key}.page").unlink(missing_ok=True)

    def _lock(self, name: object) -> AbstractContextManager[object]:
        return FileLock(self._root / "locks" / f"{name}.lock").acquire(poll_interval=_POLL_SECONDS)

    def _put(self, key: str, content: bytes) -> None:
        """The file `used` bounds the pages' bytes. It is raised first, in case of a kill."""
        if len(content) > self.limit_bytes:
            return
        with _WRITING, self._lock("used"):
            counter, used = self._root / "used", None
            with suppress(FileNotFoundError, ValueError):
                used = int(counter.read_text())
            if used is None or used + len(content) > self.limit_bytes:
                used = self._shrink(_KEPT_SHARE * (self.limit_bytes - len(content)))
            counter.write_text(str(used + len(content)))
            (self._root / f"{key}.page").write_bytes(content)

    def _shrink(self, most_bytes: float) -> int:
        """Delete the oldest pages down to `most_bytes`, and return the bytes that are left."""
        pages = []
        for path in self._root.glob("*.page"):
            with suppress(FileNotFoundError):
                pages.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        used = sum(size for _, size, _ in pages)
        for _, size, path in sorted(pages):
            if used <= most_bytes:
                break
            path.unlink(missing_ok=True)
            used -= size
        return used
