"""Writes documents in the format that they came in, with their scores as added fields."""

import csv
import io
import json
from collections.abc import Iterable
from itertools import chain, compress, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow
from nextword.jit.byte_ops import Bytes, view
from nextword.storage.folder import FileEntry, Folder
from nextword.text.json_strings import json_escaped
from nextword.text.strings import Strings, joined
from nextword.text.vocabulary.spellings import Spellings
from nextword_pipelines.filter.documents import Batch
from nextword_pipelines.filter.scoring import Fields


class Selection(NamedTuple):
    batch: Batch
    fields: Fields  # numbers, or labels as objects
    is_kept: NDArray[np.bool_]
    long_text: Iterable[Bytes] | None = None  # of its one plain document, in `json_escaped` blocks

    def kept_fields(self) -> Iterable[tuple[str, NDArray[Any]]]:
        return ((name, values[self.is_kept]) for name, values in self.fields.items())


def write_parts(selections: Iterable[Selection], folder: Folder, stem: str) -> dict[str, FileEntry]:
    """Write a file for each run of selections that share a format and columns."""
    files = {}
    runs = groupby((each for each in selections if each.is_kept.any()), _layout)
    for index, ((suffix, _), run) in enumerate(runs):
        name = f"{stem}-{index:04}.{suffix}"
        with folder.create(name) as stream:
            _WRITERS[suffix](run, stream)
        files[name] = folder.entry(name)
    return files


def _layout(selection: Selection) -> tuple[str, Any]:
    rows, header = selection.batch.documents.rows, selection.batch.documents.header
    if isinstance(rows, pa.RecordBatch):
        return "parquet", rows.schema
    return ("csv", header) if isinstance(rows, list) else ("jsonl", None)


def _json_values(values: NDArray[Any]) -> list[Strings]:
    """Return columns that join to text which parses back to exactly the same values."""
    if values.dtype == object:
        return [Strings.of(map({v: json.dumps(v) for v in set(values)}.__getitem__, values))]
    is_float, is_null = values.dtype.kind == "f", ~np.isfinite(values)
    offsets, text = Spellings.of(to_arrow(values.astype(np.float64 if is_float else np.int64)))
    digits = Strings(text, offsets[:-1], np.where(is_null, offsets[:-1], offsets[1:]))
    if not is_float:
        return [digits]
    # Arrow writes 3.0 as 3, which other readers would take for an integer.
    is_bare = (values == np.floor(values)) & (abs(values) < 1e10)
    return [digits, Strings(view(b".0null"), 2 * is_null, 2 * is_bare + 6 * is_null)]


def _write_json_lines(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    """Append the fields to each row's own bytes, so its numbers and escapes stay as written."""
    for each in selections:
        ending, (sources, documents) = list[Strings | bytes](), each.batch
        for name, values in each.kept_fields():
            ending += [f", {json.dumps(name)}: ".encode(), *_json_values(values)]
        if isinstance(documents.rows, Strings):
            rows = documents.rows[each.is_kept]
            stream.write(
                joined(Strings(rows.text, rows.starts, rows.stops - 1), *ending, b"}\n").text
            )
            continue
        names = json_escaped(Strings.of(sources))
        names = names[np.flatnonzero(each.is_kept) % len(names)]
        start = b'{"source": "', names, b'", "text": "'
        if each.long_text:
            for block in chain([joined(*start).text], each.long_text):
                stream.write(block)
            start = ()  # type: ignore[assignment]
        texts = json_escaped(Strings.of(documents.texts)[each.is_kept])
        stream.write(joined(*start, texts, b'"', *ending, b"}\n").text)


def _write_csv(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    for index, each in enumerate(selections):
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        if not index:
            writer.writerow([*each.batch.field_names, *each.fields])
        columns = [_with_none(values).tolist() for _, values in each.kept_fields()]
        rows = compress(each.batch.documents.rows or (), each.is_kept)
        writer.writerows(map(chain, rows, zip(*columns, strict=True)))
        stream.write(text.getvalue().encode())


def _with_none(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(values), values, None) if values.dtype.kind == "f" else values  # type: ignore[call-overload]


def _write_parquet(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    from pyarrow import parquet

    batches = map(_kept_batch, selections)
    first = next(batches)
    with parquet.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _kept_batch(selection: Selection) -> pa.RecordBatch:
    batch: pa.RecordBatch = selection.batch.documents.rows
    if not selection.is_kept.all():
        batch = batch.take(to_arrow(np.flatnonzero(selection.is_kept)))
    for name, values in selection.kept_fields():
        is_text = values.dtype == object
        column = (
            pa.array(values, "string") if is_text else pa.array(values, mask=~np.isfinite(values))
        )
        batch = batch.append_column(name, column)
    return batch


_WRITERS = {"jsonl": _write_json_lines, "csv": _write_csv, "parquet": _write_parquet}
