"""What each of a recogniser's labels spells, and where it may end a word."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.ctc.layout import GLUED, JOINED, LABEL, SPACED, Records
from nextword.errors import UserError
from nextword.jit.byte_ops import Bytes, view
from nextword.settings import PathLike
from nextword.text.reading.labels import read_labels
from nextword.text.tokenizers.properties import is_unspaced
from nextword.text.vocabulary.spellings import to_utf8

Labels = Sequence[str] | Mapping[str, int] | PathLike

UNKNOWN_TEXT = "⁇"
_BLANK = re.compile(r"([<\[](pad|blank|blk|eps|epsilon|ctc_blank)[>\]])?", re.IGNORECASE)
_SILENT = re.compile(r"</?s>|<(sos|bos|eos|sos/eos)>|\[(CLS|SEP|MASK)\]")
_UNKNOWN = re.compile(r"[<\[]unk[>\]]", re.IGNORECASE)
_SPECIAL = re.compile(r"[<\[].+[>\]]")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Label(NamedTuple):
    text: bytes  # empty for a blank or a separator
    before: int = JOINED
    after: int = JOINED


def parse_labels(names: Sequence[str]) -> list[Label]:
    """Return what each column of the logits spells. A blank is appended if there is none."""
    blanks = {name for name in names if _BLANK.fullmatch(name)} or ({"_"} & set(names))
    separators = {name for name in names if name.isspace()} or {"|"}
    continues = any(name.startswith("##") and name.strip("#") for name in names)
    parsed = []
    for name in names:
        if name in blanks or _SILENT.fullmatch(name):
            parsed.append(Label(b""))
        elif name in separators or name.lower() == "<space>":
            parsed.append(Label(b"", SPACED))
        elif byte := _BYTE.fullmatch(name):
            text = bytes.fromhex(byte[1]).strip()
            parsed.append(Label(text, JOINED if text else SPACED))
        elif _UNKNOWN.fullmatch(name):
            gap = SPACED if continues or any(other[:1] == "▁" for other in names) else JOINED
            parsed.append(Label(UNKNOWN_TEXT.encode(), gap, gap))
        elif continues and not _SPECIAL.fullmatch(name):
            parsed.append(_piece(name[2:] if name.startswith("##") else f"▁{name}"))
        else:
            parsed.append(_piece(name))
    if not any(label.text for label in parsed):
        raise UserError("No label spells anything; give the recogniser's labels, in its order.")
    return parsed if blanks else [*parsed, Label(b"")]


def in_order(labels: Labels, encoding: str = "utf-8") -> list[str]:
    """Return the labels by their columns. A string or a path names a file of them."""
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels, encoding)
    names = list(labels)
    if isinstance(labels, set | frozenset) or not all(isinstance(name, str) for name in names):
        raise UserError(
            "Give the labels as a list of strings, in the order of the logits' columns."
        )
    if isinstance(labels, Mapping):
        if set(labels.values()) != set(range(len(labels))):
            raise UserError(
                f"The ids of the {len(labels):,} labels are not 0 to {len(labels) - 1:,}; give "
                "each column of the logits one label."
            )
        names.sort(key=labels.__getitem__)
    return names


def _piece(name: str) -> Label:
    spaced = name.replace("▁", " ")
    if len(spaced.split()) > 1:
        raise UserError(f"The label {name!r} spans two words; the decoder needs shorter labels.")
    before, after = (SPACED if edge.isspace() else JOINED for edge in (spaced[:1], spaced[-1:]))
    return Label(to_utf8(spaced.strip()), before, after)


def greedy_text(labels: Sequence[Label], logits: NDArray[np.float32]) -> str:
    best = (labels[column] for column, _ in groupby(logits.argmax(axis=1).tolist()))
    spelled = (
        b" " * (before == SPACED) + text + b" " * (after == SPACED) for text, before, after in best
    )
    return " ".join(b"".join(spelled).decode(errors="replace").split())


def shared_case(labels: Sequence[Label]) -> str | None:
    """Return "upper" or "lower" if all the labels' letters have that case."""
    texts = (label.text.decode(errors="ignore") for label in labels)
    letters = "".join(text for text in texts if not _SPECIAL.fullmatch(text)).replace("ß", "")
    return "upper" if letters.isupper() else "lower" if letters.islower() else None


def label_table(
    labels: Sequence[Label], keys: Sequence[bytes], stands_alone: Callable[[str], bool]
) -> tuple[Records, Bytes]:
    """Return the `LABEL` records and their bytes. An extra, last label is the closing space.

    A word may end without a space beside a letter of a script that has no spaces, and beside a
    character that `stands_alone`.
    """

    def gap(given: int, edge: str) -> int:
        return max(given, GLUED if edge and (is_unspaced(edge) or stands_alone(edge)) else JOINED)

    rows, joined = [], bytearray()
    for label, key in zip([*labels, Label(b"", SPACED)], [*keys, b""], strict=True):
        start, text = len(joined), label.text.decode(errors="ignore")
        joined += label.text + key
        gaps = gap(label.before, text[:1]), gap(label.after, text[-1:])
        rows.append((start, start + len(label.text), len(joined), *gaps))
    return np.array(rows, LABEL), view(bytes(joined))
