"""What a typist's slips cost, and which words of a vocabulary a typed prefix may stand for."""

import weakref
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.query.ranking import Ids
from nextword.text.folding import fold
from nextword.text.tokenizers.properties import is_unspaced
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.extended import ExtendedVocabulary

# The kinds of slip. FOLDED is one of case, accent or composition. NEAR is a neighbouring key, two
# letters swapped, a letter doubled, or an apostrophe left out. FAR is any other letter changed,
# added or left out.
FOLDED, NEAR, FAR = range(3)
COSTS_NATS = (0.1, 5.7, 8.5)
_CAPITAL_NATS = 5.0  # A capital is rarely typed by mistake.

_LEAST_LETTERS = 3  # with fewer, nearly every word is one slip away
_MOST_RANGES = 2048
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_APOSTROPHE, _SCRIPT_SPAN = ord("'"), 0x100

Codes = NDArray[np.uint32]  # code points
Rows = NDArray[np.int64]


def _neighbours() -> NDArray[np.bool_]:
    places = {
        ord(key): (y, x + y / 2) for y, row in enumerate(_KEYBOARD) for x, key in enumerate(row)
    }
    table = np.zeros((128, 128), bool)
    for key, (y, x) in places.items():
        for other, (other_y, other_x) in places.items():
            table[key, other] = abs(y - other_y) <= 1 and abs(x - other_x) <= 1
    return table


_NEIGHBOURS = _neighbours()


def capital_cost(prefix: str, word: str) -> float:
    """Return what a word pays for lacking the capital of a prefix that is not all in capitals."""
    return _CAPITAL_NATS * (
        word[:1].islower() and prefix[:1].isupper() and not prefix[1:].isupper()
    )


def may_slip(typed: str) -> bool:
    """Whether a typo is looked for in a folded prefix. Digits and Han are taken as typed."""
    if len(typed) < _LEAST_LETTERS or typed[-1] in ".,!?":
        return False
    return not (is_unspaced(typed[-1]) or any(map(str.isdigit, typed)))


def corrections(typed: str, text: str) -> Iterator[tuple[str, float]]:
    """Yield each prefix that is one slip from `typed` and agrees with `text`, and the slip's cost.

    Both are folded. Nothing is yielded unless they differ within their common length.
    """
    differences = (at for at, (a, b) in enumerate(zip(typed, text, strict=False)) if a != b)
    if (at := next(differences, None)) is None:
        return
    head, wrong, meant, rest = typed[:at], typed[at], text[at], typed[at + 1 :]
    is_near = max(wrong, meant) < "\x80" and _NEIGHBOURS[ord(wrong), ord(meant)]
    for prefix, kind in (
        (head + rest[:1] + wrong + rest[1:], NEAR),
        (head + meant + rest, NEAR if is_near else FAR),
        (head + meant + wrong + rest, NEAR if meant == "'" else FAR),
        (head + rest, NEAR if head[-1:] == wrong else FAR),
    ):
        if prefix.startswith(text) or text.startswith(prefix):
            yield prefix, COSTS_NATS[kind]


class FoldedIndex:
    """Words sorted by their folded spellings, each of which ends with a 0."""

    def __init__(self, words: Iterable[str], ids: Ids) -> None:
        folded = [fold(word).replace("\0", "") for word in words]
        order = sorted(range(len(folded)), key=folded.__getitem__)
        self._codes = _codes("".join([folded[row] + "\0" for row in order]))
        self._starts = np.append(0, np.flatnonzero(self._codes == 0) + 1)[:-1]
        self._ids = ids[order]

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "FoldedIndex":
        """Return a vocabulary's index, which is built on first use and lasts as long as it does."""
        if (index := _INDEXES.get(id(vocabulary))) is None:
            ids = vocabulary.by_spelling  # nearly the right order already
            words = vocabulary.spellings.take(ids).to_arrow().to_pylist()
            index = _INDEXES[id(vocabulary)] = cls(words, ids)
            weakref.finalize(vocabulary, _INDEXES.pop, id(vocabulary), None)
        return index

    def matches(self, typed: str) -> list[Ids]:
        ranges = np.empty((_MOST_RANGES, 3), np.int64)
        codes = _codes(typed.replace("\0", " "))
        count = _find(self._codes, self._starts, codes, may_slip(typed), _NEIGHBOURS, ranges)
        parts, ends = [[self._ids[:0]] for _ in COSTS_NATS], [0] * len(COSTS_NATS)
        for first, end, kind in sorted(ranges[:count].tolist()):
            if end > (done := ends[kind]):
                parts[kind].append(self._ids[first if first > done else done : end])
                ends[kind] = end
        return [np.concatenate(own) for own in parts]


_INDEXES: dict[int, FoldedIndex] = {}


def slip_matches(vocabulary: Vocabulary, typed: str) -> list[Ids]:
    """Return, for each kind of slip, the ids of the words that a folded prefix may begin."""
    if not isinstance(vocabulary, ExtendedVocabulary):
        return FoldedIndex.of(vocabulary).matches(typed)
    words, ids = vocabulary.extra
    pairs = zip(slip_matches(vocabulary.base, typed), slip_matches(words, typed), strict=True)
    return [
        np.concatenate([known, ids[own][ids[own] >= len(vocabulary.base)]]) for known, own in pairs
    ]


def _codes(text: str) -> Codes:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


@kernel
def _bound(codes: Codes, starts: Rows, first: int, end: int, depth: int, code: int) -> int:
    """Among words that agree before `depth`, return the first with at least `code` there."""
    while first < end:
        middle = first + end >> 1
        if codes[starts[middle] + depth] < code:
            first = middle + 1
        else:
            end = middle
    return first


@helper
def _narrow(
    codes: Codes, starts: Rows, first: int, end: int, depth: int, code: int
) -> tuple[int, int]:
    first = _bound(codes, starts, first, end, depth, code)
    if first == end or codes[starts[first] + depth] != code:
        return first, first
    return first, _bound(codes, starts, first, end, depth, code + 1)


@kernel
def _add(
    codes: Codes,
    starts: Rows,
    node: tuple[int, int, int],
    rest: Codes,
    kind: int,
    found: Rows,
    count: int,
) -> int:
    """Add the range of words that go on from `node` (first, end and depth) with `rest`, if any."""
    first, end, depth = node
    for at in range(len(rest)):
        if first < end:
            first, end = _narrow(codes, starts, first, end, depth + at, np.int64(rest[at]))
    if first == end or count == len(found):
        return count
    found[count, 0], found[count, 1], found[count, 2] = first, end, kind
    return count + 1


@kernel
def _find(
    codes: Codes,
    starts: Rows,
    typed: Codes,
    slips: bool,
    neighbours: NDArray[np.bool_],
    found: Rows,
) -> int:
    """Fill `found` with the first row, the end and the kind of each range; return their number."""
    first, end = 0, len(starts)
    count = _add(codes, starts, (first, end, 0), typed, FOLDED, found, 0)
    for at in range(len(typed) if slips else 0):
        key, rest = np.int64(typed[at]), typed[at + 1 :]
        kind = NEAR if at and typed[at - 1] == key else FAR
        count = _add(codes, starts, (first, end, at), rest, kind, found, count)
        child = _bound(codes, starts, first, end, at, 1)
        while child < end:
            meant = np.int64(codes[starts[child] + at])
            if meant >= 128 and abs(meant - key) > _SCRIPT_SPAN:  # a letter of another script
                child = (
                    _bound(codes, starts, child, end, at, key - _SCRIPT_SPAN)
                    if meant < key
                    else end
                )
                continue
            after = _bound(codes, starts, child, end, at, meant + 1)
            node, child = (child, after, at + 1), after
            if meant == key:
                continue
            is_near = max(meant, key) < 128 and neighbours[key, meant]
            count = _add(codes, starts, node, rest, NEAR if is_near else FAR, found, count)
            kind = NEAR if meant == _APOSTROPHE else FAR
            count = _add(codes, starts, node, typed[at:], kind, found, count)
            if len(rest) and meant == rest[0]:
                low, high = _narrow(codes, starts, node[0], node[1], at + 1, key)
                count = _add(codes, starts, (low, high, at + 2), rest[1:], NEAR, found, count)
        first, end = _narrow(codes, starts, first, end, at, key)
        if first == end:
            break
    return count
