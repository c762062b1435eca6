"""Finds each n-gram's suffix, and from it the back-off weights that make a context sum to 1."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from nextword.jit import allocating_kernel
from nextword.ngram.tree.layout import Index, Level, Values
from nextword.ngram.tree.levels import owners_of

Mask = NDArray[np.bool_]

LEAST_MASS = 1e-7  # below this, 1 minus a sum of 32-bit probabilities is only rounding error


def suffix_rows(levels: list[Level], depth: int, vocabulary: int) -> Index:
    """Return each n-gram's suffix as a row of the level above, or at depth 1 as a word."""
    return find_suffixes(levels, depth, vocabulary)[0] if depth > 1 else levels[0].successors


def find_suffixes(levels: list[Level], depth: int, vocabulary: int) -> tuple[Index, Mask]:
    """From depth 2, also return which suffixes these levels lack. Their rows are only in range."""
    shorter, level = levels[depth - 2 : depth]
    above = shorter.first_child, shorter.first_successor, shorter.successors
    return _suffixes(*above, level.first_successor, level.successors, vocabulary)


def normalising_backoffs(level: Level, chances: Values, suffixes: Index, shorter: Values) -> Values:
    """Return the log weights for n-grams with these `chances`, whose suffixes' are in `shorter`."""
    owners, nodes = owners_of(level.first_successor), len(level.words)
    spare = np.maximum(spare_masses(chances, owners, suffixes, shorter, nodes), LEAST_MASS)
    return np.log(spare[:, 0] / spare[:, 1]).astype(np.float32)


@allocating_kernel
def spare_masses(
    chances: Values, owners: Index, suffixes: Index, shorter: Values, nodes: int
) -> NDArray[np.float64]:
    """Return, by node, what its unlisted words get from it and from its parent. Both may be 0."""
    spare = np.ones((nodes, 2))
    for row in range(len(chances)):
        spare[owners[row], 0] -= chances[row]
        spare[owners[row], 1] -= shorter[suffixes[row]]
    return spare


@allocating_kernel
def _suffixes(
    first_child: Index,
    first_shorter: Index,
    shorter: Index,
    first_row: Index,
    words: Index,
    vocabulary: int,
) -> tuple[Index, Mask]:
    suffixes, is_missing = np.empty(len(words), np.uint32), np.empty(len(words), np.bool_)
    row_after = np.zeros(vocabulary, np.uint32)  # by word, 1 more than its latest row in `shorter`
    for parent in range(len(first_child) - 1):
        first = first_shorter[parent]
        for row in range(uint64(first), uint64(first_shorter[parent + 1])):
            row_after[shorter[row]] = row + uint64(1)
        start, end = first_row[first_child[parent]], first_row[first_child[parent + 1]]
        for row in range(uint64(start), uint64(end)):
            after = row_after[words[row]]
            suffixes[row], is_missing[row] = max(after, 1) - 1, after <= first
    return suffixes, is_missing
