"""Scores a document as one sentence, after the normaliser of CCNet, datatrove or data-juicer.

The steps and their order are those of each tool, so that its perplexities come out the same.
"""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.query.document_scores import Sums
from nextword.query.primitives import Predictor
from nextword.text.tokenizers import Tokenizer
from nextword.text.tokenizers.characters import normalized
from nextword.text.tokenizers.properties import pattern

_PUNCTUATION = {  # each ASCII character, and those that it replaces
    ",": "，、",
    ".": "。",
    '"': "„”“«»」「《》",
    "'": "´’",
    ":": "∶：",
    "?": "？",
    "!": "！",
    "(": "（",
    ")": "）",
    ";": "；",
    "-": "–━►",
    "~": "～",
    "<": "\u3008",
    ">": "\u3009",
    "[": "【",
    "]": "】",
    "%": "％",
}
_LONGER_PUNCTUATION = {"—": " - ", "．": ". ", "…": "..."}
_NUMBER = r"\p{Nd}+(?:[.,\u060c\u066b\u2396-\u2398]\p{Nd}+)?"
_DELETED = 0x110000
_WHITESPACE = Tokenizer("whitespace")


@cache
def _table(*steps: str) -> NDArray[np.uint32]:
    """Return what each code point becomes under some of the steps marks, digits and symbols."""
    table = np.arange(_DELETED, dtype="<u4")
    for point in chain(range(0x20000), range(0xE0000, 0xE1000)):  # the rest is Han, or unassigned
        if (category := unicodedata.category(chr(point))) == "Mn" and "marks" in steps:
            table[point] = _DELETED
        elif category == "Nd" and "digits" in steps:
            table[point] = ord("0")
    if "symbols" in steps:
        table[:32] = table[127:160] = _DELETED
        for plain, others in _PUNCTUATION.items():
            table[list(map(ord, others))] = ord(plain)
    return table


def _translated(text: str, *steps: str) -> str:
    for symbol, plain in _LONGER_PUNCTUATION.items() if "symbols" in steps else ():
        text = text.replace(symbol, plain)
    points = _table(*steps).take(np.frombuffer(text.encode("utf-32-le"), "<u4"))
    return str(points[points != _DELETED].data, "utf-32-le")


def _ccnet(text: str) -> str:
    return _translated(normalized("NFD", text.strip().lower()), "marks", "digits", "symbols")


def _datatrove(text: str) -> str:
    text = pattern(_NUMBER).sub("0", text.lower())
    text = text if text.isascii() else _translated(normalized("NFD", text), "marks")
    return _translated(text.strip(), "symbols")


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "ccnet": _ccnet,
    "datatrove": _datatrove,
    "data-juicer": str,
}


def sum_whole_documents(model: Predictor, documents: Iterable[str], normalizer: str) -> Sums:
    """Return the sums of `sum_documents`. The bytes are those of the normalised text."""
    codec, texts = model.codec, list(map(NORMALIZERS[normalizer], documents))
    lines = texts
    if codec.tokenizer.name == "sentencepiece":  # none of our own rules may touch the text
        lines = list(map(" ".join, codec.tokenizer.subwords.segment(texts)))
        codec = replace(codec, tokenizer=_WHITESPACE)
    ids, offsets, _, spelling_nats = codec.encode(lines, spell_unk=True)
    logprobs = model.score_tokens(ids, offsets)
    # KenLM adds up in float32, whose rounding shows in the first decimal of a long document.
    log10s = (logprobs.astype(np.float64) / NATS_PER_LOG10).astype(np.float32)
    totals = [float(log10s[start:end].cumsum()[-1]) for start, end in pairwise(offsets.tolist())]
    unknowns = np.add.reduceat(ids == codec.vocabulary.unk_id, offsets[:-1], dtype=np.int64)
    text_bytes, tokens = [len(text.encode()) + 1 for text in texts], np.diff(offsets)
    losses = np.array(totals) * -NATS_PER_LOG10
    sums = np.column_stack([losses, spelling_nats, text_bytes, tokens, unknowns])
    if normalizer != "datatrove":  # which alone scores an empty document
        sums[tokens == 1] = 0
    return sums
