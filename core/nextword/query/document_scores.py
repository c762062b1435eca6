"""Scores whole documents, so that `filter` can rank them."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.percentiles import Figures
from nextword.jit import kernel
from nextword.jit.byte_ops import NEWLINE, SPACE, Bytes, count_lines, positions_of, view
from nextword.jit.intrinsics import lowest_bit
from nextword.query.primitives import Predictor
from nextword.query.sentences import sentences_of
from nextword.text.reading import is_blank
from nextword.text.tokenizers.characters import decode_at
from nextword.text.tokenizers.properties import pattern

# (documents, 5): the loss and the spelling of unknown words in nats, bytes, tokens, and unknown
# words. The sums of a document's parts add up to its own.
Sums = NDArray[np.float64]
Ints = NDArray[np.int64]

_BLOCK_BYTES = 1 << 19  # so that a block's text and ids stay in a core's cache
_LONGEST_BLANK = len("<s> </s>\n")
_INVISIBLE_END = 0xE0080  # no later character is invisible


class DocumentScores(NamedTuple):
    """One entry per document. A token of probability zero makes the first two fields infinite."""

    perplexity: Figures  # over words and </s>
    bits_per_byte: Figures
    tokens: Ints
    unknown_rate: Figures

    @classmethod
    def of(cls, sums: Sums) -> "DocumentScores":
        loss_nats, spelling_nats, text_bytes, tokens, unknowns = sums.T
        with np.errstate(invalid="ignore", over="ignore"):
            return cls(
                np.exp(loss_nats / tokens).astype(np.float32),
                np.abs((loss_nats + spelling_nats) / np.log(2) / text_bytes).astype(np.float32),
                tokens.astype(np.int64),
                (unknowns / tokens).astype(np.float32),
            )


def sum_documents(model: Predictor, documents: Sequence[bytes], keep_empty_lines: bool) -> Sums:
    """Score documents of UTF-8 lines, each with its newline. No state carries between lines."""
    if model.codec.tokenizer.split_sentences:
        documents = [_split(model, document, keep_empty_lines) for document in documents]
    text, sums = b"".join(documents), np.zeros((len(documents), 5))
    document_ends, starts = np.cumsum([len(document) for document in documents]), [0]
    while starts[-1] < len(text):
        starts.append(text.find(b"\n", starts[-1] + _BLOCK_BYTES) + 1 or len(text))
    for start, end in pairwise(starts):
        block = text[start:end]
        line_ends, visible = _measure_lines(block)
        is_counted = _are_counted(block, line_ends, visible) | keep_empty_lines
        # Charge for spelling a literal `<unk>`, or a document full of them could score best.
        encoded = model.codec.encode_text(block, len(line_ends), spell_unk=True)
        ids, offsets, text_bytes, spelling_nats = encoded
        # Tokenizers drop invisible characters or read them as spaces, so they cost a model nothing.
        # If they counted in full, binary junk would have the fewest bits per byte.
        text_bytes = np.where(visible > 0, np.minimum(text_bytes, visible), text_bytes)
        owners = np.where(is_counted, np.searchsorted(document_ends, start + line_ends), -1)
        by_token = model.score_tokens(ids, offsets), ids == model.vocabulary.unk_id
        _add_lines(owners, offsets, *by_token, spelling_nats, text_bytes, sums)
    return sums


def _split(model: Predictor, document: bytes, keep_empty_lines: bool) -> bytes:
    lines = document.decode().split("\n")[:-1]
    lines = [line for line in lines if keep_empty_lines or not is_blank(line)]
    return "\n".join([*sentences_of(model.codec.tokenizer, lines), ""]).encode()


@cache
def _invisible(end: int) -> NDArray[np.bool_]:
    """Mark the control, format and space characters among the code points below `end`."""
    points = np.arange(end + 1, dtype="<u4")
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    is_invisible = np.zeros(end + 1, bool)
    for run in pattern(r"[\p{Cc}\p{Cf}\p{Z}]+").finditer(characters, 0, end):
        is_invisible[run.start() : run.end()] = True
    return is_invisible


def _measure_lines(text: bytes) -> tuple[Ints, Ints]:
    ends, visible = np.empty((2, count_lines(text)), np.int64)
    _find_lines(view(text), _invisible(128 if text.isascii() else _INVISIBLE_END), ends, visible)
    return ends, visible


def _are_counted(text: bytes, ends: Ints, visible: Ints) -> NDArray[np.bool_]:
    """Return which lines are not blank. Only one that shows next to nothing can be."""
    starts = np.append(0, ends[:-1])
    is_counted = ends - starts > 1
    for line in np.flatnonzero(is_counted & (abs(visible) <= _LONGEST_BLANK)).tolist():
        is_counted[line] = not is_blank(text[starts[line] : ends[line] - 1].decode())
    return is_counted


@kernel
def _find_lines(text: Bytes, is_invisible: NDArray[np.bool_], ends: Ints, visible: Ints) -> None:
    """Write where each line ends, and its bytes with each run of invisible characters as one.

    That number is negative for a line whose only invisible characters are plain spaces.
    """
    at = 0
    for line in range(len(ends)):
        size, is_in_run, sign = 0, True, -1
        while True:
            if at + 64 <= len(text):  # skip printable ASCII, up to a second space
                spaces = positions_of(text, at, SPACE, SPACE)
                repeats = spaces & (spaces << np.uint64(1) | np.uint64(is_in_run))
                plain = min(lowest_bit(repeats | ~positions_of(text, at, SPACE, 126)), 63)
                at, size = at + plain, size + plain
                is_in_run = text[at - 1] == SPACE if plain else is_in_run
            point, end = decode_at(text, at)
            if point == NEWLINE:
                break
            is_hidden = is_invisible[min(point, len(is_invisible) - 1)]
            size += (not is_in_run) if is_hidden else end - at
            sign = 1 if is_hidden and point != SPACE else sign
            at, is_in_run = end, is_hidden
        at += 1
        ends[line], visible[line] = at, sign * max(size + (not is_in_run), 1)


@kernel
def _add_lines(
    owners: Ints,
    offsets: Ints,
    logprobs: Figures,
    is_unknown: NDArray[np.bool_],
    spelling_nats: NDArray[np.float64],
    text_bytes: Ints,
    sums: Sums,
) -> None:
    """Add each line's figures to those of its document, unless its owner is -1."""
    for line in range(len(owners)):
        if owners[line] >= 0:
            loss_nats, unknowns, row = 0.0, 0, sums[owners[line]]
            for token in range(offsets[line], offsets[line + 1]):
                loss_nats -= logprobs[token]
                unknowns += is_unknown[token]
            row[0] += loss_nats
            row[1] += spelling_nats[line]
            row[2] += text_bytes[line]
            row[3] += offsets[line + 1] - offsets[line]
            row[4] += unknowns
