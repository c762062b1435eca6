"""What can be counted: a dataset's stream, or earlier counts. Several are counted as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.jit import kernel
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_tables import Counts, CountTables, Pick
from nextword.ngram.counting.tasks import RecordSet, Weighted
from nextword.ngram.tree.layout import NO_WORD, Index, shard_name
from nextword.ngram.tree.sharding import Records
from nextword.storage.dataset import Dataset, read_shard
from nextword.storage.facts import Lineage
from nextword.storage.folder import Folder, damaged
from nextword.storage.weights import Runs
from nextword.text.codec import Codec
from nextword.text.compatibility import common_tokenizer
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import BOS, EOS, UNK, Vocabulary
from nextword.text.vocabulary.spellings import Spellings
from nextword.text.vocabulary.word_table import ABSENT, WordTable

MOST_TOKENS = 1e18


@dataclass(frozen=True)
class Source:
    name: str
    codec: Codec
    word_counts: Counts
    parts: Callable[[int, int], Sequence[RecordSet]]  # given an order and the tokens per part
    order: int | None = None  # of its longest n-grams; None for a stream, which has every order
    limit: str | None = None  # 'capped' or 'supplied', if words outside its vocabulary were lost
    lineage: Lineage | None = None  # the dataset that it came from
    is_complete: bool = True  # whether it has every n-gram of some whole sentences
    part_ids: Index | None = None  # maps the ids in `parts` to those of `codec`, if they differ


@dataclass(frozen=True)
class StreamRecords:
    """The `size` tokens from `start` in some consecutive files, which also hold their history."""

    data: Folder
    names: Sequence[str]
    start: int
    size: int
    order: int
    words: int
    bos: int
    eos: int
    is_weighted: bool

    def read(self, pick: Pick) -> Weighted:
        depth = self.order - 1
        arrays = [np.full(self.order, self.eos, np.uint32)]  # read only at the stream's start
        arrays += [read_shard(self.data, name, self.words) for name in self.names]
        first, end, ids = self.start + 1, self.start + self.order + self.size, []
        for tokens in arrays:
            ids.append(tokens[max(first, 0) : max(end, 0)])
            first, end = first - len(tokens), end - len(tokens)
        stream, weights = np.concatenate(ids).view(np.int32), None
        picked, step = pick(max(len(stream) - depth, 0)), 1
        if self.is_weighted:
            shards = zip(self.names, map(len, arrays[1:]), strict=True)
            by_token = np.concatenate([Runs.read(self.data, *shard).by_token() for shard in shards])
            weights = by_token[self.start : self.start + self.size][picked]
        if not isinstance(picked, slice):  # a stream of just the picked tokens and their histories
            stream, step = stream[picked[:, None] + np.arange(self.order)].ravel(), self.order
        records = np.empty((self.order, max(len(stream) - depth, 0)), np.int32)
        _windows(stream, self.bos, self.eos, records)
        return records[:, ::step], weights


def _read_table(data: Folder, shard: int, order: int, words: int, pick: Pick) -> Weighted:
    levels = count_tables.read_count_shard(data, shard, order)
    records, weights = count_tables.weighted_records(levels, pick)
    if records.max(initial=0) >= words or records.min(initial=0) < NO_WORD:
        raise damaged(data / shard_name(shard))
    return records, weights


def _read_renumbered(part: RecordSet, folder: Folder, name: str, pick: Pick) -> Weighted:
    records, weights = part.read(pick)
    return folder.read_arrays(name)["ids"][records], weights


def _read_scaled(part: RecordSet, weight: int, pick: Pick) -> Weighted:
    records, weights = part.read(pick)
    return records, np.full(records.shape[1], weight) if weights is None else weights * weight


def scaled(source: Source, weight: int) -> Source:
    """Return a source that counts `weight` times."""
    if weight == 1:
        return source
    if int(source.word_counts.sum()) * weight > MOST_TOKENS:
        raise UserError(f"{source.name} would count for over 1e18 tokens; lower its weight.")

    def parts(order: int, size: int) -> list[RecordSet]:
        found = source.parts(order, size)
        return [RecordSet(part.size, partial(_read_scaled, part, weight)) for part in found]

    return replace(source, word_counts=source.word_counts * weight, parts=parts)


def stream_source(dataset: Dataset) -> Source:
    words, names = dataset.codec.vocabulary, dataset.shard_names("train")
    starts = [0, *accumulate(dataset.shard_tokens("train"))]

    def parts(order: int, size: int) -> list[RecordSet]:
        made: list[RecordSet] = []
        for start in range(0, starts[-1], size):
            end = min(start + size, starts[-1])
            first = max(int(np.searchsorted(starts, start - order, "right")) - 1, 0)
            files = names[first : np.searchsorted(starts, end)]
            where = (dataset.stored.data, files, start - starts[first], end - start)
            stream = StreamRecords(
                *where, order, len(words), words.bos_id, words.eos_id, dataset.is_weighted
            )
            made.append(RecordSet(stream.size, stream.read))
        return made

    root, info = dataset.stored.root, dataset.facts
    return Source(
        str(root),
        dataset.codec,
        dataset.word_counts,
        parts,
        limit="supplied" if info.get("closed_vocabulary") else None,
        lineage=dataset.lineage,
    )


def table_source(tables: CountTables) -> Source:
    info, words = tables.facts, len(tables.codec.vocabulary)
    return Source(
        str(tables.stored.root),
        tables.codec,
        tables.word_counts,
        lambda order, _: [
            RecordSet(size, partial(_read_table, tables.data, shard, order, words))
            for shard, size in enumerate(tables.shard_sizes)
        ],
        order=tables.order,
        limit=info.get("vocabulary_limit"),
        lineage=info.get("dataset"),
        is_complete=tables.is_complete,
    )


def merged_tokenizer(sources: Sequence[Source]) -> Tokenizer:
    if tokenizer := common_tokenizer([source.codec for source in sources]):
        return tokenizer
    names = {source.codec.tokenizer: source.name for source in reversed(sources)}
    raise UserError(
        f"{' and '.join(reversed(names.values()))} have different tokenizers "
        f"({'; '.join(map(str, reversed(names)))}), so their counts cannot merge; count every "
        "text with the same --tokenizer and options."
    )


def merge_vocabularies(sources: Sequence[Source]) -> tuple[Vocabulary, Counts, list[Index]]:
    """Return the merged vocabulary, its word counts, and each source's map to the merged ids."""
    vocabularies = [source.codec.vocabulary for source in sources]
    base, is_listed = vocabularies[0], any(source.limit for source in sources)
    is_same = all(  # a count file does not keep the ids of a supplied list
        words == base or (is_listed and _has_same_words(words, base)) for words in vocabularies[1:]
    )
    for source in sources:
        if len(sources) > 1 and source.limit and (source.limit == "capped" or not is_same):
            raise UserError(
                f"{source.name} has a {source.limit} vocabulary, and has lost the words outside "
                "it, so it cannot merge exactly; count with every word, and cap when merging."
            )
    if is_same:
        new_ids = [
            base.lookup(words.spellings)
            if words is not base
            else np.arange(len(base), dtype=np.uint32)
            for words in vocabularies
        ]
        return base, _added(sources, new_ids, len(base)), new_ids
    union, unknowns = WordTable(), {words[words.unk_id] for words in vocabularies}
    union.add_words(*Spellings.of([unknowns.pop() if len(unknowns) == 1 else UNK, BOS, EOS]))
    in_union = [union.add_words(*words.spellings) for words in vocabularies]
    spellings = Spellings.in_table(union)
    merged, total = Vocabulary.from_counts(spellings, _added(sources, in_union, union.size))
    return merged, total, [merged.lookup(words.spellings) for words in vocabularies]


def _has_same_words(words: Vocabulary, others: Vocabulary) -> bool:
    return len(words) == len(others) and ABSENT not in others.lookup(words.spellings, ABSENT)


def _added(sources: Sequence[Source], new_ids: Sequence[Index], words: int) -> Counts:
    total = np.zeros(words, np.int64)
    for source, ids in zip(sources, new_ids, strict=True):
        total[ids] += source.word_counts
    return total


def renumber(
    parts: Sequence[RecordSet], ids: Index, folder: Folder, name: str
) -> Sequence[RecordSet]:
    """Return parts whose words are mapped through `ids`, which is saved in a file for them."""
    if np.array_equal(ids, np.arange(len(ids))):
        return parts
    folder.write_arrays(name, {"ids": np.append(ids, NO_WORD).astype(np.int32)})
    return [RecordSet(part.size, partial(_read_renumbered, part, folder, name)) for part in parts]


@kernel
def _windows(stream: NDArray[np.int32], bos: int, eos: int, records: Records) -> None:
    """Write a record for each token after the first order - 1, cut at its sentence's start."""
    order, size = records.shape
    for depth in range(order):
        words, older = records[depth], stream[order - 1 - depth :]
        newer = records[depth - 1]
        for at in range(size):
            word = older[at]
            if depth and word == eos:
                word = bos
            if depth > 1 and (newer[at] == bos or newer[at] == NO_WORD):
                word = NO_WORD
            words[at] = word
