"""Whole words from a model whose tokens are characters or subwords, by best-first search."""

import heapq
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.query.choosing import Chooser
from nextword.query.primitives import Predictor, State
from nextword.query.ranking import Logprobs, best
from nextword.query.slips import COSTS_NATS, FOLDED, capital_cost, corrections, may_slip
from nextword.text.codec import Codec
from nextword.text.folding import fold
from nextword.text.tokenizers import Tokenizer
from nextword.text.tokenizers.characters import is_han

_ROUNDS = 64  # a round adds one piece, so this also bounds a word's length
_NODES_PER_ROUND = 16
_LEAST_BRANCHES = 32
_SLIP_BRANCHES = 96


class Word(NamedTuple):
    rank: float  # `logprob` plus the log-probability that the word ends after `ids`
    logprob: float
    ids: tuple[int, ...]


class Pieces(NamedTuple):
    """Properties of the vocabulary's pieces. Each array is indexed by id."""

    texts: NDArray[np.str_]  # without a leading space
    folded: NDArray[np.str_]
    initials: NDArray[np.uint32]  # the first code point of `folded`, or 0
    is_single: NDArray[np.bool_]  # whether `folded` is one character
    is_usable: NDArray[np.bool_]  # not a marker, a control piece or part of a character
    is_glued: NDArray[np.bool_]  # usable, and written with no space before it
    extends: NDArray[np.bool_]  # glued, and makes the word before it longer


class _Node(NamedTuple):
    cost: float  # minus the log-probability of `ids`
    ids: tuple[int, ...]
    text: str
    prefix: str  # that the word must start with: as it was typed, or with a slip corrected
    may_slip: bool
    parent: State  # the state before the last of `ids`


def spells_words(tokenizer: Tokenizer) -> bool:
    return tokenizer.name == "char" or tokenizer.is_subword


def is_in_word(character: str) -> bool:
    """Whether it can be part of a longer word. Han characters and punctuation stand alone."""
    is_letter = unicodedata.category(character)[0] in "LMN" and not is_han(character)
    return is_letter or character in "'’-"


def word_tail(text: str) -> str:
    """Return the word at the end of `text`, or "" if it does not end with one."""
    return "".join(takewhile(is_in_word, reversed(text)))[::-1]


@lru_cache(maxsize=4)
def pieces_of(codec: Codec) -> Pieces:
    """Classify each piece by how it reads after a word."""
    vocabulary = codec.vocabulary
    written = [codec.mid_sentence([token]) for token in vocabulary]
    is_usable = np.array([bool(text) and "\ufffd" not in text for text in written])
    is_usable[vocabulary.marker_ids] = False
    is_glued = is_usable & [not text[:1].isspace() for text in written]
    extends = is_glued & [is_in_word(text[:1] or " ") for text in written]
    texts = np.array([text.lstrip() for text in written])
    folded = np.array([fold(text.lstrip()) for text in written])
    initials, is_single = folded.astype("U1").view(np.uint32), np.char.str_len(folded) == 1
    return Pieces(texts, folded, initials, is_single, is_usable, is_glued, extends)


def best_spelled_words(
    model: Predictor, state: State, k: int, prefix: str, before: str, chooser: Chooser
) -> list[Word]:
    """Return the `k` likeliest words for `prefix` that may follow `before`, in their best pieces.

    The search ends when no unfinished word can beat the k-th, or when its rounds are spent.
    """
    pieces, forgives = pieces_of(model.codec), chooser.is_typing and bool(prefix)
    follows_word = bool(word_tail(before.removesuffix(" ")))
    spelled = fold if forgives else str
    found: dict[str, Word] = {}
    for text, logprob in model.own_words(k, prefix, forgives):
        if text not in found and chooser.allows(before, text):
            found[text] = Word(logprob, logprob, _ids_after_a_word(model.codec, text))
    frontier: list[_Node] = []
    typed = spelled(prefix)
    nodes, states = [_Node(0.0, (), "", typed, forgives and may_slip(typed), None)], [state]
    for _ in range(_ROUNDS):
        for node, after, row in zip(nodes, states, model.next_logprobs(states), strict=True):
            rest = node.prefix[len(spelled(node.text)) :]
            if node.text and not rest and chooser.allows(before, node.text):
                is_folded = node.prefix == typed and not node.text.startswith(prefix)
                cost = node.cost + COSTS_NATS[FOLDED] * is_folded + capital_cost(prefix, node.text)
                word = Word(_end_logprob(pieces, node, row) - cost, -cost, node.ids)
                found[node.text] = max(word, found.get(node.text, word))
            allowed = _may_follow(pieces, node, rest, follows_word)
            texts = pieces.folded if forgives else pieces.texts
            fits = allowed & _agree(texts, rest) if rest else allowed
            for piece in best(np.where(fits, row, -np.inf), max(k, _LEAST_BRANCHES)).tolist():
                heapq.heappush(frontier, _child(pieces, node, piece, row, after))
            if rest and node.may_slip:
                for child in _slips(
                    pieces, node, rest, np.where(allowed & ~fits, row, -np.inf), after
                ):
                    heapq.heappush(frontier, child)
        words = heapq.nlargest(k, (word for word in found.values() if word.rank > -np.inf))
        limit, nodes = -words[-1].rank if len(words) == k else np.inf, []
        while frontier and frontier[0].cost < limit and len(nodes) < _NODES_PER_ROUND:
            nodes.append(heapq.heappop(frontier))
        if not nodes:
            break
        last = np.array([node.ids[-1] for node in nodes], np.uint32)
        states = model.advance([node.parent for node in nodes], last)
    return words


def _ids_after_a_word(codec: Codec, word: str) -> tuple[int, ...]:
    ids, offsets, _, _ = codec.encode(["a", f"a {word}"], False)
    return tuple(ids[2 * offsets[1] :].tolist())


def _agree(texts: NDArray[np.str_], rest: str) -> NDArray[np.bool_]:
    return np.char.startswith(texts, rest) | np.char.startswith(rest, texts)


def _slips(pieces: Pieces, node: _Node, rest: str, row: Logprobs, state: State) -> Iterator[_Node]:
    """Yield the node's likeliest children that assume a typo.

    `row` is -inf except for the pieces that disagree with what was typed.
    """
    is_near = pieces.is_single | np.isin(pieces.initials, list(map(ord, rest[:2])))
    for piece in best(np.where(is_near, row, -np.inf), _SLIP_BRANCHES).tolist():
        child = _child(pieces, node, piece, row, state)
        for meant, cost in corrections(node.prefix, fold(child.text)):
            yield child._replace(cost=child.cost + cost, prefix=meant, may_slip=False)


def _child(pieces: Pieces, node: _Node, piece: int, row: Logprobs, state: State) -> _Node:
    cost, text = node.cost - float(row[piece]), node.text + str(pieces.texts[piece])
    return _Node(cost, (*node.ids, piece), text, node.prefix, node.may_slip, state)


def _end_logprob(pieces: Pieces, node: _Node, row: Logprobs) -> float:
    """Return the log-probability that the next piece does not extend the node's word."""
    if not is_in_word(node.text[-1]):
        return 0.0
    weights = np.exp(row, dtype=np.float64)
    with np.errstate(divide="ignore"):
        return float(np.log(weights[~pieces.extends].sum() / weights.sum()))


def _may_follow(pieces: Pieces, node: _Node, rest: str, follows_word: bool) -> NDArray[np.bool_]:
    """Return a mask of the pieces that start or continue a word, whose prefix has `rest` left."""
    if not node.ids:
        return pieces.is_usable & ~(pieces.extends & follows_word)
    if rest or not node.text:
        return pieces.is_glued
    return pieces.extends & is_in_word(node.text[-1])
