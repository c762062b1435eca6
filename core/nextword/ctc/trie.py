"""A trie over the bytes of words, for the lexicon and for hot words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.layout import NODE, NONE, Records
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import Bytes, frozen, view
from nextword.text.vocabulary.spellings import Spellings


def build_trie(
    spellings: Spellings, ids: NDArray[np.int64], shares: NDArray[np.float64]
) -> Records:
    """Return the `NODE`s of the words `ids`, level by level. `shares` are probabilities by id.

    Of several words with one spelling, the node names the likeliest.
    """
    ids = ids[spellings.take(ids).argsort()]
    offsets, text = spellings.take(ids)
    nodes = np.empty(len(text) + 1, NODE)
    spans = np.empty((len(nodes), 3), np.int32)
    return nodes[: _fill(frozen(offsets), view(text), ids, shares[ids], nodes, spans)].copy()


@kernel
def _fill(
    offsets: NDArray[np.int64],
    text: Bytes,
    ids: NDArray[np.int64],
    shares: NDArray[np.float64],
    nodes: Records,
    spans: NDArray[np.int32],
) -> int:
    """A row of `spans` has the range of the sorted words under a node, and the node's depth."""
    spans[0, 0], spans[0, 1], spans[0, 2], nodes[0]["byte"] = 0, len(ids), 0, 0
    at, size = 0, 1
    while at < size:
        node, depth, total, best = nodes[at], spans[at, 2], 1e-30, -1.0
        node.first_child, node.children, node.word = size, 0, NONE
        for row in range(spans[at, 0], spans[at, 1]):
            total += shares[row]
            place = offsets[row] + depth
            if place == offsets[row + 1]:
                if shares[row] > best:
                    node.word, best = ids[row], shares[row]
                continue
            if not node.children or nodes[size - 1].byte != text[place]:
                nodes[size].byte, spans[size, 0], spans[size, 2] = text[place], row, depth + 1
                node.children, size = node.children + 1, size + 1
            spans[size - 1, 1] = row + 1
        node.logprob = np.log(total)
        at += 1
    return size


@helper
def child(nodes: Records, node: int, byte: int) -> Any:
    first, size = np.int64(nodes[node].first_child), np.int64(nodes[node].children)
    while size > 1:
        half = size >> 1
        first += half * (nodes[np.uint64(first + half)].byte <= byte)
        size -= half
    return first if size and nodes[np.uint64(first)].byte == byte else NONE


@kernel
def find(nodes: Records, text: Bytes) -> int:
    """Return the word that `text` spells, or NONE."""
    node = 0
    for byte in text:
        node = child(nodes, node, byte)
        if node == NONE:
            return NONE
    return nodes[node].word
