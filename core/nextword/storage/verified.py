"""Remembers which local files have passed their checksums, so that later starts are quick."""

import json
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import xxhash

from nextword.storage.folder import FileEntry, Folder
from nextword.storage.staging import boot_id


def cache_folder() -> Folder:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Folder(Folder.at(f"{home}/nextword").uri, "never")


def verify_changed(
    data: Folder, files: Mapping[str, FileEntry], verify: Callable[[str], None]
) -> None:
    """Call `verify` on each file, unless it has passed before and cannot have changed since."""
    records, key = cache_folder() / "verified", xxhash.xxh3_64_hexdigest(os.fsencode(data.uri))
    passed = {}
    with suppress(OSError, ValueError):
        passed = json.loads(records.read_bytes(key))
    stamps = {name: _stamp(data.path(name), entry) for name, entry in files.items()}
    if changed := [
        name for name, stamp in stamps.items() if not stamp or passed.get(name) != stamp
    ]:
        with ThreadPoolExecutor() as pool:  # hashing releases the GIL
            list(pool.map(verify, changed))
        with suppress(OSError):  # without a cache, every start verifies
            records.write_bytes(key, json.dumps(passed | stamps).encode())


def _stamp(path: str, entry: FileEntry) -> str | None:
    """Return what any write or restart would change. No program can set a file's change time.

    A file that changed within the clock's last tick could change again unseen, so it has no stamp.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    tick_seconds = 0.05 if status.st_ctime_ns % 10**9 else 2
    if abs(time.time() - status.st_ctime) < tick_seconds:
        return None
    return f"{entry['xxh3']} {status.st_ino} {status.st_size} {status.st_ctime_ns} {boot_id()}"
