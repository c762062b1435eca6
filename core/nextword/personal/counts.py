"""Counts of one user's n-grams, in which older sentences weigh less.

Instead of lowering every count, each new sentence weighs a little more than the one before.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.query.ranking import Ids

MOST_SENTENCES, MOST_TOKENS = 8_000, 100_000  # past either, the oldest sentences are dropped

# By the length of a context: the most that it can take of the probability, and the count at which
# it takes half of that. They lie between what suits a new author and what suits the model's own.
Schedule = Sequence[tuple[float, float]]
FOR_WORDS = ((0.3, 500.0), (0.5, 12.0), (0.5, 3.0))
FOR_SUBWORDS = ((0.02, 7.0), (0.25, 2.0), (0.4, 0.7), (0.6, 1.0), (0.3, 0.5))
FOR_CHARACTERS = ((0.002, 8.0), (0.005, 8.0), (0.02, 0.5), (0.1, 0.3), *[(0.25, 0.4)] * 4)
_TOTAL = -1  # the key of a context's total among its successors
_HEAVIEST = 1e100

Context = tuple[int, ...]  # oldest first
Shares = NDArray[np.float64]


class Sentence(NamedTuple):
    text: str
    ids: Context  # with `</s>` at both ends
    weight: float


class DecayingCounts:
    def __init__(self, schedule: Schedule, half_life: float) -> None:
        self.sentences = deque[Sentence]()
        self._tables: dict[Context, dict[int, float]] = {}
        self._schedule, self._depth = schedule, len(schedule) - 1
        self._growth = 2 ** (1 / half_life)
        self._weight, self._tokens = 1.0, 0
        self.derived: Any = None  # what the owner works out from `sentences`; `add` clears it

    def __contains__(self, word: int) -> bool:
        return word in self._tables.get((), ())

    def add(self, text: str, ids: Context) -> list[int]:
        """Count a sentence, and return the words that have left the history with older ones."""
        vars(self).pop("_unigrams", None)
        self.derived = None
        if self._weight > _HEAVIEST:
            self._rescale()
        self._weight *= self._growth
        self.sentences.append(Sentence(text, ids, weight := self._weight))
        tables, depth = self._tables, self._depth
        for end in range(1, len(ids)):
            word = ids[end]
            for start in range(end - depth if end > depth else 0, end + 1):
                if (table := tables.get(context := ids[start:end])) is None:
                    tables[context] = {_TOTAL: weight, word: weight}
                else:
                    table[_TOTAL] += weight
                    table[word] = table.get(word, 0.0) + weight
        self._tokens, gone = self._tokens + len(ids), list[int]()
        while len(self.sentences) > (1 if self._tokens > MOST_TOKENS else MOST_SENTENCES):
            gone += self._drop_oldest()
        return gone

    def _drop_oldest(self) -> list[int]:
        (_, ids, weight), tables, gone = self.sentences.popleft(), self._tables, []
        self._tokens, depth, least = self._tokens - len(ids), self._depth, weight / 2
        for end in range(1, len(ids)):
            word = ids[end]
            for start in range(end - depth if end > depth else 0, end + 1):
                table = tables[ids[start:end]]
                table[_TOTAL] -= weight
                table[word] = left = table[word] - weight
                if left < least:  # no other sentence weighs so little, so this is rounding
                    del table[word]
                    if len(table) == 1:
                        del tables[ids[start:end]]
                    if start == end:
                        gone.append(word)
        return gone

    def _rescale(self) -> None:
        scale, self._weight = 1 / self._weight, 1.0
        self.sentences = deque(s._replace(weight=s.weight * scale) for s in self.sentences)
        for table in self._tables.values():
            table.update({word: count * scale for word, count in table.items()})

    def _factors(self, recent: Context) -> tuple[list[tuple[dict[int, float], float]], float]:
        """Return the tables that apply, each with its counts' factor, and the base's share."""
        found, left = [], 1.0
        for start in range(len(recent) + 1):
            if table := self._tables.get(recent[start:]):
                most, half = self._schedule[len(recent) - start]
                factor = left * most / (table[_TOTAL] + half * self._weight)
                found.append((table, factor))
                left -= factor * table[_TOTAL]
        return found, left

    def share_of(self, recent: Context, word: int) -> tuple[float, float]:
        """Return the probability that the history gives a word, and the base model's share."""
        found, left = self._factors(recent)
        return sum(factor * table.get(word, 0.0) for table, factor in found), left

    def shares(self, recent: Context) -> tuple[Ids, Shares, float]:
        """As `share_of`, for every word of the history. Their ids are sorted."""
        (found, left), (ids, counts) = self._factors(recent), self._unigrams
        shares = counts * (found.pop()[1] if found else 0)
        for table, factor in found:
            words, own = _arrays(table)
            shares[np.searchsorted(ids, words)] += factor * own
        return ids, shares, left

    @cached_property
    def _unigrams(self) -> tuple[Ids, Shares]:
        ids, counts = _arrays(self._tables.get((), {_TOTAL: 0.0}))
        order = np.argsort(ids)
        return ids[order], counts[order]


def _arrays(table: dict[int, float]) -> tuple[Ids, Shares]:
    """Return a table's words and counts, without the total, which is its first entry."""
    words = np.fromiter(table, np.int64, len(table))[1:].astype(np.uint32)
    return words, np.fromiter(table.values(), np.float64, len(table))[1:]
