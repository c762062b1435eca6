"""An index of a large weighted dataset, by which training draws text without reading it all."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nextword.executor import Executor
from nextword.storage.dataset import Dataset
from nextword.storage.folder import FileEntry, Folder, damaged
from nextword.storage.weights import Ints, Runs

BLOCKS_FILE = "weight-blocks.arrow"
_UNINDEXED_TOKENS = 1 << 22  # up to this size, training shuffles all the runs in memory
_LEAST_BLOCK_TOKENS = 1024
_USUAL_BLOCKS = 1 << 16  # blocks grow with the dataset, so that the index does not


def block_tokens(stored_tokens: int) -> int | None:
    """Return the usual size of a block, or None for a dataset that is too small to have any."""
    if stored_tokens <= _UNINDEXED_TOKENS:
        return None
    return max(_LEAST_BLOCK_TOKENS, stored_tokens // _USUAL_BLOCKS)


class Blocks(NamedTuple):
    """What comes before each block in the training stream, and last of all the totals.

    A block lies in one shard. It is either some whole runs or a part of one long run.
    """

    tokens: Ints
    runs: Ints
    weighted_tokens: Ints

    @classmethod
    def join(cls, shards: Iterable[list[list[int]]]) -> "Blocks":
        sizes = np.concatenate([np.diff(shard) for shard in shards], axis=1)  # (3, blocks)
        return cls(*np.pad(sizes, [(0, 0), (1, 0)]).cumsum(axis=1))

    @classmethod
    def of(cls, dataset: Dataset, size: int) -> "Blocks":
        """Read the index. A dataset that has none has all its weights read once instead."""
        data, sizes = dataset.stored.data, dataset.shard_tokens("train")
        if BLOCKS_FILE not in dataset.stored.manifest.files:
            shards = zip(dataset.shard_names("train"), sizes, strict=True)
            return cls.join(map(partial(_cut, data, size), shards))
        with data.reading(BLOCKS_FILE):
            blocks = cls(**data.read_arrays(BLOCKS_FILE))
            if not np.isin(np.cumsum(sizes), blocks.tokens).all():
                raise damaged(data / BLOCKS_FILE)
        return blocks


def write_blocks(
    data: Folder, names: Sequence[str], sizes: Sequence[int], executor: Executor, scratch: Folder
) -> dict[str, FileEntry]:
    """Index the weights of the shards `names`, if they are large enough to need it."""
    if (size := block_tokens(sum(sizes))) is None:
        return {}
    shards = list(zip(names, sizes, strict=True))
    blocks = Blocks.join(executor.map("index weights", partial(_cut, data, size), shards, scratch))
    return {BLOCKS_FILE: data.write_arrays(BLOCKS_FILE, blocks._asdict())}


def _cut(data: Folder, size: int, shard: tuple[str, int]) -> list[list[int]]:
    return Runs.read(data, *shard).blocks(size)
