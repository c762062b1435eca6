"""Streams that hold each run of a weighted dataset as often as its weight says."""

from copy import copy

import numpy as np

from nextword.storage.on_demand import WeightedBlocks
from nextword.storage.weights import Ints, Runs
from nextword_training.loop.streams import SKIPPED, Ids, Stream

_LEAST_EPOCH_TOKENS = 1 << 18
_MOST_COPIES = 4  # an epoch is at most this many times the stored tokens


def epoch_tokens(stored: int, weighted: int) -> int:
    """Return the length of an epoch, given the tokens as they are stored and as they count."""
    return min(weighted, max(_MOST_COPIES * stored, _LEAST_EPOCH_TOKENS))


class WeightedStream(Stream):
    """Shuffles all the copies of the runs of `ids`, in a new order in each epoch.

    If they are not `size` tokens in all, each epoch takes an even sample of them instead.
    """

    def __init__(self, ids: Ids, runs: Runs, size: int) -> None:
        self._ids, self._runs, self._size = ids, runs, size
        # Where each run of an epoch ends, in the epoch's stream and in `ids`.
        self._ends: Ints = np.empty(0, np.int64)
        self._sources = self._ends

    def __len__(self) -> int:
        return self._size

    def of_epoch(self, seed: int, epoch: int) -> "WeightedStream":
        return self.shuffled(np.random.default_rng([seed, epoch, 1]))

    def shuffled(self, rng: np.random.Generator) -> "WeightedStream":
        copies = self._runs.weights
        if (share := self._size / self._runs.tokens) != 1:
            drawn = np.cumsum(copies * share) + rng.random()
            copies = np.diff(drawn.astype(np.int64), prepend=0).astype(np.int64)
        order, stream = np.arange(len(copies)).repeat(copies), copy(self)
        rng.shuffle(order)
        stream._ends = self._runs.lengths.take(order).cumsum(dtype=np.int64)
        stream._sources = self._runs.lengths.cumsum().take(order)
        return stream

    def read(self, start: int, length: int) -> Ids:
        places = np.arange(start, start + length) % self._size % self._ends[-1]
        runs = np.searchsorted(self._ends, places, side="right")
        return self._ids[places + self._sources[runs] - self._ends[runs]]


class BlockStream(Stream):
    """Reads only the blocks of a large dataset that the next steps need.

    An epoch is a row of equal stretches. Each is an even sample of one block's copies, and blocks
    get stretches in proportion to their weight.
    """

    def __init__(self, stored: Stream, blocks: WeightedBlocks, size: int) -> None:
        self._stored, self._blocks, self._size = stored, blocks, size
        self.is_remote = stored.is_remote
        self._seed: list[int] = []
        self._chosen: Ints = np.empty(0, np.int64)  # each stretch's block

    def __len__(self) -> int:
        return self._size

    def of_epoch(self, seed: int, epoch: int) -> "BlockStream":
        stream, before = copy(self), self._blocks.index.weighted_tokens
        rng, count = np.random.default_rng([seed, epoch, 1]), -(-self._size // self._blocks.size)
        points = (rng.permutation(count) + rng.random()) * (before[-1] / count)
        stream._chosen = np.searchsorted(before[:-1], points, "right") - 1
        stream._seed = [seed, epoch, 3]
        return stream

    def read(self, start: int, length: int) -> Ids:
        start, each = start % self._size, self._blocks.size
        if start + length > self._size:
            return np.append(
                self.read(start, rest := self._size - start), self.read(0, length - rest)
            )
        stretches = range(start // each, -(-(start + length) // each))
        return np.concatenate(self._map(self._stretch, stretches))[start % each :][:length]

    def _stretch(self, number: int) -> Ids:
        block, size = int(self._chosen[number]), self._blocks.size
        start, stop = self._blocks.index.tokens[block : block + 2].tolist()
        whole = WeightedStream(
            self._stored.read(start, stop - start), self._blocks.runs(block), size
        )
        ids = whole.shuffled(np.random.default_rng([*self._seed, number])).read(0, size)
        ids[-1] = SKIPPED  # so that a sentence which is cut short does not run into the next one
        return ids
