"""Arranges a batch of token spans as a tree, so that a prefix that they share is read once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.int64]
Levels = list[tuple[Index, Index]]


def span_groups(offsets: Index, tokens: int) -> Iterator[Index]:
    """Yield the offsets of runs of consecutive spans: at most `tokens` tokens, or one long span."""
    first = 0
    while first < len(offsets) - 1:
        last = max(int(np.searchsorted(offsets, offsets[first] + tokens, "right")) - 1, first + 1)
        yield offsets[first : last + 1]
        first = last


def prefix_tree(ids: Index, offsets: Index) -> tuple[Levels, Index]:
    """Return the tree of the spans' distinct proper prefixes, and the prefix before each token.

    A level holds the prefixes of one length, as their parents' indices in the level before and
    their last ids. Prefixes are numbered level by level, and the empty one is 0.
    """
    levels, nodes, count, base = [], np.zeros(len(ids), np.int64), 1, int(ids.max()) + 1
    places, ends, parents = offsets[:-1], offsets[1:], np.zeros(len(offsets) - 1, np.int64)
    while (goes_on := places + 1 < ends).any():
        places, ends = places[goes_on], ends[goes_on]
        keys, parents = np.unique(parents[goes_on] * base + ids[places], return_inverse=True)
        levels.append((keys // base, keys % base))
        places = places + 1
        nodes[places], count = count + parents, count + len(keys)
    return levels, nodes
