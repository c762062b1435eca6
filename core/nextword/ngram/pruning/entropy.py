"""Computes each n-gram's worth: the relative rise in perplexity if it alone were dropped.

That is the frequency of its context times the relative entropy between the context's distribution
with it and without it (Stolcke, 1998). The `stolcke` ranking takes the frequency from the chain
rule. But the lower orders of a Kneser-Ney model are not frequencies, so the `steady` ranking uses
the context's steady-state frequency in text that the model generates. It also discounts an n-gram
that was seen once by chance, whose probability the model overestimates.

Each worth is at least 0, and is raised to that of any n-gram whose prefix or suffix it is. That
takes a phase for each order, from the highest down.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.indexing import gather
from nextword.executor import Executor
from nextword.jit import cached_jit, kernel
from nextword.ngram.pruning.frequencies import Frequencies
from nextword.ngram.pruning.saved_slabs import read_borrowed, read_chances, read_links
from nextword.ngram.slabs import Slabs, owner_of, packets
from nextword.ngram.slabs.packets import Column
from nextword.ngram.tree.layout import Index, Values, bound
from nextword.ngram.tree.suffixes import LEAST_MASS, spare_masses

# An n-gram keeps half of its worth if it adds this many occurrences to a text that has as many
# tokens as the model has n-grams. Its trust falls with the fourth power below that.
_TRUSTED_OCCURRENCES = 0.5
_LEAST_CHANCE, _MOST_WORTH = 1e-38, 1e30


def write_worths(frequencies: Frequencies, ngrams: int, executor: Executor) -> None:
    slabs, trusted = frequencies.slabs, _TRUSTED_OCCURRENCES / ngrams * frequencies.is_steady
    for depth in range(slabs.order - 1, 0, -1):
        slabs.map(f"rank {depth + 1}-grams", partial(_rank, frequencies, trusted, depth), executor)


def read_worths(slabs: Slabs, slab: int, depth: int) -> Values:
    """Return the worths of the n-grams that a slab owns, so without the borrowed ones."""
    return packets.read_arrays(slabs.own(slab), f"worths-{depth}", 0, "f4")[0]


def _rank(frequencies: Frequencies, trusted: float, depth: int, slab: int) -> None:
    slabs = frequencies.slabs
    (links,), shorter = read_links(slabs, slab, depth, depth), read_chances(slabs, slab, depth - 1)
    if depth == slabs.order - 1:
        worths = np.zeros(len(links.chances), np.float32)
    else:
        (worths,) = packets.read_arrays(slabs.own(slab), f"worths-{depth + 1}", 1, "f4")
        prefixes, lent = slabs.receive(slab, f"needs-{depth + 1}", 2, 0, "f4", "f4")
        _raise_to(worths, links.asked, prefixes.values)
        if size := lent.counts.max():  # later slabs borrowed the last node's successors
            np.maximum(
                worths[-size:], lent.values.reshape(-1, size).max(axis=0), out=worths[-size:]
            )
    ngrams = links.chances, links.owners, links.suffixes, shorter
    nodes = frequencies.of_nodes(slab, depth, links, shorter)
    _own_worths(*ngrams, spare_masses(*ngrams, len(nodes)), nodes, trusted, worths)
    above = np.zeros(len(shorter) if depth > 1 else 0, np.float32)
    if depth > 1:
        nodes[:] = 0
        _raise_to(nodes, links.owners, worths)
        _raise_to(above, links.suffixes, worths)
        prefixes = Column(gather(nodes, links.sent), links.sent_counts)
        slabs.send(slab, f"needs-{depth}", [prefixes, _borrowed(slabs, slab, depth - 1, above)])
    own = worths[links.borrowed.sum() :]
    packets.write_arrays(slabs.own(slab), f"worths-{depth}", [own, above])


def _borrowed(slabs: Slabs, slab: int, depth: int, values: Values) -> Column:
    """Address the values of a depth's borrowed rows to the slab that owns those rows."""
    counts, path = np.zeros(len(slabs), np.int64), bound(slabs.bounds, slab)[:-1]
    if depth <= len(path):
        counts[owner_of(slabs.bounds, path[:depth])] = read_borrowed(slabs, slab, depth)
    return Column(values[: counts.sum()], counts)


@kernel
def _raise_to(worths: Values, places: Index, needs: Values) -> None:
    for at in range(len(places)):
        worths[places[at]] = max(worths[places[at]], needs[at])


@cached_jit(allocates=False, error_model="numpy")
def _own_worths(
    chances: Values,
    owners: Index,
    suffixes: Index,
    shorter: Values,
    spares: NDArray[np.float64],
    frequencies: Values,
    trusted: float,
    worths: Values,
) -> None:
    """Raise `worths` to the n-grams' own. One that adds the frequency `trusted` keeps half."""
    for row in range(len(chances)):
        node, chance = owners[row], np.float64(chances[row])
        below, frequency = max(shorter[suffixes[row]], _LEAST_CHANCE), max(frequencies[node], 0.0)
        spare, spare_below = max(spares[node, 0], LEAST_MASS), max(spares[node, 1], LEAST_MASS)
        backoff = (spare + chance) / (spare_below + below)  # once the n-gram is dropped
        divergence = chance * math.log(chance / (below * backoff))
        divergence += spare * math.log(spare / (spare_below * backoff))
        rise = frequency * divergence
        rise = rise + rise * rise / 2 if rise < 1e-4 else math.expm1(rise)
        if trusted:
            doubt = (trusted / (frequency * (chance - backoff * below))) ** 2
            rise /= 1 + doubt * doubt
        rise = min(rise, _MOST_WORTH) if rise > 0 else 0.0
        worths[row] = max(worths[row], np.float32(rise))
