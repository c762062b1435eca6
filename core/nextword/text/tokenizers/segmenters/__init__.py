"""The tokenizers that libraries supply: SentencePiece, Hugging Face's `tokenizers` and jieba."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from nextword.jit.byte_ops import Bytes, view
from nextword.text.tokenizers.segmenters.wordwise import PieceCache, separate_wordwise
from nextword.text.vocabulary import UNK, Vocabulary

MARKER = re.compile(r"<unk>|</?s>")
BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b]+")
LONGEST_CALL = 20_000  # characters: the libraries' memory grows with the length of a line
_BLANK = re.compile(r"\s")
_ESCAPED = re.compile(r"<U\+([0-9A-F]{4})>")
_BATCH_LINES = 2_000
_LEAST_WORDWISE = 1 << 14  # bytes: in a longer text, segment each distinct word only once


def escape(piece: str) -> str:
    """Write white space as <U+0020> and the like, since no token may contain any."""
    if piece.isprintable() and " " not in piece:
        return piece
    return _BLANK.sub(lambda blank: f"<U+{ord(blank[0]):04X}>", piece)


def unescape(token: str) -> str:
    return _ESCAPED.sub(lambda escaped: chr(int(escaped[1], 16)), token)


def bounded(line: str) -> Iterator[str]:
    """Split a line into spans of at most `LONGEST_CALL` characters, before a space if possible."""
    start = 0
    while len(line) - start > LONGEST_CALL:
        end = line.rfind(" ", start + 1, start + LONGEST_CALL)
        end = start + LONGEST_CALL if end < 0 else end
        yield line[start:end]
        start = end
    yield line[start:]


class Segmenter(ABC):
    marks_spaces = False  # whether a word that follows a space has other pieces than a line's first

    def __init__(self) -> None:
        self._first, self._later = PieceCache(self._joined, ""), PieceCache(self._joined, " ")

    @abstractmethod
    def segment(self, texts: list[str]) -> Iterable[str]:
        """Return each text's escaped pieces, joined by spaces. An unknown one is as in the text."""

    def is_wordwise(self, text: bytes = b"") -> bool:
        """Whether the pieces of each word in this text are sure not to depend on its neighbours."""
        return False

    def separate(self, tidy: Bytes) -> Bytes:
        """Return the same lines with spaces between their pieces."""
        text = tidy.tobytes()
        if len(text) < _LEAST_WORDWISE or not self.is_wordwise(text):
            return view(self._joined(text.decode().split("\n")))
        return separate_wordwise(tidy, self._first, self._later if self.marks_spaces else None)

    def _joined(self, lines: list[str]) -> bytes:
        batches = (lines[at : at + _BATCH_LINES] for at in range(0, len(lines), _BATCH_LINES))
        return "\n".join(chain.from_iterable(map(self._separate_lines, batches))).encode()

    def _separate_lines(self, lines: list[str]) -> Iterable[str]:
        if max(map(len, lines)) <= LONGEST_CALL and not MARKER.search("\n".join(lines)):
            return self.segment([line.rstrip(" ") for line in lines])
        # A marker within a line is the unknown word, whatever the library would make of it.
        layout = [
            [list(bounded(span.rstrip(" "))) for span in MARKER.split(line)] for line in lines
        ]
        pieces = iter(self.segment([part for spans in layout for span in spans for part in span]))
        return (
            f" {UNK} ".join(" ".join(islice(pieces, len(span))) for span in spans)
            for spans in layout
        )


class Subwords(Segmenter):
    @abstractmethod
    def join(self, tokens: Sequence[str]) -> str: ...

    @abstractmethod
    def vocabulary(self) -> Vocabulary:
        """Return the pieces, with the model's own ids."""
