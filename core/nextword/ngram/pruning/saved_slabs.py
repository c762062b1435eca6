"""Keeps what pruning needs of each slab in a scratch file, so that later phases only loop over it.

Values then pass between a context and the n-gram that spells it as plain arrays of numbers, in an
order that both slabs know.
"""

from typing import Any, NamedTuple

import numpy as np

from nextword.ngram.slabs import Slabs, links, packets
from nextword.ngram.slabs.packets import Column, Counts
from nextword.ngram.tree.layout import ROOT_FILE, Index, Values
from nextword.ngram.tree.levels import owners_of
from nextword.ngram.tree.suffixes import suffix_rows


class Links(NamedTuple):
    """A slab's nodes of one depth, and their successors (its rows). Depth 0 has only `chances`."""

    chances: Values  # (rows,) p(w | h)
    owners: Index  # (rows,) the node of h
    suffixes: Index  # (rows,) a row of the depth above
    asked: Index  # the rows that are contexts, by the slab that has each as a node
    asked_counts: Counts
    sent: Index  # the nodes, by the slab that has each as a row; at depth 1, each node's word
    sent_counts: Counts
    borrowed: Counts  # the stub's number of rows, if node 0 is one
    parents: Index  # (nodes,)
    weights: Values  # (nodes,) the back-off, not as a log


_KINDS = tuple(map(np.dtype, ["f4", "u4", "u4", "u4", "i8", "u4", "i8", "i8", "u4", "f4"]))
_NOTHING = Links(*(np.empty(0, kind) for kind in _KINDS))


def find_prefixes(slabs: Slabs, slab: int) -> list[int]:
    """The first phase: ask for each context's row. Return the numbers of n-grams from order 2."""
    part = slabs.read(slab, verifies=True)
    if asked := list(links.requests(slabs, part)):
        slabs.send(slab, "requests", [Column(each.hashes, each.counts) for each in asked])
        kept = [array for each in asked for array in (each.nodes, each.counts)]
        packets.write_arrays(slabs.own(slab), "sent", kept)
    return [len(level.successors) - part.borrowed(at) for at, level in enumerate(part.levels, 1)]


def write_links(slabs: Slabs, slab: int) -> list[Links]:
    """Answer the requests, and write and return the slab's links of every depth."""
    part, linked = slabs.read(slab), slabs.order - 2
    sent, wanted = list[Any]([part.levels[0].words, _NOTHING.sent_counts]), []
    if linked:
        sent += packets.read_arrays(slabs.own(slab), "sent", 0, *["u4", "i8"] * linked)
        wanted = slabs.receive(slab, "requests", linked, 0, *["u8"] * linked)
    unigrams = slabs.stored.data.read_arrays(ROOT_FILE)["logprobs"]
    found = [_NOTHING._replace(chances=np.exp(unigrams))]
    for depth, (parents, hashes) in enumerate(links.node_hashes(part.levels), 1):
        level, asked = part.levels[depth - 1], (_NOTHING.asked, _NOTHING.asked_counts)
        owners = owners_of(level.first_successor)
        if depth <= linked:
            keys, counts = wanted[depth - 1]
            asked = links.matching_rows(slabs, level.successors, owners, hashes, keys), counts
        # A node without successors passes on all that it gets, whatever weight a file gave it.
        weights = np.exp(np.where(np.diff(level.first_successor) > 0, level.backoffs, 0))
        rows = np.exp(level.logprobs), owners, suffix_rows(part.levels, depth, slabs.words)
        borrowed = np.array([part.borrowed(depth)] * (depth <= part.stubs), np.int64)
        nodes = sent[2 * depth - 2], sent[2 * depth - 1], borrowed, parents, weights
        found.append(Links._make([*rows, *asked, *nodes]))
    packets.write_arrays(slabs.own(slab), "links", [array for each in found for array in each])
    return found


def read_links(slabs: Slabs, slab: int, first: int, last: int) -> list[Links]:
    """Return the links of the depths from `first` to `last`."""
    width, kinds = len(_KINDS), _KINDS * (last + 1 - first)
    arrays = packets.map_arrays(slabs.own(slab), "links", width * first, *kinds)
    return [Links(*arrays[at : at + width]) for at in range(0, len(arrays), width)]


def read_chances(slabs: Slabs, slab: int, depth: int) -> Values:
    return packets.map_arrays(slabs.own(slab), "links", len(_KINDS) * depth, "f4")[0]


def read_borrowed(slabs: Slabs, slab: int, depth: int) -> int:
    column = len(_KINDS) * depth + Links._fields.index("borrowed")
    return int(packets.read_arrays(slabs.own(slab), "links", column, "i8")[0].sum())
