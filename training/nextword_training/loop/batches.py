"""Batches as a pure function of the seed, the global lane and the step.

A batch is an int32 array (4, time, lanes) of inputs, targets, keep flags and divisors. A keep
flag of 0 resets the lane's state first. A token's divisor is the count of real tokens in the
step over all ranks, or 0 for padding and for text that is left out.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from nextword_training.loop.streams import SKIPPED, Stream

Ints = NDArray[np.int64]
_BLOCK_TOKENS = 2**18  # read at a time; bounds the memory, whatever the corpus's size
_LONGEST_SENTENCE = 256  # tokens; a longer sentence is split for training
_COUNTED_BLOCKS = 16  # of a longer stream, only this many are read to learn the steps in an epoch


@dataclass(kw_only=True)
class Batches(ABC):
    stream: Stream
    eos_id: int
    lanes: int  # over all ranks
    bptt_steps: int
    seed: int
    rank: int = 0
    ranks: int = 1

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def _epoch(self, epoch: int, first_step: int) -> Iterator[NDArray[np.int32]]: ...

    def rest_of_epoch(self, first_step: int) -> Iterator[NDArray[np.int32]]:
        """Yield this rank's batches from `first_step` to its epoch's end, in stacks of one shape.

        From an object store, it reads one stack ahead.
        """
        blocks = self._epoch(*divmod(first_step, self.steps_per_epoch))
        if not self.stream.is_remote:
            yield from blocks
            return
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, blocks, None)
            while (block := coming.result()) is not None:
                coming = thread.submit(next, blocks, None)
                yield block

    def own_lanes(self, lanes: int) -> Ints:
        """Return this rank's lanes. All ranks get as many; numbers from `lanes` up are padding."""
        each = -(-lanes // self.ranks)
        return np.arange(self.rank * each, (self.rank + 1) * each)


@dataclass(kw_only=True)
class StreamBatches(Batches):
    """Lanes of running text. Each lane reads its own contiguous range of the stream."""

    reset_share: float
    shift: bool  # rotate the stream in each epoch, so that the windows fall in new places

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.stream) // (self.lanes * self.bptt_steps))

    def _epoch(self, epoch: int, first_step: int) -> Iterator[NDArray[np.int32]]:
        size, window, own = len(self.stream), self.bptt_steps, self.own_lanes(self.lanes)
        lane_tokens = self.steps_per_epoch * window
        rotation, salt = np.random.default_rng([self.seed, epoch]).integers([size, 2**62]).tolist()
        rotation, stream = rotation * self.shift, self.stream.of_epoch(self.seed, epoch)
        block_steps = max(1, _BLOCK_TOKENS // (len(own) * window))
        for step in range(first_step, self.steps_per_epoch, block_steps):
            steps = min(block_steps, self.steps_per_epoch - step)
            along = np.arange(step * window, (step + steps) * window)[:, None]
            places = own * lane_tokens + along  # (time, lanes)
            rows = stream.read_each((rotation + places[0] - 1).tolist(), len(along) + 1)
            ids = np.stack(rows, axis=1)
            ids[is_skipped := ids == SKIPPED] = self.eos_id
            resets = (ids[:-1] == self.eos_id) & (_uniform(places + salt) < self.reset_share)
            left = size - np.arange(self.lanes) * lane_tokens - along[::window]  # (steps, lanes)
            divisors = np.repeat(left.clip(0, window).sum(axis=1), window)[:, None]
            is_real = (places < size) & ~is_skipped[1:]
            keep = ~resets & (along > 0) & ~is_skipped[:-1]
            parts = [ids[:-1], ids[1:], keep, divisors * is_real]
            shaped = [part.reshape(steps, window, -1) for part in parts]
            yield np.stack(shaped, axis=1, dtype=np.int32, casting="unsafe")


def _uniform(keys: Ints) -> NDArray[np.float64]:
    """Hash each key to a pseudo-random number in [0, 1), by SplitMix64."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits >> np.uint64(11)) / 2.0**53


@dataclass(kw_only=True)
class SentenceBatches(Batches):
    """Batches of about `lanes * bptt_steps` tokens: one sentence a lane, of similar lengths."""

    @property
    def steps_per_epoch(self) -> int:
        return sum(self._first_block_steps)

    @cached_property
    def _first_block_steps(self) -> list[int]:
        return self._block_steps(self.stream.of_epoch(self.seed, 0))

    def _block_steps(self, stream: Stream) -> list[int]:
        """Return each block's steps. In a long stream, all get the mean of a sample."""

        def steps(block: int) -> int:
            return max(1, len(self._buckets(np.sort(self._sentences(stream, block)[2])[::-1])))

        whole, rest = divmod(len(stream), self._block_tokens)
        if whole + bool(rest) <= _COUNTED_BLOCKS:
            return [steps(block) for block in range(whole + bool(rest))]
        sample = [steps(at * whole // _COUNTED_BLOCKS) for at in range(_COUNTED_BLOCKS)]
        return [-(-sum(sample) // _COUNTED_BLOCKS)] * whole + [steps(whole)] * bool(rest)

    @property
    def _block_tokens(self) -> int:
        """A block holds several batches, or they could not be of like lengths."""
        return max(_BLOCK_TOKENS, 8 * self.lanes * self.bptt_steps)

    def _sentences(self, stream: Stream, block: int) -> tuple[NDArray[np.uint32], Ints, Ints]:
        """Return ids around a block, and the input starts and lengths of sentences begun in it."""
        first = block * self._block_tokens
        size = min(self._block_tokens, len(stream) - first)
        margin = _LONGEST_SENTENCE
        ids = stream.read(first - 1 - margin, size + 2 * margin + 1)
        ids[is_skipped := ids == SKIPPED] = self.eos_id
        places = np.arange(len(ids))
        # Split long sentences at fixed positions of the stream, so that adjacent blocks agree.
        is_start = ids == self.eos_id
        since = places - np.maximum.accumulate(np.where(is_start, places, -margin))
        half = _LONGEST_SENTENCE // 2
        is_start |= (since >= half) & ((places + first - margin) % half == 0)
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(ids) - 1)
        inside = (starts >= margin) & (starts < margin + size)
        inside[inside] = ~is_skipped[starts[inside] + 1]
        return ids, starts[inside], lengths[inside]

    def _buckets(self, falling_lengths: Ints) -> list[tuple[int, int, int]]:
        """Return each batch's first sentence, lanes and width, rounded up to keep shapes few."""
        buckets, first = [], 0
        while first < len(falling_lengths):
            longest = int(falling_lengths[first])
            grain = max(2, 1 << max(0, longest.bit_length() - 3))
            width = -(-longest // grain) * grain
            buckets.append((first, max(1, self.lanes * self.bptt_steps // width), width))
            first += buckets[-1][1]
        return buckets

    def _epoch(self, epoch: int, first_step: int) -> Iterator[NDArray[np.int32]]:
        """A shuffled stream's epochs vary in steps, so each is cut or wraps around to fit."""
        return islice(self._cycle(epoch, first_step), self.steps_per_epoch - first_step)

    def _cycle(self, epoch: int, skip: int) -> Iterator[NDArray[np.int32]]:
        seed, stream = [self.seed, epoch], self.stream.of_epoch(self.seed, epoch)
        steps = self._first_block_steps if stream is self.stream else self._block_steps(stream)
        for block in cycle(np.random.default_rng(seed).permutation(len(steps)).tolist()):
            if skip < steps[block]:
                rng = np.random.default_rng([*seed, block])
                yield from self._block(stream, block, rng, range(skip, steps[block]))
            skip = max(0, skip - steps[block])

    def _block(
        self, stream: Stream, block: int, rng: np.random.Generator, steps: range
    ) -> Iterator[NDArray[np.int32]]:
        """Yield some of a block's batches. They repeat if there are fewer than its steps."""
        ids, starts, lengths = self._sentences(stream, block)
        if not len(starts):  # all its text is left out, so its batches are padding
            starts, lengths = np.zeros((2, 1), np.int64)
        order = np.lexsort([rng.random(len(lengths)), -lengths])
        starts, lengths = starts[order], lengths[order]
        buckets = rng.permutation(self._buckets(lengths.clip(min=1))).tolist()
        for first, lanes, width in (buckets[step % len(buckets)] for step in steps):
            own, along = self.own_lanes(lanes), np.arange(width)[:, None]
            members = np.minimum(first + own, len(starts) - 1)
            is_real = (own < lanes) & (first + own < len(starts)) & (along < lengths[members])
            places = np.where(is_real, starts[members] + along, 0)
            divisors = is_real * lengths[first : first + lanes].sum()
            keep = np.broadcast_to(along > 0, places.shape)
            parts = [ids[places], ids[places + 1], keep, divisors]
            yield np.stack(parts, dtype=np.int32, casting="unsafe")[None]
