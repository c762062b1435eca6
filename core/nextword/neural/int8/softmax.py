"""The output layers of an 8-bit network: from (lanes, width) features to log-probabilities."""

from itertools import accumulate, count, takewhile

import numpy as np
from numpy.typing import NDArray

from nextword.neural.int8.weights import Floats, Matrix, Weights
from nextword.storage.folder import damaged

Index = NDArray[np.integer]

_LOGITS = 1 << 18  # in one block of `target_logprobs`, so that it stays in a core's cache
_LEAST_BLOCK = 16  # rows, which share one pass over the weights
_SAFE_NATS = 55  # a float32 sum within e ** ±55 has lost nothing to overflow or underflow


def _log_totals(logits: Floats) -> Floats:
    """Return the log of each row's sum of exponentials, as (rows, 1)."""
    with np.errstate(over="ignore", under="ignore", divide="ignore"):
        totals = np.log(np.exp(logits).sum(axis=1, keepdims=True))
        if (np.abs(totals) < _SAFE_NATS).all():
            return totals
        top = logits.max(axis=1, keepdims=True)
        return top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True))


class Classes:
    """A softmax over the rows of one matrix."""

    def __init__(self, matrix: Matrix) -> None:
        self._logits = matrix

    def __len__(self) -> int:
        return len(self._logits)

    def logprobs(self, features: Floats) -> Floats:
        logits = self._logits(features)
        return logits - _log_totals(logits)

    def target_logprobs(self, features: Floats, rows: Index, targets: Index) -> Floats:
        """Return log p(targets[i]) given feature row rows[i]. `rows` must be sorted."""
        logprobs, size = np.empty(len(rows), np.float32), max(_LOGITS // len(self), _LEAST_BLOCK)
        for start in range(0, len(features), size):
            low, high = np.searchsorted(rows, [start, start + size])
            logits, own = self._logits(features[start : start + size]), rows[low:high] - start
            logprobs[low:high] = logits[own, targets[low:high]] - _log_totals(logits)[own, 0]
        return logprobs


class Clusters:
    """An adaptive softmax. The head's classes are the frequent words, and then the tails."""

    def __init__(self, weights: Weights, width: int, words: int, scale: float) -> None:
        self._scale = np.float32(scale)
        head = "output.clusters.head"
        self._head = Classes(weights.matrix(f"{head}.weight", None, width, f"{head}.bias"))
        self._tails: list[tuple[Matrix, Classes]] = []
        names = (f"output.clusters.tail.{number}" for number in count())
        for name in takewhile(lambda name: f"{name}.0.weight" in weights, names):
            narrowing = weights.matrix(f"{name}.0.weight", None, width)
            tail = weights.matrix(f"{name}.1.weight", None, len(narrowing))
            self._tails.append((narrowing, Classes(tail)))
        sizes = [len(self._head) - len(self._tails), *(len(tail) for _, tail in self._tails)]
        self._ends = list(accumulate(sizes))  # the ranks at which the head and each tail end
        self._ranks = weights.vector("output.ranks", words, np.int32)
        if sizes[0] < 1 or not 0 <= self._ranks.min() <= self._ranks.max() < self._ends[-1]:
            raise damaged(weights.file)

    def logprobs(self, features: Floats) -> Floats:
        features = features * self._scale
        head, frequent = self._head.logprobs(features), self._ends[0]
        tails = (
            tail.logprobs(narrowing(features)) + head[:, frequent + number, None]
            for number, (narrowing, tail) in enumerate(self._tails)
        )
        return np.hstack([head[:, :frequent], *tails]).take(self._ranks, axis=1)

    def target_logprobs(self, features: Floats, rows: Index, targets: Index) -> Floats:
        features, ranks = features * self._scale, self._ranks[targets]
        tails = np.searchsorted(self._ends, ranks, "right") - 1  # -1 for a frequent word
        classes = np.where(tails < 0, ranks, self._ends[0] + tails)
        logprobs = self._head.target_logprobs(features, rows, classes)
        for number, (narrowing, tail) in enumerate(self._tails):
            members = np.flatnonzero(tails == number)
            needed, own = np.unique(rows[members], return_inverse=True)
            places = ranks[members] - self._ends[number]
            logprobs[members] += tail.target_logprobs(narrowing(features[needed]), own, places)
        return logprobs
