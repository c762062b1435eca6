"""Writes a local file or folder under a hidden name, and renames it once it is whole."""

import ctypes
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import xxhash
from filelock import FileLock

UNFINISHED = ".*.partial*"  # every hidden name, and side files such as SQLite's journal
_job_boot: ContextVar[str] = ContextVar("job_boot")


@contextmanager
def staged(target: Path, *, is_durable: bool = False, is_scratch: bool = False) -> Iterator[Path]:
    """Yield a path beside `target`, which replaces it if the block ends well.

    What killed writers left of `target` is cleared first, unless it `is_scratch`, which goes with
    its folder. With `is_durable`, a power cut leaves the old file or the new one whole.
    """
    hidden = target.with_name(f"{_stem(target)}-{uuid.uuid4().hex}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with nullcontext() if is_scratch else _tidily(target, hidden):
        try:
            yield hidden
            if is_durable:
                flush(hidden)
            hidden.replace(target)
            if is_durable:
                flush(target.parent)
        except BaseException:
            _remove(hidden)
            raise


@contextmanager
def _tidily(target: Path, hidden: Path) -> Iterator[None]:
    """A writer's mark outlives a kill. So the folder, which may be large, is listed only then."""
    mark = target.with_name(f"{_stem(target)}.partial")
    if mark.exists():
        clear_abandoned(target)
    mark.touch()
    try:
        with _in_use(hidden):
            yield
    finally:
        _remove(mark)


def clear_abandoned(target: Path) -> None:
    """Remove the hidden versions of `target` that no living writer holds."""
    for path in target.parent.glob(f"{_stem(target)}-*.partial*"):
        hidden = path.with_name(f"{path.name.partition('.partial')[0]}.partial")
        with _in_use(hidden) as is_ours:
            if is_ours:
                _remove(path)


def _stem(target: Path) -> str:
    return f".{xxhash.xxh32_hexdigest(bytes(Path(target.name)))}"


@contextmanager
def _in_use(hidden: Path) -> Iterator[bool]:
    """Hold a lock that ends with this process. Yield False if it is taken or cannot be had."""
    lock = FileLock(f"{hidden}.lock", blocking=False)
    with suppress(OSError, NotImplementedError):  # the latter on a disk that has no locks
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            lock.release()
            _remove(Path(lock.lock_file))


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's list of names, are on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # a folder that may be written to and not listed
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)


def begin_flush(path: Path) -> None:
    """Have Linux start writing a file out, so that a later `flush` has little left to wait for."""
    if sys.platform == "linux":
        whole, start_writing = ctypes.c_int64(0), 2
        with path.open("rb") as file:
            _c_library().sync_file_range(file.fileno(), whole, whole, start_writing)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def boot_id() -> str:
    """Changes when the machine restarts, which loses whatever had not been flushed."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""


def job_boot_id() -> str:
    """The `boot_id` of the machine that began the job which this thread is driving."""
    return _job_boot.get(boot_id())


@contextmanager
def on_behalf_of(boot: str) -> Iterator[None]:
    """Drive a job that began on another machine, without taking the change for a restart."""
    token = _job_boot.set(boot)
    try:
        yield
    finally:
        _job_boot.reset(token)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
