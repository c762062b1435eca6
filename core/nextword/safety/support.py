"""Reads what a model stores about its lone words and n-grams.

See docs/reference/formats/support.md.
"""

from typing import Any, Self

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import mix
from nextword.jit.intrinsics import field
from nextword.query.ranking import Ids, Logprobs
from nextword.safety import table
from nextword.safety.blocking import BLOCKED_FILE
from nextword.safety.table import SEED, value_of
from nextword.storage.folder import FileEntry, Folder, damaged
from nextword.storage.manifest import Stored
from nextword.text.vocabulary import Vocabulary

SMALL_CORPUS = 10_000  # tokens; in a smaller text nearly everything is lone, so nothing is withheld
ROOT_FILE = "support.arrow"
# A network's table gives a lone n-gram a level. Its word may then have at most the probability
# exp(TOP_CAP - level * CAP_STEP). The level NO_CAP lifts the cap that an earlier text set.
NO_CAP, TOP_CAP, CAP_STEP = 15, -2.5, 0.65
_LEAST_CAP = TOP_CAP - (NO_CAP - 1) * CAP_STEP

Mask = NDArray[np.bool_]
Headers = NDArray[np.int64]  # their addresses


def tables_name(index: int) -> str:
    return f"support-{index:05}.arrow"


class Support:
    """The addresses of its headers, which kernels read, are valid while this object lives.

    An n-gram model's files divide the hashes between them, under the header at `address`. A network
    has a file for each text that it was trained on, newest first, with the headers `by_text`.
    """

    def __init__(self, stored: Stored, vocabulary: Vocabulary) -> None:
        self._opened, data = (stored, vocabulary), stored.data
        with data.reading(ROOT_FILE):
            root = data.read_arrays(ROOT_FILE)
            self.bits, self.order, files = map(int, root["shape"])
            self._lone = np.append(root["lone_words"], np.zeros(8, np.uint8))
        self.files = [data.read_arrays(tables_name(index)) for index in range(files)]
        is_whole = len(root["lone_words"]) == (len(vocabulary) + 7) // 8
        if not (is_whole and 0 < self.bits <= 32 and files and self._lone.dtype == np.uint8):
            raise damaged(data / ROOT_FILE)
        tables = [self._directory(data, index) for index in range(files)]
        words = vocabulary.table[1].ctypes.data, len(vocabulary), self._lone.ctypes.data
        self._headers = [
            np.append([self.bits, len(rows), *words], rows)
            for rows in (np.concatenate(tables), *tables)
        ]
        addresses = [header.ctypes.data for header in self._headers]
        self.address, self.by_text = addresses[0], np.array(addresses[1:], np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Support, self._opened

    @classmethod
    def of(cls, stored: Stored | None, vocabulary: Vocabulary) -> Self | None:
        """Return None for a model that was built without counts, or from a small corpus."""
        return cls(stored, vocabulary) if stored and ROOT_FILE in stored.manifest.files else None

    def _directory(self, data: Folder, index: int) -> NDArray[np.int64]:
        with data.reading(tables_name(index)):
            slots = self.files[index]["slots"]
            thirds, seeds = self.files[index]["tables"].reshape(2, -1)
            sizes = table.table_bytes(thirds, self.bits)
            if np.sum(sizes) != slots.nbytes or not 0 < thirds.min() <= thirds.max() < 1 << 32:
                raise ValueError
        return np.column_stack([slots.ctypes.data + np.cumsum(sizes) - sizes, thirds, seeds])

    @property
    def lone_words(self) -> Mask:
        """Whether each word is lone, by id."""
        words = len(self._opened[1])
        return np.unpackbits(self._lone, count=words, bitorder="little").view(bool)


def copied(stored: Stored, data: Folder) -> dict[str, FileEntry]:
    """Copy a model's support and blocked words for another form of it, with the same words."""
    names = [n for n in stored.manifest.files if n.startswith("support") or n == BLOCKED_FILE]
    return {name: data.write_bytes(name, stored.data.read_buffer(name)) for name in names}


@helper
def _key(header: int, word: int) -> np.uint64:
    return uint64(
        field(field(header, table.KEYS), min(int64(word), field(header, table.WORDS) - 1))
    )


@helper
def _is_lone_word(header: int, word: int) -> bool:
    word = min(int64(word), field(header, table.WORDS) - 1)
    return field(field(header, table.LONE_WORDS) + (word >> 3), 0) >> (word & 7) & 1 != 0


@helper
def is_lone(header: int, history: Ids, depth: int, word: int) -> bool:
    """Whether a word is lone after the last `depth` words of a history.

    The model must be an n-gram model that lists this n-gram. Nothing is lone if `header` is 0.
    """
    if not header:
        return False
    if _is_lone_word(header, word):
        return True
    hashed = mix(SEED, _key(header, word))
    for back in range(1, depth + 1):
        hashed = mix(hashed, _key(header, history[len(history) - back]))
    return depth > 0 and value_of(header, hashed) != 0


@helper
def cap_level(headers: Headers, hashed: np.uint64) -> int:
    """Return an n-gram's level in the newest text that lists it."""
    for at in range(len(headers)):
        level = value_of(headers[at], hashed)
        if level <= NO_CAP:
            return level
    return NO_CAP


@kernel
def apply_caps(headers: Headers, history: Ids, words: Ids, logprobs: Logprobs) -> None:
    """Lower a network's scores of `words` as the next token to their caps."""
    header = headers[0]
    for at in range(len(words)):
        word = int64(words[at])
        if _is_lone_word(header, word):
            logprobs[at] = -np.inf
        elif logprobs[at] > _LEAST_CAP:
            hashed = mix(SEED, _key(header, word))
            for back in range(1, len(history) + 1):
                hashed = mix(hashed, _key(header, history[len(history) - back]))
                level = cap_level(headers, hashed)
                if level < NO_CAP:
                    logprobs[at] = min(logprobs[at], TOP_CAP - level * CAP_STEP)
