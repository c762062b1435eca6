"""Exact top-k of a row of scores: best first, ties by the lower id, and none at -inf."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.text.vocabulary import Vocabulary

Ids = NDArray[np.uint32]
Logprobs = NDArray[np.float32]  # natural log
Among = str | Ids  # the tokens that start with a prefix, or distinct ids
Ranker = Callable[[int, Among], tuple[Ids, Logprobs]]  # `best_next` for one state


class Outlook(NamedTuple):
    """Ranks and scores the next tokens after one state."""

    best: Ranker
    score: Callable[[Ids], Logprobs]


def best(scores: NDArray[np.floating], k: int) -> NDArray[np.int64]:
    """Return the indices of the `k` highest scores."""
    least = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    places = np.flatnonzero(scores >= max(least, np.finfo(np.float32).min))
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def ids_among(vocabulary: Vocabulary, among: Among) -> Ids | None:
    """Return the ids that `among` stands for, or None if it stands for every token."""
    if isinstance(among, str):
        return vocabulary.with_prefix(among) if among else None
    return among


def best_words(
    vocabulary: Vocabulary, logprobs: Logprobs, k: int, among: Among
) -> tuple[Ids, Logprobs]:
    """Return the ids and scores of the `k` best tokens of `among` that are not markers."""
    if (candidates := ids_among(vocabulary, among)) is not None:
        candidates = np.sort(candidates)
        ids = candidates[best(logprobs[candidates], k + 3)]
    else:
        ids = best(logprobs, k + 3).astype(np.uint32)
    is_word = (ids != vocabulary.unk_id) & (ids != vocabulary.bos_id) & (ids != vocabulary.eos_id)
    ids = ids[is_word][:k]
    return ids, logprobs[ids]
