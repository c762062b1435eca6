"""Adds up a text's repeated records before the shuffle, where that costs less than it saves."""

import numpy as np
from numba import uint32
from numpy.typing import NDArray

from nextword.jit import kernel
from nextword.ngram.counting.count_tables import Counts
from nextword.ngram.tree.layout import Index
from nextword.ngram.tree.sharding import Records

_BUCKETS = 1 << 16  # few enough to stay in a core's cache
_PROBE_RECORDS = 1 << 16
_LEAST_SAVING = 0.3  # of the records; prose at order 5 saves under 0.1, and source code 0.6


def fold_repeats(records: Records) -> tuple[Records, Counts | None]:
    """Return fewer, weighted records with the same counts, or else the same records and None.

    A repeat is found only while a small hash table still remembers the earlier record.
    """
    probe = _weights(np.ascontiguousarray(records[:, :_PROBE_RECORDS]))
    if np.count_nonzero(probe) >= (1 - _LEAST_SAVING) * len(probe):
        return records, None
    weights = _weights(records)
    kept = np.flatnonzero(weights != 0)
    return records.take(kept, axis=1), weights[kept].astype(np.int64)


def _weights(records: Records) -> Index:
    earlier, differences = np.zeros((2, records.shape[1]), np.uint32)
    weights = np.ones(records.shape[1], np.uint32)
    _find_earlier(records, np.zeros(_BUCKETS, np.uint32), earlier)
    _pass_weights_on(records.view(np.uint32), earlier, differences, weights)
    return weights


@kernel
def _find_earlier(records: Records, buckets: Index, earlier: Index) -> None:
    """Set `earlier` to the index of the previous record in the same hash bucket, or else to 0."""
    for words in records:
        for at in range(len(earlier)):
            mixed = uint32((earlier[at] ^ uint32(words[at])) * uint32(0x9E3779B1))
            earlier[at] = mixed ^ mixed >> uint32(16)
    for at in range(len(earlier)):
        bucket = earlier[at] & uint32(_BUCKETS - 1)
        earlier[at], buckets[bucket] = buckets[bucket], at


@kernel
def _pass_weights_on(
    records: NDArray[np.uint32], earlier: Index, differences: Index, weights: Index
) -> None:
    """Move the weight of each record's `earlier` record onto it, where the two are equal."""
    for words in records:
        for at in range(len(earlier)):
            differences[at] |= words[at] ^ words[earlier[at]]
    for at in range(1, len(earlier)):
        held = weights[earlier[at]]
        moved = held * uint32(differences[at] == 0)
        weights[earlier[at]], weights[at] = held - moved, 1 + moved
