"""Stored folders that last only as long as the object that stands for them."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored

_PREFIX, _LOCK = "nextword-model-", "in-use.lock"
_GRACE_SECONDS = 60  # ample for a new folder's owner to lock it


def temporary(build: Callable[[Folder], Stored]) -> Stored:
    """What `build` stores in a new temporary folder. Those of killed processes go first."""
    place, lock = _locked_place()
    try:
        stored = build(Folder(str(place / "model"), "never"))
    except BaseException:
        _remove(place, lock, os.getpid())
        raise
    weakref.finalize(stored, _remove, place, lock, os.getpid())
    return stored


@contextmanager
def scratch_folder() -> Iterator[Folder]:
    """A temporary folder that lasts as long as the block, and is cleared as a model's is."""
    place, lock = _locked_place()
    try:
        yield Folder(str(place / "scratch"), "never")
    finally:
        _remove(place, lock, os.getpid())


def _locked_place() -> tuple[Path, FileLock]:
    _clear_abandoned()
    place = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = FileLock(place / _LOCK, thread_local=False)
    lock.acquire()
    return place, lock


def _remove(place: Path, lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        lock.release()
        shutil.rmtree(place, ignore_errors=True)


def _clear_abandoned() -> None:
    for place in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, gone, or someone else's
            facts = place.lstat()
            is_old = time.time() - facts.st_mtime > _GRACE_SECONDS
            if is_old and facts.st_uid == os.getuid() and (place / _LOCK).is_file():
                FileLock(place / _LOCK, blocking=False).acquire().lock.release()
                shutil.rmtree(place)
