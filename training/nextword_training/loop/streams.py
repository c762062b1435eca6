"""A dataset's tokens as the stream that an epoch reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
from numpy.typing import NDArray

from nextword.storage.decontaminate import SentenceFinder
from nextword.storage.on_demand import Shard

Ids = NDArray[np.uint32]
SKIPPED = np.uint32(2**32 - 1)  # stands for each token of a sentence that is left out

_PARALLEL_READS = 32
_USUAL_MARGIN = 128  # tokens read on each side of a range, to find its sentences' ends
_LEAST_STRETCH, _MOST_STRETCHES = 1024, 4096  # tokens in a stretch; stretches in a mixed epoch


class Stream(ABC):
    """A circular stream of the model's ids. Read the one that `of_epoch` returns."""

    is_remote = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, length: int) -> Ids: ...

    def of_epoch(self, seed: int, epoch: int) -> "Stream":
        return self

    def read_each(self, starts: Sequence[int], length: int) -> list[Ids]:
        return self._map(lambda start: self.read(start, length), starts)

    def _map(self, read: Callable[[int], Ids], items: Sequence[int]) -> list[Ids]:
        """In an object store the reads run side by side, to overlap the waits."""
        if not self.is_remote or len(items) == 1:
            return list(map(read, items))
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(read, items))


class TokenStream(Stream):
    """Reads a dataset's shards one after the other."""

    def __init__(
        self,
        shards: Sequence[Shard | Ids],
        model_ids: Ids,
        left_out: SentenceFinder | None = None,
        *,
        is_remote: bool = False,
    ) -> None:
        self._shards, self._model_ids, self._left_out = shards, model_ids, left_out
        self._starts = np.cumsum([0, *map(len, shards)])
        self.is_remote = is_remote

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, length: int) -> Ids:
        if self._left_out is None:
            return self._model_ids[self._stored(start, length)]
        margin = min(_USUAL_MARGIN, longest := self._left_out.longest)
        while True:  # a sentence that reaches into the range must be whole, unless it is too long
            ids, inside = self._stored(start - margin, length + 2 * margin), slice(margin, -margin)
            eos = self._left_out.words.eos_id
            if margin >= longest or (eos in ids[:margin] and eos in ids[-margin:]):
                break
            margin *= 4
        return np.where(self._left_out.flags(ids)[inside], SKIPPED, self._model_ids[ids[inside]])

    def _stored(self, start: int, length: int) -> Ids:
        """Return a range in the dataset's own ids."""
        pieces = []
        while length:
            start %= len(self)
            shard = int(np.searchsorted(self._starts, start, side="right")) - 1
            first = int(start - self._starts[shard])
            pieces.append(self._shards[shard][first : first + length])
            start, length = start + len(pieces[-1]), length - len(pieces[-1])
        return np.concatenate(pieces)


def mixed_tokens(sizes: Sequence[int], shares: Sequence[float]) -> list[int]:
    """Return each stream's tokens in an epoch, which ends when one of them has been read once."""
    total = min(size / share for size, share in zip(sizes, shares, strict=True))
    return [max(1, round(total * share)) for share in shares]


class MixedStream(Stream):
    """Holds stretches of several streams in given shares, in a new order in each epoch.

    A stream's stretches are spread evenly over it. Of a stream that an epoch reads only in part,
    each stretch goes on where it ended in the epoch before.
    """

    def __init__(self, streams: Sequence[Stream], shares: Sequence[float]) -> None:
        self._streams, self.is_remote = streams, any(stream.is_remote for stream in streams)
        self._tokens = mixed_tokens([len(stream) for stream in streams], shares)
        self._stretches = np.empty((3, 0), np.int64)  # each one's stream, start there, and end here

    def __len__(self) -> int:
        return sum(self._tokens)

    def of_epoch(self, seed: int, epoch: int) -> "MixedStream":
        longest, parts = max(_LEAST_STRETCH, len(self) // _MOST_STRETCHES), []
        for index, (stream, tokens) in enumerate(zip(self._streams, self._tokens, strict=True)):
            edges = np.arange((count := -(-tokens // longest)) + 1)
            starts = edges[:-1] * len(stream) // count + epoch * (tokens // count)
            parts.append([np.full(count, index), starts, np.diff(edges * tokens // count)])
        mixed, rng = copy(self), np.random.default_rng([seed, epoch, 2])
        mixed._streams = [stream.of_epoch(seed, epoch) for stream in self._streams]
        mixed._stretches = rng.permutation(np.concatenate(parts, axis=1), axis=1)
        mixed._stretches[2] = mixed._stretches[2].cumsum()
        return mixed

    def read(self, start: int, length: int) -> Ids:
        (owners, starts, ends), pieces = self._stretches, []
        while length:
            start %= len(self)
            at = int(np.searchsorted(ends, start, side="right"))
            first = starts[at] + start - (ends[at - 1] if at else 0)
            size = int(min(length, ends[at] - start))
            pieces.append(self._streams[owners[at]].read(int(first), size))
            start, length = start + size, length - size
        return np.concatenate(pieces)
