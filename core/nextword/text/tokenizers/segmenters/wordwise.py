"""Segments a text by looking its words up, so that a library sees each distinct word only once."""

import threading
from collections.abc import Callable

import numpy as np

from nextword.arrays.indexing import occurrences
from nextword.jit.byte_ops import NEWLINE, SPACE, Bytes, holds_any, view
from nextword.text.vocabulary import MARKERS, marker_table
from nextword.text.vocabulary.spellings import Spellings

_MOST_BYTES = 32 << 20  # of a cache's words and pieces
_BYTES_PER_WORD = 40  # in the tables, beside its spelling
_MARKER_PIECES = ("<unk> ", "<unk> ", "\n")
_WIDE_BLANKS = "\x85\xa0\u1680\u180e\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_BLANK_ENDINGS = [int.from_bytes(blank.encode()[-2:]) for blank in _WIDE_BLANKS]


class PieceCache:
    """The pieces of the words that were met, as `segment` gives them for `prefix + word`."""

    def __init__(self, segment: Callable[[list[str]], bytes], prefix: str) -> None:
        self._segment, self._prefix, self._lock = segment, prefix, threading.Lock()
        self._held_bytes = _MOST_BYTES

    def pieces(self, words: Spellings) -> Spellings:
        """Return each word's pieces, with a space after them. `</s>` becomes a newline."""
        with self._lock:
            if self._held_bytes >= _MOST_BYTES:
                self._table, self._pieces = marker_table(), Spellings.of(_MARKER_PIECES)
            self._held_bytes = _MOST_BYTES  # so that the cache starts afresh if the library fails
            ids, known = self._table.add_words(*words), self._pieces.size
            listed = Spellings.in_table(self._table)
            if new := listed.to_arrow()[known:].to_pylist():
                texts = [self._prefix + word.replace("\0", " ") for word in new]
                text = np.frombuffer(bytearray(self._segment(texts) + b"\n"), np.uint8)
                text[ends := np.flatnonzero(text == NEWLINE)] = SPACE
                added = Spellings(np.append(0, ends + 1), text)
                self._pieces = Spellings.joined([self._pieces, added])
            pieces = self._pieces
            self._held_bytes = len(listed.text) + len(pieces.text) + _BYTES_PER_WORD * listed.size
        return pieces.take(ids)


def separate_wordwise(tidy: Bytes, first: PieceCache, later: PieceCache | None) -> Bytes:
    """`first` serves the first word of each line, and without `later` all the others too."""
    table = marker_table()
    ids = table.add_text(_with_blanks_glued(tidy) if later else tidy, keep_empty_lines=True)
    words = Spellings.in_table(table)
    if not later:
        return first.pieces(words).take(ids).text
    starts = np.append(0, np.flatnonzero(ids[:-1] == len(MARKERS) - 1) + 1)
    is_first = occurrences(ids[starts], words.size) > 0
    ids[starts] = words.size + np.cumsum(is_first)[ids[starts]] - 1
    both = [later.pieces(words), first.pieces(words.take(np.flatnonzero(is_first)))]
    return Spellings.joined(both).take(ids).text


def _with_blanks_glued(tidy: Bytes) -> Bytes:
    """Join a word that may end in white space to the next one by a NUL, which tidy text lacks.

    A pre-tokenizer takes a no-break space and the space after it for one run.
    """
    if not holds_any(tidy, 128, 255):
        return tidy
    before = np.flatnonzero((tidy[1:-1] >= 128) & (tidy[2:] == SPACE))
    endings = tidy[before].astype(np.int64) << 8 | tidy[before + 1]
    glued = tidy.copy()
    glued[before[np.isin(endings, _BLANK_ENDINGS)] + 2] = 0
    return view(glued)
