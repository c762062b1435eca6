"""Writes a model's support in two phases: tasks list entries, then each file gathers its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes
from nextword.executor import Executor, ThreadExecutor
from nextword.jit import kernel
from nextword.jit.byte_ops import frozen, mix
from nextword.ngram.tree.scratch_files import ScratchFiles
from nextword.safety.support import ROOT_FILE, Mask, tables_name
from nextword.safety.table import SEED, Entries, build_table
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.output import Output
from nextword.text.vocabulary.word_table import Keys

_TABLE_ENTRIES = 1 << 15
_FILE_ENTRIES = 1 << 20
_MOST_FILES = 1024

Finish = Callable[[Entries], Entries]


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
    root: dict[str, NDArray[Any]] = {
        "shape": np.array([bits, order, len(written)], np.int64),
        "lone_words": np.packbits(lone_words, bitorder="little"),
    }
    files = {tables_name(index): entry for index, entry in enumerate(written)}
    return files | {ROOT_FILE: data.write_arrays(ROOT_FILE, root)}


def executor_for(tasks: Sequence[Any], executor: Executor) -> Executor:
    """A single task is not worth the start of a pipeline."""
    return executor if len(tasks) > 1 else ThreadExecutor(1)


def scatter(scratch: Folder, shard: int, entries: Entries) -> None:
    """Sort a shard's entries in place, and leave them for `gather_tables`."""
    entries.sort()
    with scratch.create(f"support/{shard}") as stream:
        stream.write(np.array(_cuts(entries, _MOST_FILES), np.int64))
        stream.write(entries)


def gather_tables(
    shards: int, entries: int, bits: int, finish: Finish, output: Output, executor: Executor
) -> list[FileEntry]:
    """Write the files for about this many `entries`. `finish` may drop or change sorted ones."""
    files = min(_parts(entries, _FILE_ENTRIES), _MOST_FILES)
    sizes = files, _parts(entries // files, _TABLE_ENTRIES)
    task = partial(_gather, output.scratch, shards, finish, output.data, bits, *sizes)
    executor = executor_for(range(files), executor)
    return executor.map("store support", task, range(files), output.scratch, unit="files")


def _gather(
    scratch: Folder,
    shards: int,
    finish: Finish,
    data: Folder,
    bits: int,
    files: int,
    tables: int,
    index: int,
) -> FileEntry:
    sent = ScratchFiles(scratch, [f"support/{shard}" for shard in range(shards)])
    step = _MOST_FILES // files
    cuts = sent.integers(index * step, step + 1)[:, ::step]
    entries = sent.read(8 * (_MOST_FILES + 1 + cuts))[0].view(np.uint64)
    entries.sort()
    return write_tables(data, finish(entries), bits, index, files, tables)


def ngram_hashes(keys: Keys, *words: NDArray[np.integer]) -> Hashes:
    """Hash n-grams that are given as rows of ids, from the predicted word back."""
    hashes = np.full(len(words[0]), SEED)
    for ids in words:
        _extend(hashes, frozen(keys), frozen(np.ascontiguousarray(ids, np.uint32)))
    return hashes


@kernel
def _extend(hashes: Hashes, keys: Keys, ids: NDArray[np.uint32]) -> None:
    for at in range(len(hashes)):
        hashes[at] = mix(hashes[at], keys[min(ids[at], len(keys) - 1)])
