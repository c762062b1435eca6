"""Finds the lines that an earlier line repeats, by one shuffle of their hashes into buckets."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow, to_numpy
from nextword.arrays.hashes import Hashes, distinct, is_among
from nextword.executor import Executor
from nextword.storage.folder import Folder


def _write_batches(folder: Folder, name: str, batches: Iterable[Hashes]) -> None:
    schema = pa.schema({"hash": pa.uint64()})
    with folder.create(name) as stream, pa.ipc.new_file(stream, schema) as writer:
        for hashes in batches:
            writer.write_batch(pa.record_batch([to_arrow(hashes)], schema=schema))


def _read_batch(folder: Folder, name: str, index: int) -> Hashes:
    return to_numpy(folder.open_batches(name).get_batch(index)["hash"]).copy()


def scatter(scratch: Folder, name: str, hashes: Hashes, buckets: int) -> None:
    """Write a part's hashes, and its distinct ones as a record batch for each range of values."""
    scratch.write_arrays(f"line-hashes/{name}.arrow", {"hashes": hashes})
    ordered = distinct(hashes)
    bounds = np.arange(1, buckets, dtype=np.uint64) * np.uint64((2**64 - 1) // buckets)
    batches = np.split(ordered, np.searchsorted(ordered, bounds))
    _write_batches(scratch, f"lines/{name}.arrow", batches)


def _find_repeats(scratch: Folder, names: Sequence[str], bucket: int) -> None:
    """For each part, the hashes of this bucket that an earlier part has too."""
    by_part = [_read_batch(scratch, f"lines/{name}.arrow", bucket) for name in names]
    is_repeat = _is_repeat(np.concatenate(by_part))
    flags = np.split(is_repeat, np.cumsum([len(hashes) for hashes in by_part])[:-1])
    repeats = (hashes[flag] for hashes, flag in zip(by_part, flags, strict=True))
    _write_batches(scratch, f"repeats/{bucket}.arrow", repeats)


def _is_repeat(hashes: Hashes) -> NDArray[np.bool_]:
    is_repeat = np.ones(len(hashes), bool)
    is_repeat[np.unique(hashes, return_index=True)[1]] = False
    return is_repeat


def find_repeats(scratch: Folder, buckets: int, names: Sequence[str], executor: Executor) -> None:
    """`names` are those that the survey gave the training parts, which are the first parts."""
    executor.map("find repeats", partial(_find_repeats, scratch, names), range(buckets), scratch)


def are_repeats(scratch: Folder, buckets: int, part: int, name: str) -> NDArray[np.bool_]:
    """For each of a part's lines, whether it came before, there or in an earlier part."""
    hashes = scratch.read_arrays(f"line-hashes/{name}.arrow")["hashes"]
    earlier = [_read_batch(scratch, f"repeats/{bucket}.arrow", part) for bucket in range(buckets)]
    return _is_repeat(hashes) | is_among(hashes, np.concatenate(earlier))
