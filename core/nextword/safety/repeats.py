"""Finds the counts above 1 that a single sentence can account for.

A sentence may hold an n-gram several times, and a source's weight multiplies all its counts. A
row's weight is different: it says how many times the sentence was seen.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes, distinct, is_among
from nextword.executor import Executor
from nextword.jit import allocating_kernel, kernel
from nextword.jit.byte_ops import frozen, mix
from nextword.query.ranking import Ids
from nextword.safety.support import Mask
from nextword.safety.table import HASH_BITS, SEED, VALUE_BITS, Entries
from nextword.safety.writing import executor_for
from nextword.storage import dataset
from nextword.storage.dataset import Dataset, read_shard
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.text.settings import weights_of
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Keys

REPEATS_FILE = "repeats.arrow"
_TASK_TOKENS = 1 << 22

Counts = NDArray[np.int64]


class Repeats(NamedTuple):
    entries: Entries  # sorted: an n-gram, and how many times some sentence holds it, if over once
    units: Counts  # what one occurrence counts for, in each source

    @classmethod
    def read(cls, stored: Stored) -> Self:
        """Count tables of release 0.1 have no such file, so each count is taken as it is."""
        if REPEATS_FILE not in stored.manifest.files:
            return cls(np.empty(0, np.uint64), np.ones(1, np.int64))
        with stored.data.reading(REPEATS_FILE):
            return cls(**stored.data.read_arrays(REPEATS_FILE))

    def write(self, data: Folder) -> dict[str, FileEntry]:
        return {REPEATS_FILE: data.write_arrays(REPEATS_FILE, self._asdict())}

    @property
    def most(self) -> int:
        """The highest count that one sentence can account for."""
        return int((self.entries & VALUE_BITS).max(initial=1)) * int(self.units.max())

    def are_repeats(self, counted: Entries) -> Mask:
        """Whether each n-gram's count is that of a sentence which repeats it. See `with_counts`."""
        found = np.zeros(len(counted), bool)
        if len(counted):
            ends = np.array([counted.min() & HASH_BITS, counted.max() | VALUE_BITS])
            own = self.entries[slice(*np.searchsorted(self.entries, ends, "right"))]
            for unit in self.units.astype(np.uint64):
                scaled = own & HASH_BITS | (own & VALUE_BITS) * unit & VALUE_BITS
                found |= is_among(counted, np.sort(scaled))
        return found

    def lone_words(self, vocabulary: Vocabulary, counts: Counts) -> Mask:
        """Whether each word occurs in one sentence only. The markers never count as lone."""
        is_lone = np.isin(counts, self.units)
        words = np.flatnonzero(~is_lone & (counts > 1) & (counts <= self.most))
        hashes = np.full(len(words), SEED)
        extend_hashes(hashes, vocabulary.table[1][words])
        is_lone[words] = self.are_repeats(with_counts(hashes, counts[words], self.most))
        is_lone[[vocabulary.unk_id, vocabulary.bos_id, vocabulary.eos_id]] = False
        return is_lone


def with_counts(hashes: Hashes, counts: Counts, most: int) -> Entries:
    """Return entries whose values are the low bits of the counts, or 0 for a count above `most`."""
    return hashes & HASH_BITS | (counts * (counts <= most)).view(np.uint64) & VALUE_BITS


@kernel
def extend_hashes(hashes: Hashes, keys: Keys) -> None:
    """Make each n-gram one word longer, given the key of the word before it."""
    for at in range(len(hashes)):
        hashes[at] = mix(hashes[at], keys[at])


def source_units(text: Dataset) -> Counts:
    weights = text.stored.manifest.settings.get("source_weights") or [1]
    return np.unique(weights_of(len(weights), weights))


def find_repeats(
    sources: Sequence[tuple[Stored | None, int]], order: int, scratch: Folder, executor: Executor
) -> Repeats:
    """Return the repeats of datasets, count tables and count files (None), each with its weight."""
    found, units, tasks = [np.empty(0, np.uint64)], [], list[tuple[Folder, list[str]]]()
    for stored, weight in sources:
        if stored and stored.manifest.kind == dataset.KIND:
            text = Dataset(stored)
            names, tokens = text.shard_names("train"), sum(text.shard_tokens("train"))
            step = max(len(names) * _TASK_TOKENS // max(tokens, 1), 1)
            tasks += [(stored.data, names[at : at + step]) for at in range(0, len(names), step)]
            units.append(source_units(text) * weight)
        elif stored:
            found.append((earlier := Repeats.read(stored)).entries)
            units.append(earlier.units * weight)
        else:
            units.append(np.array([weight]))
    task, numbered = partial(_write_repeats, order, scratch), list(enumerate(tasks))
    names = executor_for(tasks, executor).map("find repeats", task, numbered, scratch)
    found += [scratch.read_arrays(name)["entries"] for name in names]
    return Repeats(distinct(np.concatenate(found)), np.unique(np.concatenate(units)))


def _write_repeats(order: int, scratch: Folder, task: tuple[int, tuple[Folder, list[str]]]) -> str:
    index, (data, names) = task
    words = Vocabulary.load(data)
    ids = np.concatenate([read_shard(data, name, len(words)) for name in names])
    entries = _repeats(frozen(ids), words.table[1], words.eos_id, order)
    scratch.write_arrays(name := f"repeats/{index}", {"entries": distinct(entries)})
    return name


@allocating_kernel
def _repeats(ids: Ids, keys: Keys, eos: int, order: int) -> Entries:
    """Return an entry for each n-gram that a sentence holds more than once.

    Only a repeated n-gram can end a longer one that is repeated, so few positions stay in play.
    """
    size = len(ids)  # only the pages that are written take memory
    found, total = np.empty(size * order // 2 + 1, np.uint64), 0
    places, slots = np.empty(size + 2, np.int64), np.empty(size, np.int64)
    hashes, listed = np.empty(size, np.uint64), np.empty(4 * size, np.uint64)
    counts, first_seen = np.empty(4 * size, np.int32), np.zeros(len(keys), np.int32)
    start = live = 0
    for at in range(size):
        # `first_seen` is a word's first position in its sentence, plus 1, or minus that once the
        # position is in `places`.
        seen = first_seen[ids[at]]
        is_again = abs(seen) > start
        places[uint64(live)], places[uint64(live + 1)] = at, seen - 1
        live += is_again + (seen > start)
        first_seen[ids[at]] = -abs(seen) if is_again else at + 1
        if ids[at] != eos and at + 1 < size:
            continue
        for row in range(live):
            hashes[row] = SEED
        for depth in range(order):
            if live < 2:
                break
            mask, kept = 3, 0
            while mask < 2 * live - 1:
                mask = 2 * mask + 1
            for slot in range(mask + 1):
                counts[slot] = 0
            for row in range(live):
                hashes[row] = hashed = mix(hashes[row], keys[ids[uint64(places[row] - depth)]])
                slot = np.int64(hashed) & mask
                while counts[uint64(slot)] and listed[uint64(slot)] != hashed:
                    slot = slot + 1 & mask
                listed[uint64(slot)], slots[row] = hashed, slot
                counts[uint64(slot)] += 1
            for row in range(live):
                count = counts[uint64(slots[row])]
                found[uint64(total)] = hashes[row] & HASH_BITS | uint64(count) & VALUE_BITS
                total += count > 1
                counts[uint64(slots[row])] = -abs(count)  # so that it is listed once
                places[uint64(kept)], hashes[uint64(kept)] = places[row], hashes[row]
                kept += (abs(count) > 1) & (places[row] - depth > start)
            live = kept
        start, live = at + 1, 0
    return found[:total]
