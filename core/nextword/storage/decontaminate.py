"""Finds given sentences in a dataset's training text, and reads the dataset without them."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow, to_numpy
from nextword.arrays.hashes import Hashes, is_among
from nextword.errors import UserError
from nextword.executor import Executor
from nextword.jit.byte_ops import frozen
from nextword.storage.dataset import WORD_COUNTS, Dataset, read_shard
from nextword.storage.folder import Folder
from nextword.storage.manifest import StoredIn, fingerprint_of
from nextword.storage.weights import Runs, weights_name
from nextword.text.sentence_hashes import hash_sentences
from nextword.text.vocabulary import Vocabulary
from nextword.text.vocabulary.word_table import Ids

Flags = NDArray[np.bool_]
# What was found in one shard. `edges` are the positions at which found text begins and ends in
# turn. `ids` are its distinct words, and `counts` their weighted counts.
Found = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class LeftOut:
    """Sentences that a model must not learn from. Each of the `texts` is pinned to a name."""

    texts: Sequence[Sequence[str]] = ()
    # Whether training searches even a large dataset before it starts, so that it chooses the same
    # vocabulary as counting does.
    is_searched_first: bool = False

    def __bool__(self) -> bool:
        return any(self.texts)

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.texts)))

    @property
    def facts(self) -> dict[str, list[str]]:
        """What a model records beside a dataset that was read without these sentences."""
        fingerprints = {fingerprint_of(list(text)) for text in self.texts if text}
        return {"left_out": sorted(fingerprints)} if self else {}


class SentenceFinder:
    """Finds the sentences of the stream `wanted` among other ids of the same vocabulary."""

    def __init__(self, words: Vocabulary, wanted: Ids) -> None:
        self.words, self.wanted = words, wanted
        self.hashes, ends = self.hash(wanted)
        self._sorted = np.sort(self.hashes)
        self.longest = int(np.diff(ends, prepend=0).max(initial=1))  # in tokens

    @classmethod
    def of(cls, dataset: Dataset, lines: Sequence[str]) -> "SentenceFinder":
        return cls(dataset.codec.vocabulary, dataset.codec.encode(lines).ids)

    def hash(self, ids: Ids, carry: Hashes | None = None) -> tuple[Hashes, NDArray[np.int64]]:
        carry = np.zeros(1, np.uint64) if carry is None else carry
        return hash_sentences(frozen(ids), self.words.table[1], self.words.eos_id, carry)

    def is_wanted(self, hashes: Hashes) -> Flags:
        return is_among(hashes, self._sorted)

    def flags(self, ids: Ids) -> Flags:
        """Flag the tokens of the wanted sentences. `ids` must begin with a whole sentence."""
        hashes, ends = self.hash(ids)
        is_found = np.append(self.is_wanted(hashes), False)  # for an unfinished sentence
        return is_found.repeat(np.diff(ends, prepend=0, append=len(ids)))


def occur_in_train(dataset: Dataset, lines: Sequence[str]) -> Flags:
    """For each line, whether a training sentence has exactly its tokens."""
    finder, carry = SentenceFinder.of(dataset, lines), np.zeros(1, np.uint64)
    seen = np.empty(0, np.uint64)
    for name in dataset.shard_names("train") if lines else ():
        hashes, _ = finder.hash(read_shard(dataset.stored.data, name, len(finder.words)), carry)
        seen = np.union1d(seen, hashes[finder.is_wanted(hashes)])
    return is_among(finder.hashes, seen)


def without(dataset: Dataset, left_out: LeftOut) -> Dataset:
    """Return a view of `dataset` whose training text lacks the sentences. It copies nothing.

    The vocabulary and the held-out splits stay as they are, and the word counts fall. A dataset
    that has none of the sentences is returned as it is.
    """
    finder, shards = SentenceFinder.of(dataset, left_out.lines), _Shards.of(dataset)
    found = {name: shards.search(finder, at) for at, name in enumerate(shards.names)}
    return _view(dataset, left_out, [name for name in found if found[name]], found.__getitem__)


def each_without(
    datasets: Sequence[Dataset], left_out: LeftOut, executor: Executor, work: Folder
) -> list[Dataset]:
    """Like `without`, for a job. Its workers search, and the views read the findings in `work`."""
    places = [work / f"left-out-{index}" for index in range(len(datasets))]
    for dataset, place in zip(datasets, places, strict=True):
        place.write_arrays("wanted", {"ids": dataset.codec.encode(left_out.lines).ids})
    shards = [_Shards.of(dataset) for dataset in datasets]
    tasks = [(index, at) for index, each in enumerate(shards) for at in range(len(each.names))]
    has_any = iter(executor.map("leave out", partial(_search_task, shards, places), tasks, work))
    return [
        _view(dataset, left_out, [name for name in each.names if next(has_any)], place.read_arrays)
        for dataset, each, place in zip(datasets, shards, places, strict=True)
    ]


@dataclass(frozen=True)
class _Shards:
    """A dataset's training text, described briefly enough to be sent to a worker."""

    data: Folder
    names: Sequence[str]
    is_weighted: bool

    @classmethod
    def of(cls, dataset: Dataset) -> "_Shards":
        return cls(dataset.stored.data, dataset.shard_names("train"), dataset.is_weighted)

    def search(self, finder: SentenceFinder, at: int) -> Found:
        """Search one shard. Its neighbours are read only if a wanted sentence may cross over."""
        eos, words, longest = finder.words.eos_id, len(finder.words), finder.longest
        ids = read_shard(self.data, self.names[at], words)
        before = after = ids[:0]
        first_sentence = ids[: np.append(ids[:longest] == eos, True).argmax() + 1]
        if first_sentence.tobytes() in finder.wanted.tobytes():
            for name in reversed(self.names[:at]):
                before = np.append(read_shard(self.data, name, words)[-longest:], before)
                if eos in before or len(before) >= longest:
                    break
        for name in self.names[at + 1 :] if ids[-1] != eos else ():
            after = np.append(after, read_shard(self.data, name, words)[:longest])
            if eos in after or len(after) >= longest:
                break
        flags = finder.flags(np.concatenate([before, ids, after]))[len(before) :][: len(ids)]
        if not flags.any():
            return {}
        runs = self.is_weighted and Runs.read(self.data, self.names[at], len(ids))
        counts = np.zeros(words, np.int64)
        np.add.at(counts, ids[flags], runs.by_token()[flags] if runs else 1)
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return {"edges": edges, "ids": np.flatnonzero(counts), "counts": counts[counts > 0]}


def _search_task(shards: list[_Shards], places: list[Folder], task: tuple[int, int]) -> bool:
    own, place, at = shards[task[0]], places[task[0]], task[1]
    finder = SentenceFinder(Vocabulary.load(own.data), place.read_arrays("wanted")["ids"])
    if found := own.search(finder, at):
        place.write_arrays(own.names[at], found)
    return bool(found)


def _view(
    dataset: Dataset, left_out: LeftOut, changed: list[str], found_in: Callable[[str], Found]
) -> Dataset:
    if not changed:
        return dataset
    stored, sizes = dataset.stored, dataset.shard_tokens("train").copy()
    folder = _Skipping(stored.data.uri, source=stored.data, found_in=found_in, changed={*changed})
    counts = Dataset(StoredIn(stored.root, stored.manifest, folder)).word_counts
    if not counts.any():
        raise UserError(f"All the training text of {stored.root} is held out; give more text.")
    for at, name in enumerate(dataset.shard_names("train")):
        if name in folder.changed:
            sizes[at] -= int(np.diff(found_in(name)["edges"])[::2].sum())
    info: dict[str, Any] = {**deepcopy(stored.manifest.info), **left_out.facts}
    tokens, sentences = int(counts.sum()), int(counts[dataset.codec.vocabulary.eos_id])
    info["splits"]["train"].update(tokens=tokens, sentences=sentences, shard_tokens=sizes)
    return Dataset(StoredIn(stored.root, replace(stored.manifest, info=info), folder))


@dataclass(frozen=True, kw_only=True)
class _Skipping(Folder):
    """Gives a dataset's usual readers its files without what was found in the `changed` shards."""

    source: Folder
    found_in: Callable[[str], Found] = field(compare=False)
    changed: set[str] = field(compare=False)

    def read_buffer(self, name: str) -> pa.Buffer:
        shard = name.replace(weights_name("train"), "train")
        if name == WORD_COUNTS:
            counts = self._column(name).copy()
            for found in map(self.found_in, self.changed):
                counts[found["ids"]] -= found["counts"]
            return _arrow_file(count=counts)
        if shard not in self.changed:
            return self.source.read_buffer(name)
        ids, edges = self._column(shard), self.found_in(shard)["edges"]
        lengths = np.diff(edges, prepend=0, append=len(ids))
        is_kept = (np.arange(len(lengths)) % 2 == 0).repeat(lengths)
        if name == shard:
            return _arrow_file(id=ids[is_kept])
        runs = Runs.read(self.source, shard, len(ids)).select(is_kept)
        return _arrow_file(tokens=runs.lengths, weight=runs.weights)

    def open(self, name: str = "") -> pa.NativeFile:
        return pa.BufferReader(self.read_buffer(name))

    def _column(self, name: str) -> NDArray[Any]:
        with self.source.reading(name):
            return to_numpy(self.source.open_batches(name).get_batch(0).column(0))


def _arrow_file(**columns: NDArray[Any]) -> pa.Buffer:
    batch = pa.record_batch({key: to_arrow(values) for key, values in columns.items()})
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
