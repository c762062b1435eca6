"""Writes documents in the format that they came in, with their scores as added fields."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.arrays.arrow import to_arrow
from nextword.errors import UserError
from nextword.jit.byte_ops import Bytes
from nextword.storage.folder import FileEntry, Folder
from nextword.text.json_strings import json_escaped
from nextword.text.reading.records import Documents

Fields = dict[str, NDArray[Any]]


class Selection(NamedTuple):
    source: str  # the file's name
    documents: Documents
    fields: Fields  # by document
    is_kept: NDArray[np.bool_]
    long_text: Iterable[Bytes] | None = None  # of its one plain document, in `json_escaped` blocks


def check_free(documents: Documents, names: list[str], source: str) -> None:
    """Refuse documents that already have a field of one of these names."""
    rows: Any = documents.rows
    held: Iterable[str] = documents.header
    if isinstance(rows, pa.RecordBatch):
        held = rows.schema.names
    elif rows and not documents.header:
        keys = b"|".join(re.escape(json.dumps(name).encode()) for name in names)
        suspects = filter(re.compile(rb"(?:%b)\s*:" % keys).search, rows)
        held = chain.from_iterable(json.loads(row.decode(), strict=False) for row in suspects)
    if taken := next((name for name in held if name in names), None):
        raise UserError(
            f"{source} already has a field {taken!r}; give the new fields other names, "
            "as with --field-prefix lm_."
        )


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
    rows, header = selection.documents.rows, selection.documents.header
    if isinstance(rows, pa.RecordBatch):
        return "parquet", rows.schema
    return ("csv", header) if header else ("jsonl", None)


def _kept_values(selection: Selection, missing: str) -> Iterator[tuple[str, ...]]:
    """Return each kept document's scores as text that parses back to exactly the same numbers."""
    columns = []
    for values in selection.fields.values():
        kept = values[selection.is_kept]
        columns.append(list(map(repr, kept.tolist())))
        for row in np.flatnonzero(~np.isfinite(kept)):
            columns[-1][row] = missing
    return zip(*columns, strict=True)


def _write_json_lines(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    """Append the fields to each row's own bytes, so its numbers and escapes stay as written."""
    for each in selections:
        added = "".join(f", {json.dumps(name).replace('%', '%%')}: %s" for name in each.fields)
        endings = [f"{added % values}}}\n".encode() for values in _kept_values(each, "null")]
        if rows := each.documents.rows:
            pairs = zip(compress(rows, each.is_kept.tolist()), endings, strict=True)
            stream.write(b"".join([row.strip()[:-1] + ending for row, ending in pairs]))  # type: ignore[union-attr]
            continue
        start = json.dumps({"source": each.source, "text": ""}, ensure_ascii=False).encode()[:-2]
        for text, ending in zip(compress(each.documents.texts, each.is_kept), endings, strict=True):
            for block in chain([start], each.long_text or [json_escaped(text.encode())]):
                stream.write(block)
            stream.write(b'"' + ending)


def _write_csv(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    for index, each in enumerate(selections):
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not index:
            writer.writerow([*each.documents.header, *each.fields])
        rows = compress(each.documents.rows or (), each.is_kept)
        writer.writerows(map(chain, rows, _kept_values(each, "")))
        stream.write(text.getvalue().encode())


def _write_parquet(selections: Iterable[Selection], stream: pa.NativeFile) -> None:
    from pyarrow import parquet

    batches = map(_kept_batch, selections)
    first = next(batches)
    with parquet.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _kept_batch(selection: Selection) -> pa.RecordBatch:
    batch: pa.RecordBatch = selection.documents.rows
    if not selection.is_kept.all():
        batch = batch.take(to_arrow(np.flatnonzero(selection.is_kept)))
    for name, values in selection.fields.items():
        kept = values[selection.is_kept]
        batch = batch.append_column(name, pa.array(kept, mask=~np.isfinite(kept)))
    return batch


_WRITERS = {"jsonl": _write_json_lines, "csv": _write_csv, "parquet": _write_parquet}
