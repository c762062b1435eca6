"""A prepared corpus: its tokenizer, its vocabulary and its streams of token ids."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow, to_numpy
from nextword.errors import unknown_name
from nextword.storage.facts import DatasetFacts, Lineage, SplitFacts
from nextword.storage.folder import FileEntry, Folder, PathLike, damaged
from nextword.storage.manifest import Stored, open_stored
from nextword.storage.weights import Runs, weights_name
from nextword.text.codec import Codec

KIND = "dataset"
SPLITS = ("train", "valid", "test")
WORD_COUNTS = "word-counts.arrow"


def format_version(files: Iterable[str]) -> int:
    """Return the version of a dataset with these files. Version 2 has weights."""
    return 1 + any(name.startswith(weights_name("train")) for name in files)


def write_column(folder: Folder, name: str, column: str, values: NDArray[Any]) -> FileEntry:
    return folder.write_table(name, pa.table({column: to_arrow(values)}))


def _read_column(folder: Folder, name: str, column: str, kind: pa.DataType) -> NDArray[Any]:
    with folder.reading(name):
        values = folder.open_batches(name).get_batch(0)[column]
        values.validate()
    if values.type != kind:
        raise damaged(folder / name)
    return to_numpy(values)


def read_shard(data: Folder, name: str, vocabulary_size: int) -> NDArray[np.uint32]:
    """One shard's ids, which are checked to be in range: for a task that has only its name."""
    ids = _read_column(data, name, "id", pa.uint32())
    if ids.max(initial=0) >= vocabulary_size:
        raise damaged(data / name)
    return ids


@dataclass(frozen=True)
class Dataset:
    """A stream is words and </s>. A split that the dataset lacks has no shards and no tokens."""

    stored: Stored

    @classmethod
    def open(cls, location: PathLike | Folder) -> "Dataset":
        return cls(open_stored(location, KIND))

    def __fspath__(self) -> str:
        return self.stored.__fspath__()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{self.tokens(split):,} {split}" for split in SPLITS)
        return f"<dataset of {sizes} tokens in {self.stored.root}>"

    @property
    def fingerprint(self) -> str:
        return self.stored.content_fingerprint

    @property
    def lineage(self) -> Lineage:
        """What a model records of this dataset, or of a view of it that leaves sentences out."""
        lineage: Lineage = {"uri": self.stored.root.uri, "fingerprint": self.fingerprint}
        if left_out := self.stored.manifest.info.get("left_out"):
            lineage["left_out"] = left_out
        return lineage

    @cached_property
    def codec(self) -> Codec:
        return Codec.load(self.stored.data)

    @cached_property
    def word_counts(self) -> NDArray[np.int64]:
        """How often each id occurs in train."""
        counts = _read_column(self.stored.data, WORD_COUNTS, "count", pa.int64())
        if len(counts) != len(self.codec.vocabulary):
            raise damaged(self.stored.data / WORD_COUNTS)
        return counts

    @cached_property
    def facts(self) -> DatasetFacts:
        return self.stored.facts(DatasetFacts)

    def _split(self, split: str) -> SplitFacts:
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        return self.facts["splits"][split]

    @property
    def is_weighted(self) -> bool:
        return self.stored.manifest.format_version > 1

    def runs(self) -> list[Runs]:
        """Return the weights of each shard of train, if the dataset `is_weighted`."""
        shards = zip(self.shard_names("train"), self.shard_tokens("train"), strict=True)
        return [Runs.read(self.stored.data, *shard) for shard in shards if self.is_weighted]

    def tokens(self, split: str) -> int:
        """Like `sentences` and `word_counts`, this counts weighted text as if it were repeated."""
        return self._split(split)["tokens"]

    def sentences(self, split: str) -> int:
        return self._split(split)["sentences"]

    def shard_tokens(self, split: str) -> list[int]:
        return self._split(split)["shard_tokens"]

    def shard_names(self, split: str) -> list[str]:
        """Files of `stored.data`, in the stream's order. A very long line may span several."""
        return self._names(split, ".arrow")

    def shards(self, split: str) -> list[NDArray[np.uint32]]:
        size = len(self.codec.vocabulary)
        return [read_shard(self.stored.data, name, size) for name in self.shard_names(split)]

    def held_out_lines(self, split: str) -> list[str]:
        """The sentences of valid or test as text, before tokenisation, for any model to score."""
        text = b"".join(map(self.stored.data.read_bytes, self._names(split, ".txt")))
        lines = text.decode(errors="replace").split("\n")[:-1]
        if self.stored.manifest.settings.get("keep_empty_lines"):
            return lines
        # As in the stream, a line of wide spaces or other such blanks is no sentence.
        tokenize = self.codec.tokenizer.tokenize
        return [line for line in lines if re.search(r"\w", line) or tokenize(line)]

    def _names(self, split: str, suffix: str) -> list[str]:
        self._split(split)
        files = self.stored.manifest.files
        return sorted(name for name in files if name.startswith(split) and name.endswith(suffix))
