"""The words of a dataset or model, by id, by spelling and by prefix."""

import operator
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit.byte_ops import frozen, view
from nextword.storage.folder import FileEntry, Folder, damaged
from nextword.text.vocabulary.spellings import Spellings, prefix_bounds, to_utf8
from nextword.text.vocabulary.word_table import ABSENT, BATCH, Ids, Table, WordTable, find_words

UNK, BOS, EOS = MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN_SPELLINGS = (UNK, "<UNK>", "[unk]", "[UNK]")

Words: TypeAlias = Iterable[str] | pa.Array | pa.ChunkedArray | Spellings

_WORDS_FILE, _INDEX_FILE = "vocabulary.arrow", "vocabulary-index.arrow"
_RECENT_WORDS = 1 << 14


def marker_table() -> WordTable:
    """Return a table that holds only the three markers, as `add_text` requires."""
    table = WordTable()
    table.add_words(*Spellings.of(MARKERS))
    return table


class Vocabulary(Sequence[str]):
    """Words by id. Build one with `from_words` or `from_counts`, or `load` it.

    `table` is what `nextword.text.vocabulary.word_table.find_word` takes, for use in other kernels.
    """

    has_spellings = True  # False for a KenLM file that holds only the hashes of its words

    def __init__(self, table: Table, by_spelling: Ids, markers: Sequence[int]) -> None:
        arrays: Sequence[NDArray[Any]] = table
        slots, keys, offsets, text = map(frozen, arrays)
        self.table: Table = (slots, keys, offsets, text)
        self.spellings = Spellings(offsets, text)
        self.unk_id, self.bos_id, self.eos_id = map(int, markers)
        self._by_spelling = frozen(by_spelling)
        self._recent: dict[int, str] = {}  # Decoding ten words takes as long as finding them.

    @classmethod
    def from_words(cls, words: Words, unk: str | None = None) -> "Vocabulary":
        """Build a vocabulary in which each word's id is its position. Append missing markers.

        The unknown word is `unk`, or else the first of `UNKNOWN_SPELLINGS` that is listed.
        """
        spellings, table = Spellings.of(words), WordTable()
        ids = table.add_words(*spellings)
        if table.size < len(ids):
            repeated = spellings.spelling(int(np.argmax(ids != np.arange(len(ids)))))
            raise UserError(f"The vocabulary lists {repeated.decode()!r} twice; list it once.")
        if unk is None:
            listed = cls(table.arrays(), ids, (0, 0, 0)).lookup(UNKNOWN_SPELLINGS, ABSENT)
            unk = UNKNOWN_SPELLINGS[int(np.argmax(listed != ABSENT))]
        markers = table.add_words(*Spellings.of([unk, BOS, EOS]))
        order = Spellings.in_table(table).argsort()
        return cls(table.arrays(), order.astype(np.uint32), markers.tolist())

    @classmethod
    def from_counts(
        cls, words: Words, counts: NDArray[np.int64], *, is_sorted: bool = False
    ) -> tuple["Vocabulary", NDArray[np.int64]]:
        """Order distinct words by descending count, then by text; also return the counts by id.

        The words must start with `MARKERS`, which keep their ids. `is_sorted` says that the others
        are in the order of their bytes already.
        """
        spellings = Spellings.of(words)
        if is_sorted:
            rest, markers = np.arange(len(MARKERS), spellings.size), np.argsort(MARKERS)
            places = [bisect(rest, MARKERS[at].encode(), key=spellings.spelling) for at in markers]
            by_spelling = np.insert(rest, places, markers)
        else:
            by_spelling = spellings.argsort()
        others = by_spelling[by_spelling >= len(MARKERS)]
        # NumPy radix-sorts 16-bit keys, so clip the counts and re-sort the few that were clipped.
        by_count = others[
            np.argsort(~counts[others].clip(max=0xFFFF).astype(np.uint16), kind="stable")
        ]
        frequent = by_count[: np.count_nonzero(counts[len(MARKERS) :] >= 0xFFFF)]
        frequent[:] = frequent[np.argsort(-counts[frequent], kind="stable")]
        order = np.concatenate([np.arange(len(MARKERS)), by_count])
        new_ids = np.empty(len(order), np.uint32)
        new_ids[order] = np.arange(len(order))
        table = WordTable()
        table.add_words(*spellings.take(order))
        return cls(table.arrays(), new_ids[by_spelling], range(len(MARKERS))), counts[order]

    def __len__(self) -> int:
        return len(self._by_spelling)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[word] for word in range(len(self))[index]]
        if (text := self._recent.get(index)) is None:
            if len(self._recent) >= _RECENT_WORDS:
                self._recent.clear()
            word = range(len(self))[operator.index(index)]
            text = self._recent[word] = self.spellings.spelling(word).decode(errors="replace")
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.words.to_pylist())

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self.id(word, ABSENT) != ABSENT

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} words>"

    def require_spellings(self) -> None:
        """Raise unless `has_spellings`, so that a refusal never depends on which words come up."""

    def index(self, value: str, start: int = 0, stop: int | None = None) -> int:
        word = self.id(value, ABSENT)
        if word not in range(len(self))[start:stop]:
            raise ValueError(f"{value!r} is not in the vocabulary")
        return word

    @cached_property
    def words(self) -> pa.LargeStringArray:
        try:
            words = self.spellings.to_arrow()
            words.validate(full=True)
        except pa.ArrowException:
            raise damaged(_WORDS_FILE) from None
        return words

    @cached_property
    def by_spelling(self) -> Ids:
        """Every id, in the order of the words' code points."""
        if self._by_spelling.max() >= len(self):
            raise damaged(_INDEX_FILE)
        return self._by_spelling

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same words with the same ids."""
        digest = xxhash.xxh3_64(b"%d" % self.unk_id)
        for array in self.spellings:
            digest.update(array.data)
        return digest.hexdigest()

    def lookup(self, words: Words, default: int | None = None) -> Ids:
        """Return each word's id. An absent word gets `default`, or else `unk_id`."""
        offsets, text = Spellings.of(words)
        ids = np.empty(len(offsets) - 1, np.uint32)
        default = self.unk_id if default is None else default
        find_words(self.table, offsets, text, default, np.empty(BATCH, np.uint64), ids)
        return ids

    def id(self, word: str, default: int | None = None) -> int:
        text = view(to_utf8(word))
        return int(self.lookup(Spellings(frozen(np.array([0, len(text)])), text), default)[0])

    @property
    def marker_ids(self) -> list[int]:
        """The ids of the unknown word, `<s>` and `</s>`."""
        return [self.unk_id, self.bos_id, self.eos_id]

    def with_prefix(self, prefix: str) -> Ids:
        """Return the ids of the words that start with `prefix`, sorted by spelling."""
        first, end = prefix_bounds(*self.spellings, self.by_spelling, view(to_utf8(prefix)))
        return self.by_spelling[first:end]

    def capped(
        self, counts: NDArray[np.int64], size: int | None = None, min_count: int | None = None
    ) -> tuple["Vocabulary", Ids]:
        """Keep the markers and the most frequent words, in order; also return each word's new id.

        Dropped words map to the unknown word. `size` counts the markers too. A `min_count` of 1
        keeps even words that were never seen.
        """
        if size is not None and size <= len(MARKERS):
            raise UserError(f"vocab_size={size} leaves no room beside the markers; give 4 or more.")
        priority = counts.astype(np.int64)
        priority[self.marker_ids] = np.iinfo(np.int64).max
        is_kept = priority >= (min_count if min_count and min_count > 1 else 0)
        if size is not None and size < len(self):
            is_kept[np.argsort(-priority, kind="stable")[size:]] = False
        return self.restricted(is_kept)

    def restricted(self, is_kept: NDArray[np.bool_]) -> tuple["Vocabulary", Ids]:
        """As `capped`, for the words that a mask names. It must name the markers."""
        new_ids = (np.cumsum(is_kept) - 1).astype(np.uint32)
        if is_kept.all():
            return self, new_ids
        new_ids[~is_kept] = new_ids[self.unk_id]
        kept = Spellings.of(self.words).take(np.flatnonzero(is_kept))
        return Vocabulary.from_words(kept, self[self.unk_id]), new_ids

    def save(self, folder: Folder) -> dict[str, FileEntry]:
        index: dict[str, NDArray[Any]] = {
            "markers": np.array(self.marker_ids, np.uint32),
            "slots": self.table[0],
            "keys": self.table[1],
            "by_spelling": self._by_spelling,
        }
        return {
            _WORDS_FILE: folder.write_table(_WORDS_FILE, pa.table({"word": self.words})),
            _INDEX_FILE: folder.write_arrays(_INDEX_FILE, index),
        }

    @classmethod
    def load(cls, folder: Folder) -> "Vocabulary":
        """Memory-map the files, checking their types and sizes without reading their bulk."""
        with folder.reading(_WORDS_FILE):
            words = folder.open_batches(_WORDS_FILE).get_batch(0)["word"]
            words.validate()
        with folder.reading(_INDEX_FILE):
            index = folder.read_arrays(_INDEX_FILE)
            arrays = [index[name] for name in ("markers", "slots", "by_spelling", "keys")]
        markers, slots, by_spelling, keys = arrays
        if not (
            words.type == pa.large_string()
            and [array.dtype.name for array in arrays] == 3 * ["uint32"] + ["uint64"]
            and len(markers) == len(set(markers.tolist())) == len(MARKERS)
            and len(words) == len(keys) == len(by_spelling) > markers.max()
            and len(slots).bit_count() == 1
        ):
            raise damaged(f"{folder / _WORDS_FILE} or {_INDEX_FILE}")
        return cls((slots, keys, *Spellings.of(words)), by_spelling, markers.tolist())
