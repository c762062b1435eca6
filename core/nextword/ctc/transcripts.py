"""Reads texts, scores and the frames of words out of a search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.layout import JOINED, SPACED, Records
from nextword.ctc.pruning import score_of
from nextword.ctc.search import Search
from nextword.jit import allocating_kernel, kernel
from nextword.jit.byte_ops import SPACE, Bytes


class Word(NamedTuple):
    text: str
    start: int  # the first frame of its first label
    end: int  # the frame after the last one of its last label


class Transcript(NamedTuple):
    text: str
    total: float  # what the search maximises
    acoustic: float  # the recogniser's log-probability, summed over the alignments in the beam
    logprob: float  # the language model's, with `</s>`, and with `<unk>` for each unknown word
    unknown_bytes: int  # those of the unknown words, and one more for each
    hotword_score: float
    words: list[Word]


def best_text(search: Search) -> str:
    """Return the text of the best hypothesis so far."""
    labels, label_bytes = search.tables[:2]
    best = _best_emission(search.headers, search.hypotheses, search.words)
    return _decoded(_spelled(labels, label_bytes, search.emissions, best, False))


def last_word(search: Search, emission: int) -> str:
    labels, label_bytes = search.tables[:2]
    return _decoded(_spelled(labels, label_bytes, search.emissions, emission, True))


def transcripts(search: Search, n: int) -> list[Transcript]:
    """Return the `n` best of a finished search, with distinct texts."""
    hypotheses = search.hypotheses[: search.headers["hypotheses"][0]]
    totals = (
        hypotheses["acoustic"] + hypotheses["gains"] + search.words["total"][hypotheses["word"]]
    )
    found: dict[str, Transcript] = {}
    for at in np.argsort(-totals, kind="stable").tolist():
        acoustic, gains, word, emission, end = hypotheses[
            ["acoustic", "gains", "word", "emission", "end"]
        ][at].item()
        labels, label_bytes = search.tables[:2]
        text = _spelled(labels, label_bytes, search.emissions, emission, False)
        places = _word_places(labels, search.emissions, emission, end, len(text)).tolist()
        words = [Word(_decoded(text[a:b]), start, stop) for a, b, start, stop in places]
        logprob, unknown_bytes = _word_sums(search.words, word)
        scores = totals[at].item(), acoustic, logprob, unknown_bytes, gains
        found.setdefault(spelled := _decoded(text), Transcript(spelled, *scores, words))
        if len(found) == n:
            break
    return list(found.values())


def _decoded(text: Bytes) -> str:
    return str(text.data, "utf-8", "replace")  # labels that are bytes may spell half a character


@kernel
def _best_emission(headers: Records, hypotheses: Records, words: Records) -> int:
    best = 0
    for index in range(headers[0].hypotheses):
        if score_of(words, hypotheses[index]) > score_of(words, hypotheses[best]):
            best = index
    return hypotheses[best].emission


@allocating_kernel
def _spelled(
    labels: Records, label_bytes: Bytes, emissions: Records, last: int, is_one_word: bool
) -> Bytes:
    """Return the text that ends in emission `last`, or only its last word."""
    text, size = np.empty(0, np.uint8), 0
    for is_writing in (False, True):  # first measure, then write from the end
        index = last
        while index:
            emission = emissions[index]
            label = labels[emission.label]
            index = 0 if is_one_word and emission.gap != JOINED else emission.previous
            has_space = index != 0 and emission.gap == SPACED
            length = label.key - label.text + has_space
            size += -length if is_writing else length
            if is_writing:
                text[size] = SPACE
                for at in range(label.key - label.text):
                    text[size + has_space + at] = label_bytes[label.text + at]
        text = text if is_writing else np.empty(size, np.uint8)
    return text


@allocating_kernel
def _word_places(
    labels: Records, emissions: Records, index: int, end_frame: int, size: int
) -> NDArray[np.int64]:
    """Return each word's range of bytes in a text of `size` bytes, and its range of frames."""
    places, first, end = np.empty((size, 4), np.int64), size, size
    while index:
        emission = emissions[index]
        size -= labels[emission.label].key - labels[emission.label].text
        index = emission.previous
        if emission.gap != JOINED or not index:
            first -= 1
            row = places[first]
            row[0], row[1], row[2], row[3] = size, end, emission.frame, end_frame
            size -= emission.gap == SPACED
            end, end_frame = size, emission.previous_end
    return places[first:]


@kernel
def _word_sums(words: Records, index: int) -> tuple[float, int]:
    logprob, unknown_bytes = 0.0, 0
    while index:
        logprob += words[index].logprob
        unknown_bytes += words[index].unknown_bytes
        index = words[index].previous
    return logprob, unknown_bytes
