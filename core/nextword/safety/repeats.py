"""Finds the counts above 1 that a single sentence can account for.

A sentence may hold an n-gram several times, and a source's weight multiplies all its counts. A
row's weight is different: it says how many times the sentence was seen.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes, distinct
from nextword.executor import Executor
from nextword.jit import allocating_kernel
from nextword.jit.byte_ops import frozen, mix
from nextword.query.ranking import Ids
from nextword.safety.support import Mask
from nextword.safety.table import HASH_BITS, SEED, VALUE_BITS, Entries
from nextword.safety.writing import executor_for, ngram_hashes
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

    def places_in(self, counted: Entries) -> NDArray[np.int64]:
        """Return where a count is that of a sentence which repeats its n-gram.

        `counted` must be sorted, and is as `with_counts` gives it.
        """
        if not len(counted):
            return np.empty(0, np.int64)
        ends = np.array([counted[0] & HASH_BITS, counted[-1] | VALUE_BITS])
        own = self.entries[slice(*np.searchsorted(self.entries, ends, "right"))]
        units = self.units.astype(np.uint64)[:, None]
        scaled = own & HASH_BITS | (own & VALUE_BITS) * units & VALUE_BITS
        places = np.searchsorted(counted, scaled).clip(max=len(counted) - 1)
        return places[counted[places] == scaled]

    def lone_words(self, vocabulary: Vocabulary, counts: Counts) -> Mask:
        """Whether each word occurs in one sentence only. The markers never count as lone."""
        is_lone = np.isin(counts, self.units)
        words = np.flatnonzero(~is_lone & (counts > 1) & (counts <= self.most))
        hashes = ngram_hashes(vocabulary.table[1], words)
        order = np.argsort(counted := with_counts(hashes, counts[words], self.most))
        is_lone[words[order[self.places_in(counted[order])]]] = True
        is_lone[vocabulary.marker_ids] = False
        return is_lone


def with_counts(hashes: Hashes, counts: Counts, most: int) -> Entries:
    """Return entries whose values are the low bits of the counts, or 0 for a count above `most`."""
    return hashes & HASH_BITS | (counts * (counts <= most)).view(np.uint64) & VALUE_BITS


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
    keys, ends = words.table[1], np.append(np.flatnonzero(ids == words.eos_id) + 1, len(ids))
    longest = int(np.diff(ends, prepend=0).max())
    pairs = np.zeros(1 << max(4 * longest, 4096).bit_length(), np.int32)
    tallies = np.zeros((len(words), 3), np.int32)
    entries = _repeats(frozen(ids), ends, longest, keys, order, pairs, tallies)
    alone = np.flatnonzero((tallies[:, 0] > 1) & (tallies[:, 1] == 1))
    hashes = ngram_hashes(keys, alone)
    entries = np.append(entries, with_counts(hashes, tallies[alone, 0].astype(np.int64), len(ids)))
    scratch.write_arrays(name := f"repeats/{index}", {"entries": distinct(entries)})
    return name


@allocating_kernel
def _repeats(
    ids: Ids,
    ends: NDArray[np.int64],
    longest: int,
    keys: Keys,
    order: int,
    pairs: NDArray[np.int32],
    tallies: NDArray[np.int32],
) -> Entries:
    """Return an entry for each n-gram of two words or more that a sentence holds more than once.

    `tallies` gains each word's count, its number of sentences, and the end of the last of those.
    `pairs` is a hash table of where the sentence's bigrams end. An earlier place is a free slot.
    """
    found, total = np.empty(len(ids) * order // 2 + 1, np.uint64), 0  # only written pages count
    places, slots = np.empty(longest + 2, np.int64), np.empty(longest, np.int64)
    hashes, listed = np.empty(longest, np.uint64), np.empty(4 * longest, np.uint64)
    counts, is_placed = np.empty(4 * longest, np.int32), np.zeros(len(ids), np.bool_)
    start, last_pair = 0, uint64(len(pairs) - 1)
    for end in ends:
        live, before = 0, uint64(len(keys))
        for at in range(start, end):
            word = uint64(ids[uint64(at)])
            tallies[word, 0] += 1
            tallies[word, 1] += tallies[word, 2] != end
            tallies[word, 2] = end
            pair = (before << uint64(32) | word) * SEED >> uint64(32) & last_pair
            while pairs[pair] > start:
                seen = uint64(pairs[pair])
                if ids[seen] == word and ids[seen - uint64(1)] == before:
                    places[live], places[live + 1] = at, seen
                    live, is_placed[seen] = live + 2 - is_placed[seen], True
                    break
                pair = pair + uint64(1) & last_pair
            else:
                pairs[pair] = at
            before = word
        for row in range(live):
            hashes[row] = mix(SEED, keys[ids[places[row]]])
        for depth in range(1, order):  # Only a repeated n-gram can end a longer one that repeats.
            if live < 2:
                break
            mask, kept = 3, 0
            while mask < 2 * live - 1:
                mask = 2 * mask + 1
            for slot in range(mask + 1):
                counts[slot] = 0
            for row in range(live):
                hashes[row] = hashed = mix(hashes[row], keys[ids[uint64(places[row] - depth)]])
                slot = int64(hashed) & mask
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
        start = end
    return found[:total]
