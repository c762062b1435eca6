"""Decides which hypotheses and records the search keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.layout import NONE, Records
from nextword.ctc.spelling import mixed
from nextword.jit import helper, kernel


@helper
def score_of(words: Records, hypothesis: Any) -> float:
    own = hypothesis.acoustic + hypothesis.gains + hypothesis.outlook
    return own + words[hypothesis.word].total


@helper
def has_unscored(header: Any, words: Records, hypotheses: Records) -> bool:
    unscored = 0
    for index in range(header.hypotheses):
        unscored += not words[hypotheses[index].word].is_scored
    return unscored > 0


@helper
def put_best_first(header: Any, words: Records, hypotheses: Records, spare: Records) -> None:
    """Bring the scores up to date. The best goes first, so that it sets the frame's floor early."""
    best = 0
    for index in range(header.hypotheses):
        hypotheses[index].score = score_of(words, hypotheses[index])
        best = index if hypotheses[index].score > hypotheses[best].score else best
    if best:
        spare[0] = hypotheses[0]
        hypotheses[0] = hypotheses[best]
        hypotheses[best] = spare[0]


@helper
def lowest_kept(header: Any, words: Records, candidates: Records, count: int, scores: Any) -> float:
    """Score the candidates, and return the lowest score within both the margin and the beam."""
    best, within = -np.inf, 0
    for index in range(count):
        candidates[index].score = score_of(words, candidates[index])
        best = max(best, candidates[index].score)
    for index in range(count):
        scores[within] = candidates[index].score
        within += scores[within] >= best - header.margin
    return (
        _select(scores, within, header.beam - 1) if within > header.beam else best - header.margin
    )


@helper
def _select(values: NDArray[np.float64], count: int, rank: int) -> float:
    """Return the value that `rank` others exceed, by Hoare's method, which reorders them."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return values[rank]


@helper
def _future(header: Any, words: Records, hypothesis: Any) -> np.uint64:
    """Return a hash of everything that decides what the rest of a hypothesis will score."""
    key = mixed(mixed(hypothesis.spelling, 4 * hypothesis.last + hypothesis.gap), hypothesis.hot)
    at = hypothesis.word
    for _ in range(header.context):
        word = words[at]
        key = mixed(key, word.spelling if header.unknown == NONE else np.uint64(word.id))
        at = word.previous
    return key


@kernel
def drop_outrun(
    header: Any, words: Records, hypotheses: Records, spare: Records, table: NDArray[np.int32]
) -> None:
    """Of hypotheses with the same future, keep the best `header.kept`. The first stays first.

    Otherwise variants of words long past would fill the beam. In `spare`, `key` is a hypothesis's
    future, `word` the one before it that has the same slot, and `size` how many are better.
    """
    count, kept = header.hypotheses, 0
    for index in range(count):
        table[index] = NONE
    for index in range(count):
        own = spare[index]
        own.key, own.size = _future(header, words, hypotheses[index]), 0
        slot = np.int64(own.key >> np.uint64(1)) % count
        own.word, table[slot] = table[slot], index
    for index in range(count):
        own, score = spare[index], hypotheses[index].score
        other = table[np.int64(own.key >> np.uint64(1)) % count]
        while other != NONE and own.size < header.kept:
            rival = hypotheses[other].score
            is_better = rival > score or (rival == score and other < index)
            own.size += is_better and spare[other].key == own.key
            other = spare[other].word
    for index in range(count):
        if spare[index].size < header.kept:
            hypotheses[kept], kept = hypotheses[index], kept + 1
    header.hypotheses = kept


@kernel
def collect_garbage(
    headers: Records,
    hypotheses: Records,
    words: Records,
    emissions: Records,
    word_places: NDArray[np.int32],
    emission_places: NDArray[np.int32],
) -> None:
    """Move the records that a hypothesis leads to to the front. The places must start as zeros."""
    header = headers[0]
    for index in range(header.hypotheses):
        word_places[hypotheses[index].word] = emission_places[hypotheses[index].emission] = 1
    for index in range(header.words):
        if not words[index].is_scored:
            emission_places[words[index].emission] = 1
    header.words = _compact(words, header.words, word_places)
    header.emissions = _compact(emissions, header.emissions, emission_places)
    for index in range(header.words):
        word = words[index]
        word.emission = 0 if word.is_scored else emission_places[word.emission]
    for index in range(header.hypotheses):
        own = hypotheses[index]
        own.word, own.emission = word_places[own.word], emission_places[own.emission]


@helper
def _compact(chain: Records, size: int, places: NDArray[np.int32]) -> int:
    """Keep the marked records and all before them, turning the marks into their new indices."""
    for index in range(size - 1, 0, -1):
        places[chain[index].previous] |= places[index]
    kept, places[0] = 1, 0
    for index in range(1, size):
        if places[index]:
            chain[kept] = chain[index]
            chain[kept].previous, places[index] = places[chain[index].previous], kept
            kept += 1
    return kept
