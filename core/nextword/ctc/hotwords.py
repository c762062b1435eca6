"""Finds hot words and phrases in a text as it is spelled, by Aho and Corasick's automaton.

The automaton reads a space, then the text's bytes with a space after each word. A phrase's pattern
has a space at each end, so it matches only whole words, except in a script without spaces.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.layout import HOT, NONE, Records
from nextword.ctc.lexicon import Lexicon
from nextword.ctc.trie import build_trie, child
from nextword.errors import listed
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import SPACE
from nextword.progress import note
from nextword.text.tokenizers.characters import normalized
from nextword.text.tokenizers.properties import is_unspaced
from nextword.text.vocabulary.spellings import Spellings

_PUNCTUATION = ',.?!;:"'
_READ_AS = np.array([SPACE if chr(byte) in _PUNCTUATION else byte for byte in range(256)], np.uint8)
_WORD = re.compile(rf"[^\s{_PUNCTUATION}]+")


class Hotwords(NamedTuple):
    nodes: Records  # NODE
    scores: Records  # HOT
    start: int  # the node after the first space


def compile_hotwords(
    lexicon: Lexicon, phrases: Sequence[str], bonus: float, byte_cost: float
) -> Hotwords:
    """Build the automaton in which each phrase earns `bonus`.

    A word that the model lacks is hot even outside its phrase, and is also refunded the `byte_cost`
    that it pays for each byte of its spelling.
    """
    refunds: dict[str, float] = {}  # by pattern
    unspellable = []
    for phrase, folded in zip(phrases, lexicon.folded(phrases), strict=True):
        words = _WORD.findall(_respelled(folded, lexicon.letters))
        if not set("".join(words).encode()) <= lexicon.letters:
            unspellable.append(repr(phrase))
        elif words:
            refunds.setdefault(_pattern(words), 0.0)
            for word in words:
                if not any(map(is_unspaced, word)) and lexicon.lacks(word.encode()):
                    refunds[f" {word} "] = byte_cost * (len(word.encode()) + 1)
    if unspellable:
        note(f"The labels cannot spell these hot words, so respell them: {listed(unspellable)}.")
    patterns = Spellings.of(refunds)
    nodes = build_trie(patterns, np.arange(patterns.size), np.ones(patterns.size))
    scores, depths = np.zeros(len(nodes), HOT), np.zeros((2, len(nodes)), np.int64)
    _link(nodes, scores, depths, np.array([*refunds.values()]), float(bonus))
    has_space = len(nodes) > 1 and nodes[1]["byte"] == SPACE  # which sorts before any letter
    return Hotwords(nodes, scores, int(has_space))


def _respelled(text: str, letters: set[int]) -> str:
    """Where the labels lack a character, drop its accents, or make a space of a symbol."""

    def respell(character: str) -> str:
        if set(character.encode()) <= letters:
            return character
        return unicodedata.normalize("NFD", character)[0] if character.isalnum() else " "

    is_plain = set(text.encode()) - {SPACE} <= letters
    return text if is_plain else "".join(map(respell, normalized("NFC", text)))


def _pattern(words: list[str]) -> str:
    text = " ".join(words)
    return " " * (not is_unspaced(text[0])) + text + " " * (not is_unspaced(text[-1]))


@helper
def follow(nodes: Records, scores: Records, node: int, byte: int) -> int:
    """Return the automaton's node after it has read `byte` at `node`."""
    while True:
        found = child(nodes, node, _READ_AS[byte])
        if found != NONE or node == 0:
            return max(found, 0)
        node = scores[node].fallback


@kernel
def _link(
    nodes: Records,
    scores: Records,
    depths: NDArray[np.int64],
    refunds: NDArray[np.float64],
    bonus: float,
) -> None:
    """Fill `scores`. `depths` gets each node's bytes, and those of the nearest pattern below it."""
    for node in range(len(nodes)):
        for below in range(nodes[node].first_child, nodes[node].first_child + nodes[node].children):
            own, byte = scores[below], nodes[below].byte
            depths[0, below] = depths[0, node] + (node > 0 or byte != SPACE)
            own.fallback = follow(nodes, scores, scores[node].fallback, byte) if node else 0
            own.gain = scores[own.fallback].gain
            if nodes[below].word != NONE:
                own.gain += bonus + refunds[nodes[below].word]
    for node in range(len(nodes) - 1, 0, -1):
        nearest = 1 << 40
        for below in range(nodes[node].first_child, nodes[node].first_child + nodes[node].children):
            word = nodes[below].word
            nearest = min(nearest, depths[1, below] if word == NONE else depths[0, below])
            scores[node].is_excused |= scores[below].is_excused | (
                word != NONE and refunds[word] > 0
            )
        depths[1, node] = nearest
        scores[node].credit = bonus * depths[0, node] / nearest if nodes[node].children else 0.0
    for node in range(1, len(nodes)):  # shorter suffixes come first
        own, suffix = scores[node], scores[scores[node].fallback]
        own.credit, own.is_excused = (
            max(own.credit, suffix.credit),
            own.is_excused | suffix.is_excused,
        )
