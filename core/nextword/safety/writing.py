"""Writes a model's support in two phases: tasks list entries, then each file gathers its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyarrow import fs

from nextword.executor import Executor, ThreadExecutor
from nextword.safety.support import ROOT_FILE, Mask, tables_name
from nextword.safety.table import Entries, build_table
from nextword.storage.folder import FileEntry, Folder

_TABLE_ENTRIES = 1 << 15
_FILE_ENTRIES = 1 << 20
_MOST_FILES = 1024


def _cuts(entries: Entries, parts: int, first: int = 0, last: int | None = None) -> list[int]:
    """Return where sorted entries pass into each of `parts` equal ranges of hashes, and the end."""
    starts = np.array([(part << 64) // parts for part in range(first, last or parts)], np.uint64)
    return [*np.searchsorted(entries, starts).tolist(), len(entries)]


def _parts(entries: int, size: int) -> int:
    """Return the least power of two that cuts `entries` into parts of at most `size`."""
    return 1 << max(-(-entries // size) - 1, 0).bit_length()


def write_tables(
    data: Folder, entries: Entries, bits: int, index: int = 0, files: int = 1, tables: int = 0
) -> FileEntry:
    """Write one of `files` files. It has `tables` tables, for the sorted `entries` of its range."""
    tables = tables or _parts(len(entries), _TABLE_ENTRIES)
    cuts = _cuts(entries, files * tables, index * tables, (index + 1) * tables)
    built = [build_table(entries[cuts[at] : cuts[at + 1]], bits) for at in range(tables)]
    slots, thirds, seeds = zip(*built, strict=True)
    arrays = {"tables": np.array([*thirds, *seeds], np.int64), "slots": np.concatenate(slots)}
    return data.write_arrays(tables_name(index), arrays)


def with_root(
    data: Folder, written: Sequence[FileEntry], lone_words: Mask, bits: int, order: int
) -> dict[str, FileEntry]:
    """Write the root file, and return it with the files of tables."""
    root = {
        "shape": np.array([bits, order, len(written)], np.int64),
        "lone_words": np.packbits(lone_words, bitorder="little"),
    }
    files = {tables_name(index): entry for index, entry in enumerate(written)}
    return files | {ROOT_FILE: data.write_arrays(ROOT_FILE, root)}


def executor_for(tasks: Sequence[Any], executor: Executor) -> Executor:
    """A single task is not worth the start of a pipeline."""
    return executor if len(tasks) > 1 else ThreadExecutor(1)


@dataclass(frozen=True)
class TableJob:
    entries_of: Callable[[int], Entries]  # lists one shard's entries, in any order
    shards: int
    bits: int
    data: Folder
    scratch: Folder
    finish: Callable[[Entries], Entries] = np.asarray  # may drop or change a file's sorted entries

    def run(self, executor: Executor) -> list[FileEntry]:
        tasks = range(self.shards)
        listed = executor_for(tasks, executor).map(
            "list support", self.scatter, tasks, self.scratch, unit="shards"
        )
        files = min(_parts(sum(listed), _FILE_ENTRIES), _MOST_FILES)
        tables = _parts(sum(listed) // files, _TABLE_ENTRIES)
        ranges = [(index, files, tables) for index in range(files)]
        return executor_for(ranges, executor).map(
            "store support", self.gather, ranges, self.scratch, unit="files"
        )

    def scatter(self, shard: int) -> int:
        entries = self.entries_of(shard)
        entries.sort()
        with self.scratch.create(f"support/{shard}") as stream:
            stream.write(np.array(_cuts(entries, _MOST_FILES), np.int64))
            stream.write(entries)
        return len(entries)

    def gather(self, task: tuple[int, int, int]) -> FileEntry:
        index, files, _ = task
        scratch, step, parts = self.scratch, _MOST_FILES // files, [np.empty(0, np.uint64)]
        filesystem = fs.LocalFileSystem() if scratch.is_local else scratch.filesystem
        for shard in range(self.shards):
            with filesystem.open_input_file(scratch.path(f"support/{shard}")) as source:
                cuts = np.frombuffer(source.read_at(8 * (step + 1), 8 * index * step), np.int64)
                if size := int(cuts[-1] - cuts[0]):
                    content = source.read_at(8 * size, 8 * (_MOST_FILES + 1 + int(cuts[0])))
                    parts.append(np.frombuffer(content, np.uint64))
        entries = np.concatenate(parts)
        entries.sort()
        return write_tables(self.data, self.finish(entries), self.bits, *task)
