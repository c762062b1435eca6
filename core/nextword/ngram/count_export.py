"""Writes count tables with their words spelled out: as SRILM's count text, or as Parquet."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from nextword.arrays.arrow import to_arrow
from nextword.errors import UserError
from nextword.executor import map_in_order, usable_cores
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_files import NOTES_KEY, as_lines, is_count_file, join, notes_path
from nextword.ngram.counting.count_tables import Counts, CountTables
from nextword.ngram.counting.tasks import shared_contexts
from nextword.ngram.tree.levels import ngram_records
from nextword.ngram.tree.sharding import Records
from nextword.storage.compression import compressor
from nextword.storage.folder import Folder, PathLike, damaged
from nextword.storage.large_file import Filling, create_file
from nextword.storage.manifest import open_stored
from nextword.storage.side_files import read_earlier, with_siblings

T = TypeVar("T")

SCHEMA = pa.schema({"ngram": pa.large_string(), "order": pa.uint8(), "count": pa.int64()})


def write_counts(tables: PathLike, out: PathLike) -> None:
    """Write Parquet if `out` ends in `.parquet`, and otherwise text, compressed by its ending."""
    tables = CountTables(open_stored(tables, count_tables.KIND).verify())
    words, info = tables.codec.vocabulary, tables.facts
    notes = {
        "tokenizer": tables.codec.tokenizer.to_dict(),
        "unknown_word": words[words.unk_id],
        "order": tables.order,
        "vocabulary_limit": info.get("vocabulary_limit"),
    }
    target = Folder.at(out)
    if target.info().is_file and target.info().size and not _holds_counts(target.uri):
        raise UserError(f"{target} holds something other than counts; give another name.")
    if os.fspath(out).lower().endswith(".parquet"):
        schema = SCHEMA.with_metadata({NOTES_KEY: json.dumps(notes)})
        options = {"use_dictionary": ["order", "count"], "write_statistics": ["order", "count"]}
        with (
            create_file(target) as stream,
            parquet.ParquetWriter(stream, schema, **options) as file,
        ):
            for batch in _spelled(tables, lambda batch: batch, target, stream):
                file.write_batch(batch)
        return
    with create_file(target) as stream:
        compress = compressor(target.uri)
        for text in _spelled(
            tables, lambda rows: compress(as_lines(rows["ngram"], rows["count"])), target, stream
        ):
            stream.write(text)
        side_file = Folder.at(notes_path(target.uri))
        side = with_siblings(notes, target.uri, read_earlier(side_file))
        side_file.write_bytes("", json.dumps(side).encode())  # goes first


def _spelled(
    tables: CountTables, finish: Callable[[pa.RecordBatch], T], file: Folder, stream: pa.NativeFile
) -> Iterator[T]:
    """Yield `finish` of each batch of spelled-out n-grams, computed on several threads."""
    words = tables.codec.vocabulary.words

    def spell(ngrams: tuple[Records, Counts]) -> tuple[int, T]:
        records, totals = ngrams
        if records.min() < 0 or records.max() >= len(words):
            raise damaged(tables.data)
        spelled = join([words.take(to_arrow(ids)) for ids in records[::-1]], " ")
        orders = np.full(len(totals), len(records), np.uint8)
        columns = [spelled, to_arrow(orders), to_arrow(totals)]
        return len(totals), finish(pa.record_batch(columns, schema=SCHEMA))

    batches = (ngrams for ngrams in _ngrams(tables) if len(ngrams[1]))
    with Filling(file, stream, sum(tables.facts["ngrams"])) as progress:
        for size, finished in map_in_order(spell, batches, usable_cores()):
            yield finished
            progress.advance(size)


def _ngrams(tables: CountTables) -> Iterator[tuple[Records, Counts]]:
    """Yield each n-gram once, lowest order first. An unseen word of a supplied list counts 0."""
    words, unigrams = tables.codec.vocabulary, tables.word_counts.copy()
    unigrams[words.bos_id] = unigrams[words.eos_id]  # as SRILM counts it
    ids = np.arange(len(words), dtype=np.int32)
    ids = ids[(unigrams > 0) | ~np.isin(ids, words.marker_ids)]
    yield ids[None], unigrams[ids]
    for depth in range(1, tables.order):
        for context in (each for each in shared_contexts(tables.bounds) if len(each) == depth):
            sums = count_tables.read_sums(tables.data, context)
            records = np.array(np.broadcast_arrays(sums.successors, *context), np.int32)
            yield records[:, sums.counts > 0], sums.counts[sums.counts > 0]
        for shard in range(tables.shards):
            levels = count_tables.read_count_shard(tables.data, shard, depth + 1)
            level = levels[depth]
            is_whole = level.counts > 0
            for node in count_tables.split_nodes(tables.bounds, shard, depth).values():
                is_whole[level.rows(node)] = False
            yield ngram_records(levels[1:], depth, is_whole), level.counts[is_whole]


def _holds_counts(uri: str) -> bool:
    with suppress(UserError):  # it is not even text
        return is_count_file(uri)
    return False
