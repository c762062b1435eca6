"""Keeps a second job out of a folder in an object store, which has no locks.

A job writes a file of its own and then lists the others, so of two that start together at least
one sees the other. It renews the file while it lives. Only the store's clock is consulted.
"""

import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nextword.errors import SetupError
from nextword.progress import note
from nextword.storage.folder import Folder

LOCK = ".nextword.lock"
RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 30.0


def busy(root: Folder) -> SetupError:
    return SetupError(
        f"Another job is writing to {root}; wait for it, or give --out another folder."
    )


def _witness(name: str) -> Path:
    """A local file that the holder keeps locked. Jobs on its machine see at once if it has died."""
    return Path(tempfile.gettempdir(), name)


class Lease:
    def __init__(self, root: Folder) -> None:
        self._root, self._name = root, f"{LOCK}-{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._stack = ExitStack()

    def __enter__(self) -> "Lease":
        with ExitStack() as stack:
            stack.callback(_witness(self._name).unlink, missing_ok=True)
            stack.enter_context(FileLock(_witness(self._name)))
            self._root.write_bytes(self._name, b"")
            stack.callback(self._root.delete, self._name)
            renewer = threading.Thread(target=self._renew, daemon=True)
            renewer.start()
            stack.callback(renewer.join)
            stack.callback(self._released.set)
            for name in self._root.names():
                if name.startswith(LOCK) and name != self._name:
                    self._outlast(name)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def check(self) -> None:
        """Refuse to go on if another job has taken this one for dead."""
        if not self._root.exists(self._name):
            raise busy(self._root)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(OSError):  # the job's own requests report a store that stays away
                if self._root.exists(self._name):
                    self._root.write_bytes(self._name, b"")

    def _outlast(self, name: str) -> None:
        """Remove a dead job's lease, or refuse if it is alive."""
        if _witness(name).exists():
            try:
                with FileLock(_witness(name), blocking=False):
                    _witness(name).unlink(missing_ok=True)
            except (Timeout, PermissionError):
                raise busy(self._root) from None
        elif renewed := self._root.info(name).mtime:
            age = (self._root.info(self._name).mtime - renewed).total_seconds()
            deadline = time.monotonic() + EXPIRY_SECONDS - age
            if age < EXPIRY_SECONDS:
                note(
                    f"Another job may be writing to {self._root}; waiting up to "
                    f"{EXPIRY_SECONDS:.0f} s to see whether it is still running."
                )
            while time.monotonic() < deadline and (latest := self._root.info(name).mtime):
                if latest != renewed:
                    raise busy(self._root)
                time.sleep(RENEW_SECONDS / 4)
        self._root.delete(name)
