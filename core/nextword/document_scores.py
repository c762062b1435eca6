"""The figures of whole documents, and exact percentiles of figures that lie in many shards."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from nextword.model import LanguageModel
from nextword.scoring import span_counts, span_sums

Figures = NDArray[np.float32]  # at least 0; NaN for a document without text
Tally = list[list[int]]  # [digits, how many figures have each]: small, and JSON holds it

_DIGIT_BITS = 16


class DocumentScores(NamedTuple):
    """By document. A probability of zero makes the first two infinite."""

    perplexity: Figures  # over words and </s>, as CCNet has it
    bits_per_byte: Figures
    tokens: NDArray[np.int64]
    unknown_rate: Figures


def score_documents(model: LanguageModel, documents: Sequence[Sequence[str]]) -> DocumentScores:
    """Each document is its sentences, and each sentence starts afresh."""
    lines = list(chain(*documents))
    ids, offsets, text_bytes, spelling_nats = model.codec.encode(lines)
    if odd := [row for row, line in enumerate(lines) if not line.isprintable()]:
        text_bytes[odd] = np.minimum(text_bytes[odd], _visible_bytes([lines[row] for row in odd]))
    first_lines = np.cumsum([0, *map(len, documents)])
    bounds = offsets[first_lines]
    loss_nats, tokens = -span_sums(model.score_tokens(ids, offsets), bounds), np.diff(bounds)
    bits = (loss_nats + span_sums(spelling_nats, first_lines)) / np.log(2)
    unknowns = span_counts(ids == model.vocabulary.unk_id, bounds)
    with np.errstate(invalid="ignore", over="ignore"):
        return DocumentScores(
            np.exp(loss_nats / tokens).astype(np.float32),
            np.abs(bits / span_sums(text_bytes, first_lines)).astype(np.float32),
            tokens,
            (unknowns / tokens).astype(np.float32),
        )


def _visible_bytes(lines: list[str]) -> NDArray[np.int64]:
    """With a newline, and one byte for each run of what tokenizers drop or read as a space.

    Such characters cost a model nothing, so binary junk would otherwise be the best text of all.
    """
    text = pa.array(lines, pa.large_string())
    spaced = compute.replace_substring_regex(text, r"[\p{Cc}\p{Cf}\p{Z}]+", " ")
    return compute.binary_length(compute.utf8_trim(spaced, " ")).to_numpy() + 1


# Floats that are not negative sort as their bits do. So a tally of the upper 16 bits finds the bin
# that holds a rank, and a tally of the lower 16 bits within that bin finds the figure itself.


def tally(figures: Figures, upper: int | None = None) -> Tally:
    """Of the figures' upper digits; or of the lower digits of those whose upper one is given."""
    bits = figures[~np.isnan(figures)].view(np.uint32)
    uppers, lowers = np.divmod(bits, 1 << _DIGIT_BITS)
    digits = uppers if upper is None else lowers[uppers == upper]
    return [column.tolist() for column in np.unique(digits, return_counts=True)]


def running_counts(tallies: Iterable[Tally]) -> NDArray[np.int64]:
    """By digit, how many figures of all the shards have that digit or a lower one."""
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    for digits, found in tallies:
        counts[digits] += np.array(found, np.int64)
    return np.cumsum(counts)


def locate(running: NDArray[np.int64], rank: int) -> tuple[int, int]:
    """The digit of the figure at `rank`, counted from 1, and its rank among those with it."""
    digit = int(np.searchsorted(running, rank))
    return digit, rank - (int(running[digit - 1]) if digit else 0)


def figure_of(upper: int, lower: int = 0) -> float:
    return float(np.uint32(upper << _DIGIT_BITS | lower).view(np.float32))
