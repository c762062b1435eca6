"""A tokenizer and a vocabulary together: raw text to ids, and ids to text."""

import json
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit import kernel
from nextword.jit.byte_ops import NEWLINE, Bytes, first_bytes, packed
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import fingerprint_of
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import UNK, Vocabulary
from nextword.text.vocabulary.spellings import to_utf8
from nextword.text.vocabulary.word_table import (
    BATCH,
    Ids,
    Keys,
    Offsets,
    Table,
    fetch_ahead,
    find_keyed,
    next_tokens,
)

_TOKENIZER_FILE = "codec.json"
_UNK = packed(UNK.encode())
NATS_PER_BYTE = math.log(256)


class Encoded(NamedTuple):
    ids: Ids  # (tokens,): words and </s>
    offsets: Offsets  # (lines + 1,)
    text_bytes: NDArray[np.int64]  # (lines,): each tidied line's length, with its newline
    spelling_nats: NDArray[np.float64]  # (lines,): 8 bits per byte, plus 8, of each unknown word


@dataclass(frozen=True)
class Codec:
    tokenizer: Tokenizer
    vocabulary: Vocabulary

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.tokenizer.fingerprint, self.vocabulary.fingerprint)

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Codec":
        return Codec(self.tokenizer, vocabulary)

    def encode(self, lines: Sequence[str], eos: bool = True, *, spell_unk: bool = False) -> Encoded:
        """Encode each string as one sentence, even if it is empty or holds line ends.

        A literal `<unk>` adds to `spelling_nats` only with `spell_unk`.
        """
        if isinstance(lines, str):
            raise TypeError("Give a list of sentences, not one string.")
        count, text = len(lines), "\n".join([*lines, ""])
        if text.count("\n") != count:
            text = "".join(line.replace("\n", " ") + "\n" for line in lines)
        return self.encode_text(to_utf8(text), count, eos, spell_unk=spell_unk)

    def encode_text(
        self, text: bytes | Bytes, count: int, eos: bool = True, *, spell_unk: bool = False
    ) -> Encoded:
        """As `encode`, for `count` lines of UTF-8 that each end with a newline."""
        text_bytes, spelling_nats = np.empty(count, np.int64), np.zeros(count)
        tokens = self.tokenizer.separate(self.tokenizer.tidy(text, True, text_bytes))
        ids, offsets = np.empty(len(tokens) // 2 + count, np.uint32), np.zeros(count + 1, np.int64)
        words = self.vocabulary
        markers = (words.unk_id, words.bos_id, words.eos_id)
        batch = np.empty(BATCH + 1, np.int64), np.empty(BATCH, np.uint64)
        flags = bool(eos), bool(spell_unk)
        size = _encode(words.table, markers, tokens, flags, batch, ids, offsets, spelling_nats)
        return Encoded(ids[:size], offsets, text_bytes, spelling_nats)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of `ids`, with a line for each sentence."""
        words = self.vocabulary
        runs = groupby(ids, lambda word: word in (words.bos_id, words.eos_id))
        return "\n".join(
            self.tokenizer.join([words[word] for word in run])
            for is_marker, run in runs
            if not is_marker
        )

    def mid_sentence(self, tokens: Iterable[str]) -> str:
        """Return the text of `tokens` as they read after a word, so with a space if they have one.

        Tokenizers mark spaces differently, so this joins them to a word and cuts that word off.
        """
        word, length = self._some_word
        return self.tokenizer.join([word, *tokens])[length:]

    @cached_property
    def _some_word(self) -> tuple[str, int]:
        """Return a token that reads as letters, and their number.

        It must be in the vocabulary, because a subword model drops a piece that it lacks.
        """
        words, join = self.vocabulary, self.tokenizer.join
        word = next((token for token in words if join([token]).isalpha()), words[words.unk_id])
        return word, len(join([word]))

    def save(self, folder: Folder) -> dict[str, FileEntry]:
        entry = folder.write_bytes(_TOKENIZER_FILE, json.dumps(self.tokenizer.to_dict()).encode())
        return {_TOKENIZER_FILE: entry, **self.vocabulary.save(folder)}

    @staticmethod
    def is_among(files: Container[str]) -> bool:
        return _TOKENIZER_FILE in files

    @classmethod
    def load(cls, folder: Folder) -> "Codec":
        try:
            tokenizer = Tokenizer.from_dict(json.loads(folder.read_bytes(_TOKENIZER_FILE)))
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, UserError) else "it is damaged; restore it."
            raise UserError(f"{folder / _TOKENIZER_FILE}: {cause}") from None
        return cls(tokenizer, Vocabulary.load(folder))


@kernel
def _encode(
    table: Table,
    markers: tuple[int, int, int],
    text: Bytes,
    flags: tuple[bool, bool],
    batch: tuple[Offsets, Keys],
    ids: Ids,
    offsets: Offsets,
    spelling_nats: NDArray[np.float64],
) -> int:
    (unk, bos, eos), (with_eos, spell_unk), (bounds, keys) = markers, flags, batch
    start = size = line = 0
    while start < len(text):
        tokens = next_tokens(text, start, bounds)
        fetch_ahead(table, text, bounds[: tokens + 1], 1, keys)
        for token in range(tokens):
            if line == len(spelling_nats):
                return size
            end = bounds[token + 1] - 1
            if end > start:
                word = find_keyed(table, keys[token], text, start, end, bos)
                # An absent word comes back as `bos`. A marker within a line is unknown too.
                if word in (bos, eos) or (spell_unk and word == unk):
                    word = unk
                    if spell_unk or end - start != 5 or first_bytes(keys[token], 5) != _UNK:
                        spelling_nats[line] += (end - start + 1) * NATS_PER_BYTE
                ids[size] = word
                size += 1
            if end < len(text) and text[end] == NEWLINE:
                ids[size] = eos
                size, line = size + with_eos, line + 1
                offsets[line] = size
            start = end + 1
    return size
