"""The weights of a shard of tokens: how many times each run of its tokens counts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow, to_numpy
from nextword.storage.folder import FileEntry, Folder, damaged

Ints = NDArray[np.int64]


def weights_name(shard: str) -> str:
    return shard.replace("train", "weights")


class Runs(NamedTuple):
    """A run is a sentence of a weighted row, or a whole shard of a weighted source."""

    lengths: Ints  # in tokens; none is 0
    weights: Ints

    @property
    def tokens(self) -> int:
        return int(self.lengths @ self.weights)

    def by_token(self) -> Ints:
        return self.weights.repeat(self.lengths)

    def count(self, is_counted: NDArray[np.bool_]) -> int:
        """Return the total weight of the flagged tokens."""
        starts = np.cumsum(self.lengths) - self.lengths
        return int(np.add.reduceat(is_counted, starts, dtype=np.int64) @ self.weights)

    def select(self, is_kept: NDArray[np.bool_]) -> "Runs":
        """Return the runs of the flagged tokens."""
        lengths = np.add.reduceat(is_kept, np.cumsum(self.lengths) - self.lengths, dtype=np.int64)
        return Runs(lengths[lengths > 0], self.weights[lengths > 0])

    def blocks(self, size: int) -> list[list[int]]:
        """Cut the shard about every `size` tokens; between runs, unless a run is longer than that.

        Return the tokens, the whole runs and the weighted tokens before each cut, and at the end.
        """
        bounds = np.append(0, self.lengths.cumsum())
        marks, long = np.arange(0, bounds[-1], size), np.flatnonzero(self.lengths > size)
        holders = np.searchsorted(bounds, marks, "right") - 1
        cuts = np.where(self.lengths[holders] > size, marks, bounds[holders])
        cuts = np.unique(np.concatenate([cuts, bounds[long], bounds[long + 1], bounds[-1:]]))
        rows = np.searchsorted(bounds, cuts, "right") - 1
        weighted = np.append(0, np.cumsum(self.lengths * self.weights))[rows]
        weighted += (cuts - bounds[rows]) * np.append(self.weights, 0)[rows]
        return [cuts.tolist(), rows.tolist(), weighted.tolist()]

    def write(self, data: Folder, shard: str) -> dict[str, FileEntry]:
        table = pa.table({"tokens": to_arrow(self.lengths), "weight": to_arrow(self.weights)})
        return {weights_name(shard): data.write_table(weights_name(shard), table)}

    @classmethod
    def read(cls, data: Folder, shard: str, tokens: int) -> "Runs":
        """Read the weights of a shard, which must cover its `tokens`."""
        with data.reading(name := weights_name(shard)):
            batch = data.open_batches(name).get_batch(0)
            batch.validate()
            runs = cls(*(to_numpy(batch[key].cast(pa.int64())) for key in ("tokens", "weight")))
        if runs.lengths.sum() != tokens or any((column < 1).any() for column in runs):
            raise damaged(data / name)
        return runs
