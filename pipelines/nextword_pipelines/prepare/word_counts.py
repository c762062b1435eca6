"""Adds up the parts' word counts in tasks: a few lists at a time, and then by ranges of words."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nextword.executor import Executor
from nextword.jit.byte_ops import view
from nextword.storage.folder import Folder
from nextword.text.vocabulary import MARKERS, marker_table
from nextword.text.vocabulary.spellings import Spellings

WordCounts = tuple[Spellings, NDArray[np.int64]]  # the markers come first
Name = int | str  # of a list in the scratch folder; a part's list has the part's number

_FAN_IN = 32
_RANGES = 8
_FEW_WORDS = 200_000  # which the driver adds up sooner than it could start tasks
_LAST_KEY = 2**64 - 1  # above the sort key of any UTF-8


def write_words(scratch: Folder, name: Name, words: Spellings, counts: NDArray[np.int64]) -> None:
    scratch.write_arrays(f"words/{name}.arrow", {**words._asdict(), "counts": counts})


def read_words(scratch: Folder, name: Name) -> WordCounts:
    arrays = scratch.read_arrays(f"words/{name}.arrow")
    return Spellings(arrays["offsets"], view(arrays["text"])), arrays["counts"]


def _added(
    scratch: Folder, names: Sequence[Name], low: int = 0, high: int = _LAST_KEY
) -> WordCounts:
    """Return the markers, and then in order the counted words whose sort keys are in a range."""
    table, totals = marker_table(), np.zeros(len(MARKERS), np.int64)
    for words, counts in map(partial(read_words, scratch), names):
        keys = words.sort_keys(np.arange(words.size))
        rows = np.flatnonzero((keys >= np.uint64(low)) & (keys < np.uint64(high)) & (counts > 0))
        ids = table.add_words(*words.take(rows))
        totals = np.pad(totals, (0, table.size - len(totals)))
        totals[ids] += counts[rows]
    words = Spellings.in_table(table)
    order = words.argsort()
    order = np.append(np.arange(len(MARKERS)), order[order >= len(MARKERS)])
    return words.take(order), totals[order]


def _merge(scratch: Folder, task: tuple[str, Sequence[Name], int, int]) -> None:
    write_words(scratch, task[0], *_added(scratch, *task[1:]))


def count_words(scratch: Folder, names: Sequence[Name], executor: Executor) -> WordCounts:
    """Return the markers, and then the other words of the lists in the order of their bytes."""
    while len(names) > _FAN_IN:
        tasks = [
            (f"{start}-of-{len(names)}", names[start : start + _FAN_IN], 0, _LAST_KEY)
            for start in range(0, len(names), _FAN_IN)
        ]
        executor.map(f"merge {len(names)} word lists", partial(_merge, scratch), tasks, scratch)
        names = [task[0] for task in tasks]
    sample = read_words(scratch, names[0])[0] if names else Spellings.of([])
    if sample.size * len(names) <= _FEW_WORDS:
        return _added(scratch, names)
    keys = np.sort(sample.sort_keys(np.linspace(0, sample.size - 1, 64 * _RANGES, dtype=np.int64)))
    ranges = pairwise([0, *keys[64::64].tolist(), _LAST_KEY])
    tasks = [(f"range-{at}", names, low, high) for at, (low, high) in enumerate(ranges)]
    executor.map("merge word ranges", partial(_merge, scratch), tasks, scratch)
    lists, skip = [read_words(scratch, task[0]) for task in tasks], len(MARKERS)
    others = [Spellings(words.offsets[skip:], words.text) for words, _ in lists]
    counts = [sum(counts[:skip] for _, counts in lists), *(counts[skip:] for _, counts in lists)]
    return Spellings.joined([Spellings.of(MARKERS), *others]), np.concatenate(counts)
