"""Parts whose lines have weights: their held-out text, and their tokens.

A weighted line stands for that many copies of itself, which are numbered through the corpus.
Every n-th copy is held out. So held-out text follows the weights, and a line stays in the training
text as long as one of its copies does.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nextword.errors import UserError
from nextword.jit.byte_ops import NEWLINE, Bytes
from nextword.storage.weights import Ints, Runs
from nextword.text.vocabulary import EOS, MARKERS
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids
from nextword_pipelines.prepare.splits import FEWEST_ROWS, SHARE

MOST_BYTES = 1e17  # of all the copies, so that counts fit 64 bits
_LEAST_HELD_BYTES = 1 << 16


class Draw(NamedTuple):
    """A split takes every `step`-th copy. `before` copies precede the part."""

    split: str
    step: int
    before: int

    def copies(self, weights: Ints) -> Ints:
        return np.diff(
            (self.before + np.cumsum(weights)) // self.step, prepend=self.before // self.step
        )


def line_offsets(text: Bytes) -> Ints:
    return np.append(0, np.flatnonzero(text == NEWLINE) + 1)


def measured(text: Bytes, weights: Ints) -> dict[str, Any]:
    """Return the copies that a part stands for, and their bytes."""
    size = float(np.diff(line_offsets(text)) @ weights.astype(np.float64))
    return {"copies": int(weights.sum()), "copied_bytes": size}


def choose_draws(
    parts: Sequence[dict[str, Any]], splits: Sequence[str], most_bytes: int, is_whole: bool
) -> list[list[Draw]]:
    """Return each part's draws. `is_whole` is for given held-out text, which is only thinned."""
    stored, copied = (sum(part[key] for part in parts) for key in ("size", "copied_bytes"))
    if is_whole:
        step = max(math.ceil(copied / max(most_bytes, stored)), 1)
    elif sum(part["copies"] for part in parts) < FEWEST_ROWS:
        return [[] for _ in parts]
    else:
        wanted = min(SHARE * copied, most_bytes, max(SHARE * stored, _LEAST_HELD_BYTES))
        step = min(math.ceil(copied / wanted), sum(part["copies"] for part in parts))
    draws, before = [], 0
    for part in parts:
        draws.append([Draw(s, step, before + at * step // 2) for at, s in enumerate(splits)])
        before += part["copies"]
    return draws


def check_total(size: float) -> None:
    if size > MOST_BYTES:
        raise UserError("The weighted text would pass 10^17 bytes; divide the weights.")


def repeated(text: Bytes, copies: Ints) -> Bytes:
    """Return each line as many times as `copies` says."""
    rows = np.arange(len(copies), dtype=np.uint32).repeat(copies)
    return Spellings(line_offsets(text), text).take(rows).text


def sentence_runs(ids: Ids, weights: Ints, keep_empty: bool) -> tuple[Ids, Runs]:
    """Pair the sentences of `ids` with their weights, dropping those that have no words."""
    lengths = np.diff(np.flatnonzero(ids == MARKERS.index(EOS)), prepend=-1)
    is_kept = keep_empty | (lengths > 1)
    return ids[is_kept.repeat(lengths)], Runs(lengths[is_kept], weights[is_kept])
