"""Scores whole documents, so that `filter` can rank them."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import NEWLINE, SPACE, Bytes, count_lines, holds_any, positions_of, view
from nextword.jit.intrinsics import lowest_bit
from nextword.query.primitives import Predictor
from nextword.query.sentences import sentences_of
from nextword.text.codec import Codec
from nextword.text.reading import is_blank
from nextword.text.strings import Ints, Strings
from nextword.text.tokenizers.characters import decode_at
from nextword.text.tokenizers.properties import pattern

Figures = NDArray[np.float32]
# (documents, 5): the loss and the spelling of unknown words in nats, bytes, tokens, and unknown
# words. The sums of a document's parts add up to its own.
Sums = NDArray[np.float64]

_BLOCK_BYTES = 1 << 21  # so that a block's text and ids stay in the processor's cache
_LONGEST_BLANK = len("<s> </s>\n")
_STARTS_WORD = np.array([32 < byte < 127 and byte != ord("<") for byte in range(256)])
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


def sum_documents(models: Sequence[Predictor], documents: Strings, keep_empty_lines: bool) -> Sums:
    """Return (models, documents, 5). No state carries between lines.

    The documents lie end to end, and each of their lines ends with a newline.
    """
    codec, sums = models[0].codec, np.zeros((len(models), len(documents), 5))
    if not all(_encode_alike(codec, model.codec) for model in models[1:]):
        return np.concatenate([sum_documents([m], documents, keep_empty_lines) for m in models])
    if codec.tokenizer.split_sentences:
        documents = Strings.of([_split(codec, each, keep_empty_lines) for each in documents])
    lines, visible = _measure_lines(documents.text)
    is_counted = _are_counted(lines, visible) | keep_empty_lines
    owners = np.where(is_counted, np.searchsorted(documents.stops, lines.stops), -1)
    firsts = np.searchsorted(lines.starts, np.arange(0, len(lines.text), _BLOCK_BYTES)).tolist()
    for first, end in pairwise(dict.fromkeys([*firsts, len(lines)])):
        block = lines.text[lines.starts[first] : lines.stops[end - 1] + 1]
        # Charge for spelling a literal `<unk>`, or a document full of them could score best.
        encoded = codec.encode_text(block, end - first, spell_unk=True)
        by_line = owners[first:end], visible[first:end]
        for model, own in zip(models, sums, strict=True):
            logprobs = model.score_tokens(encoded.ids, encoded.offsets)
            _add_lines(*by_line, *encoded, logprobs, codec.vocabulary.unk_id, own)
    return sums


def _encode_alike(first: Codec, second: Codec) -> bool:
    return first.vocabulary.has_spellings and second.vocabulary.has_spellings and first == second


def _split(codec: Codec, document: str, keep_empty_lines: bool) -> str:
    lines = [line for line in document.split("\n")[:-1] if keep_empty_lines or not is_blank(line)]
    return "\n".join([*sentences_of(codec.tokenizer, lines), ""])


@cache
def _invisible(end: int) -> NDArray[np.bool_]:
    """Mark the control, format and space characters among the code points below `end`."""
    points = np.arange(end + 1, dtype="<u4")
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    is_invisible = np.zeros(end + 1, bool)
    for run in pattern(r"[\p{Cc}\p{Cf}\p{Z}]+").finditer(characters, 0, end):
        is_invisible[run.start() : run.end()] = True
    return is_invisible


def _measure_lines(text: Bytes) -> tuple[Strings, Ints]:
    bounds, visible = np.zeros((2, count_lines(text) + 1), np.int64)
    is_invisible = _invisible(_INVISIBLE_END if holds_any(text, 128, 255) else 128)
    _find_lines(view(text), is_invisible, bounds[1:], visible[1:])
    return Strings(text, bounds[:-1], bounds[1:] - 1), visible[1:]


def sentence_lines(text: Bytes) -> Strings:
    """Return the lines that are not blank."""
    lines, visible = _measure_lines(text)
    return lines[_are_counted(lines, visible)]


def _are_counted(lines: Strings, visible: Ints) -> NDArray[np.bool_]:
    """Return which lines are not blank. Only one that shows next to nothing can be."""
    is_counted = lines.stops > lines.starts
    short = np.flatnonzero(is_counted & (abs(visible) <= _LONGEST_BLANK))
    doubted = short[~_STARTS_WORD[lines.text[lines.starts[short]]]]
    is_counted[doubted] = [not is_blank(line) for line in lines[doubted]]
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
    visible: Ints,
    ids: NDArray[np.uint32],
    offsets: Ints,
    text_bytes: Ints,
    spelling_nats: NDArray[np.float64],
    logprobs: Figures,
    unk: int,
    sums: Sums,
) -> None:
    """Add each line's figures to those of its document, unless its owner is -1."""
    for line in range(len(owners)):
        if owners[line] >= 0:
            loss_nats, unknowns, row = 0.0, 0, sums[owners[line]]
            for token in range(offsets[line], offsets[line + 1]):
                loss_nats -= logprobs[token]
                unknowns += ids[token] == unk
            row[0] += loss_nats
            row[1] += spelling_nats[line]
            # Tokenizers drop invisible characters or read them as spaces, so they cost a model
            # nothing. If they counted in full, binary junk would have the fewest bits per byte.
            size = text_bytes[line]
            row[2] += min(size, visible[line]) if visible[line] > 0 else size
            row[3] += offsets[line + 1] - offsets[line]
            row[4] += unknowns
