"""Scores a document as one sentence, after the normaliser of CCNet, datatrove or data-juicer.

The steps and their order are those of each tool, so that its perplexities come out the same.
"""

import sys
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from nextword.ngram.arpa import NATS_PER_LOG10
from nextword.query.document_scores import Sums
from nextword.query.primitives import Predictor
from nextword.text.codec import NATS_PER_BYTE, Encoded
from nextword.text.strings import Ints
from nextword.text.tokenizers.properties import pattern
from nextword.text.tokenizers.segmenters.sentence_piece import SentencePiece
from nextword.text.vocabulary import Vocabulary, Words
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import Ids

_REPLACED = {  # ASCII punctuation, and the characters that it replaces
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
    " - ": "—",
    ". ": "．",
    "...": "…",
}
_NUMBER = r"\p{Nd}+(?:[.,\u060c\u066b\u2396-\u2398]\p{Nd}+)?"
_MOST_REPLACEMENTS = 100  # past which one `str.translate` is quicker than a `str.replace` for each
_ASCII_RULES = bytes.maketrans(b"123456789", b"0" * 9), bytes([*range(32), 127])


class _Decomposing(dict[int, str]):
    """A table for `str.translate` that decomposes a character (NFD) and then replaces its parts.

    NFD would also sort a run of marks, but all that it sorts in practice are dropped.
    """

    def __init__(self, listed: dict[str, str], **by_category: str) -> None:
        self._listed, self._by_category = listed, by_category
        self._is_kept = np.zeros(sys.maxunicode + 1, bool)  # ASCII, and all seen not to change
        self._is_kept[:128] = True

    def __missing__(self, point: int) -> str:
        parts = unicodedata.normalize("NFD", chr(point))
        found = (self._by_category.get(unicodedata.category(part), part) for part in parts)
        self[point] = "".join(self._listed.get(part, part) for part in found)
        self._is_kept[point] |= self[point] == chr(point)
        return self[point]

    def apply(self, text: str) -> str:
        """Translate the characters that are not ASCII. Few change, so those are found first."""
        if text.isascii():
            return text
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        changing = set(points[~self._is_kept.take(points)].tolist())
        if len(changing) > _MOST_REPLACEMENTS:
            return text.translate(self)
        for point in changing:  # No replacement holds a character that would be replaced again.
            text = text.replace(chr(point), self[point])
        return text


_PUNCTUATION = {other: plain for plain, others in _REPLACED.items() for other in others}
_MARKS, _EVERYTHING = _Decomposing({}, Mn=""), _Decomposing(_PUNCTUATION, Mn="", Nd="0", Cc="")


def _simplified(text: str) -> str:
    """Drop marks and control characters, make each digit 0, and make punctuation ASCII."""
    return _EVERYTHING.apply(text).encode().translate(*_ASCII_RULES).decode()


def _datatrove(text: str) -> str:
    text = pattern(_NUMBER).sub("0", text.lower()).strip()
    if any(unicodedata.category(end) == "Mn" for end in text[:1] + text[-1:]):
        text = _MARKS.apply(text).strip()  # datatrove strips after it has dropped the marks
    return _simplified(text)


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "ccnet": lambda text: _simplified(text.strip().lower()),
    "datatrove": _datatrove,
    "data-juicer": str,
}


def sum_whole_documents(model: Predictor, documents: Iterable[str], normalizer: str) -> Sums:
    """Return the sums of `sum_documents`. The bytes are those of the normalised text."""
    codec, texts = model.codec, list(map(NORMALIZERS[normalizer], documents))
    if codec.tokenizer.is_subword and isinstance(codec.tokenizer.subwords, SentencePiece):
        encoded = _encode(codec.tokenizer.subwords, codec.vocabulary, texts)
    else:
        encoded = codec.encode(texts, spell_unk=True)
    ids, offsets, text_bytes, spelling_nats = encoded
    # KenLM adds up in float32, whose rounding shows in the first decimal of a long document.
    log10s = model.score_tokens(ids, offsets).astype(np.float32)
    np.divide(log10s, NATS_PER_LOG10, out=log10s, dtype=np.float64)
    totals = [float(log10s[start:end].cumsum()[-1]) for start, end in pairwise(offsets.tolist())]
    unknowns = np.add.reduceat(ids == codec.vocabulary.unk_id, offsets[:-1], dtype=np.int64)
    losses, tokens = np.array(totals) * -NATS_PER_LOG10, np.diff(offsets)
    sums = np.column_stack([losses, spelling_nats, text_bytes, tokens, unknowns])
    if normalizer != "datatrove":  # which alone scores an empty document
        sums[tokens == 1] = 0
    return sums


def _encode(subwords: SentencePiece, words: Vocabulary, texts: list[str]) -> Encoded:
    """Encode with SentencePiece alone. The model may know a piece that SentencePiece does not."""
    pieces, offsets, unknown = subwords.number(texts)
    known_ids, known_spelled = _known_pieces(subwords, words)
    ids, spelled = known_ids.take(pieces), known_spelled.take(pieces)
    places = np.flatnonzero(pieces == subwords.unk_id)
    ids[places], spelled[places] = _looked_up(unknown, words)
    text_bytes = np.array([len(text.encode()) + 1 for text in texts])
    return Encoded(ids, offsets, text_bytes, np.add.reduceat(spelled, offsets[:-1]) * NATS_PER_BYTE)


@lru_cache(maxsize=64)
def _known_pieces(subwords: SentencePiece, words: Vocabulary) -> tuple[Ids, Ints]:
    """Return `_looked_up` by SentencePiece's ids, with </s> last."""
    ids, spelled = _looked_up(subwords.vocabulary().spellings, words)
    return np.append(ids, np.uint32(words.eos_id)), np.append(spelled, 0)


def _looked_up(pieces: Words, words: Vocabulary) -> tuple[Ids, Ints]:
    """Return the pieces' ids, and how many bytes it takes to spell those that are unknown."""
    ids = words.lookup(spellings := Spellings.of(pieces))
    return ids, (np.diff(spellings.offsets) + 1) * (ids == words.unk_id)
