"""A vocabulary with a few more words, which come and go without a copy of the rest."""

import heapq
import operator
from functools import cached_property
from typing import Any, overload

import numpy as np
import pyarrow as pa

from nextword.text.vocabulary import Vocabulary, Words
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import ABSENT, Ids


class ExtendedVocabulary(Vocabulary):
    """The added words take the ids after those of `base`. `table` holds only those of `base`.

    A word keeps its id for as long as it stays. An id that is free is spelled `<unused-ID>`.
    """

    def __init__(self, base: Vocabulary) -> None:
        self.base, self.table, self._first = base, base.table, len(base)
        self.unk_id, self.bos_id, self.eos_id = base.unk_id, base.bos_id, base.eos_id
        self.added: dict[str, int] = {}
        self._spelled: dict[int, str] = {}
        self._free: list[int] = []
        self._size = len(base)

    def add(self, word: str) -> int:
        """Return the id of a word that `base` lacks, adding the word if it is new."""
        if word not in self.added:
            is_reused = self._free and self._free[0] < self._size
            new = heapq.heappop(self._free) if is_reused else self._size
            self._free = self._free if is_reused else []
            self._spelled[new], self._size = word, max(self._size, new + 1)
            self.added[word] = new
            self._changed()
        return self.added[word]

    def remove(self, word: int) -> None:
        del self.added[self._spelled.pop(word)]
        heapq.heappush(self._free, word)
        while self._size > self._first and self._size - 1 not in self._spelled:
            self._size -= 1
        self._changed()

    def _changed(self) -> None:
        for name in ("words", "extra", "by_spelling", "fingerprint"):
            vars(self).pop(name, None)

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return super().__getitem__(index)
        word = operator.index(index) + len(self) * (index < 0)
        return (
            self.base[word] if word < self._first else self._spelled.get(word, f"<unused-{word}>")
        )

    @cached_property
    def extra(self) -> tuple[Vocabulary, Ids]:
        """The added words as a vocabulary of their own, and the id here of each of its words."""
        added = self.added.copy()
        words = Vocabulary.from_words(added, self.base[self.unk_id])
        return words, np.array([*added.values(), *self.marker_ids], np.uint32)

    @cached_property
    def words(self) -> pa.LargeStringArray:
        added = pa.array(self[self._first :], pa.large_string())
        return pa.concat_arrays([self.base.words, added])

    @property
    def spellings(self) -> Any:  # type: ignore[override]
        return Spellings.of(self.words)

    @cached_property
    def by_spelling(self) -> Ids:
        return self.spellings.argsort().astype(np.uint32)

    def lookup(self, words: Words, default: int | None = None) -> Ids:
        spellings = Spellings.of(words)
        ids = self.base.lookup(spellings, ABSENT)
        for row in np.flatnonzero(ids == ABSENT).tolist():
            word = spellings.spelling(row).decode(errors="replace")
            ids[row] = self.added.get(word, self.unk_id if default is None else default)
        return ids

    def with_prefix(self, prefix: str) -> Ids:
        """Return the ids of the words that start with `prefix`: those of `base`, then the rest."""
        words, ids = self.extra
        added = ids[words.with_prefix(prefix)]
        return np.concatenate([self.base.with_prefix(prefix), added[added >= self._first]])
