"""The words of a binary file. KenLM looks them up by hash, and appends their spellings as a list.

Id 0 is the unknown word, which is spelled `<unk>` and has no entry among the hashes.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit import allocating_kernel, helper
from nextword.jit.byte_ops import Bytes, first_bytes, frozen, peek, view
from nextword.jit.intrinsics import load8
from nextword.ngram.binary.header import BinaryFile
from nextword.progress import note
from nextword.text.vocabulary import BOS, EOS, UNK, Vocabulary
from nextword.text.vocabulary.spellings import Spellings

Hashes = NDArray[np.uint64]

_MURMUR, _SHIFT = np.uint64(0xC6A4A7935BD1E995), np.uint64(47)


@helper
def word_hash(text: Any, start: int, end: int) -> np.uint64:
    """Return Austin Appleby's MurmurHash64A of `text[start:end]`, with the seed 0."""
    state = uint64(end - start) * _MURMUR
    while start + 8 <= end:
        octet = load8(text, start) * _MURMUR
        state = (state ^ (octet ^ octet >> _SHIFT) * _MURMUR) * _MURMUR
        start += 8
    if start < end:
        state = (state ^ first_bytes(peek(text, start), end - start)) * _MURMUR
    state = (state ^ state >> _SHIFT) * _MURMUR
    return state ^ state >> _SHIFT


@allocating_kernel
def _word_hashes(offsets: NDArray[np.int64], text: Bytes) -> Hashes:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for word in range(len(hashes)):
        hashes[word] = word_hash(text, offsets[word], offsets[word + 1])
    return hashes


def hashes_of(words: Spellings) -> Hashes:
    return _word_hashes(frozen(words.offsets), view(words.text))


class FileWords(NamedTuple):
    """A file's words by id. `hashes[0]` is 0. A file from `build_binary -v` has no spellings."""

    hashes: Hashes
    spellings: Spellings | None

    @property
    def fingerprint(self) -> str:
        """Equal for the same words under any ids, because a trie is renumbered as it is read."""
        return f"{self.hashes.sum():016x}"

    def take(self, ids: NDArray[np.int64]) -> "FileWords":
        return FileWords(self.hashes[ids], self.spellings and self.spellings.take(ids))

    def shadowed(self) -> NDArray[np.int64]:
        """Return the ids that no lookup reaches, because an earlier id has the same word.

        A common recipe for wav2vec2 adds a second `</s>` to an ARPA file, and KenLM keeps both.
        """
        ordered = np.sort(self.hashes)
        ids = np.flatnonzero(np.isin(self.hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
        return np.delete(ids, np.unique(self.hashes[ids], return_index=True)[1])

    def vocabulary(self) -> Vocabulary:
        """A word with no spelling is named by its hash. Bytes that are not UTF-8 are escaped.

        If the file lacks `<s>` or `</s>`, they get the ids after its own.
        """
        if self.spellings is None:
            markers = dict(zip([0, *_marker_hashes()], [UNK, BOS, EOS], strict=True))
            names = [markers.get(each) or f"{each:016x}" for each in self.hashes.tolist()]
            return Vocabulary.from_words(names, UNK)
        words = self.spellings.to_arrow()
        try:
            words.validate(full=True)
        except pa.ArrowInvalid:
            listed = words.view(pa.large_binary()).to_pylist()
            words = pa.array([word.decode(errors="backslashreplace") for word in listed])
        if len(shadowed := self.shadowed()):
            words = words.to_pylist()
            for word in shadowed:
                words[word] += f" ({word})"  # No token of a text has a space.
        return Vocabulary.from_words(words, UNK)


def read_words(file: BinaryFile, hashes: Hashes) -> FileWords:
    """Take the file's last section, and check it against `hashes`, which are those of ids 1 up."""
    hashes = np.append(np.uint64(0), hashes)
    if not hashes[1:].all():
        raise file.damaged("its vocabulary lacks a word")
    spellings = _read_spellings(file, hashes) if file.header.has_words else None
    markers = zip((BOS, EOS), _marker_hashes(), strict=True)
    absent = " and ".join(word for word, hashed in markers if np.uint64(hashed) not in hashes)
    if absent and spellings is None:
        raise UserError(f"{file.file} has no list of words and no {absent}; give its ARPA file.")
    if absent:
        note(f"{file.file} lacks {absent}, so the unknown word stands in, as it does in KenLM.")
    return FileWords(hashes, spellings)


def _marker_hashes() -> list[int]:
    return hashes_of(Spellings.of([BOS, EOS])).tolist()


def _read_spellings(file: BinaryFile, hashes: Hashes) -> Spellings:
    text = file.content[file.position :]
    if text[: len(UNK) + 1].tobytes() != UNK.encode() + b"\0":
        raise file.damaged("its list of words is not where its header's counts put it")
    ends = np.flatnonzero(text == 0)[: len(hashes)]
    if len(ends) < len(hashes):
        raise file.damaged(f"it ends after {len(ends):,} of its {len(hashes):,} words")
    text = text[: ends[-1]]
    spellings = Spellings(frozen(np.append(0, ends - np.arange(len(ends)))), view(text[text != 0]))
    if (hashes_of(spellings) != hashes)[1:].any():
        raise file.damaged("its words do not match their hashes")
    return spellings
