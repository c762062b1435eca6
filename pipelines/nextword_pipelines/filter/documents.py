"""Reads a chunk as batches of documents: rows, whole plain files, or lines."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from nextword.arrays.memory import keep_freed_memory
from nextword.jit.byte_ops import view
from nextword.query.document_scores import sentence_lines
from nextword.text.reading import document_blocks, read_documents, read_text
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.json_scanning import scan_rows
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import BATCH_CHARACTERS, Documents, named
from nextword.text.strings import Strings, joined
from nextword_pipelines.filter.settings import BandSettings


class Batch(NamedTuple):
    sources: list[str]  # the name of its file, or of each document's
    documents: Documents

    @property
    def field_names(self) -> Sequence[str]:
        rows = self.documents.rows
        return rows.schema.names if isinstance(rows, pa.RecordBatch) else self.documents.header

    def blocks(self, settings: BandSettings) -> Strings:
        """Return the documents end to end, with a newline after each line."""
        if settings.lines:  # they were cleaned as they were read
            return joined(Strings.of(self.documents.texts), b"\n")
        return document_blocks(self.documents, settings)

    def column(self, wanted: str) -> Sequence[object]:
        """Return each document's value of a field, or None where it has none."""
        if (name := named(self.field_names, wanted)) is None:
            return [None] * len(self.documents.texts)
        rows = self.documents.rows
        if isinstance(rows, Strings):
            if scanned := scan_rows(joined(rows, b"\n").text, name):
                return scanned.texts
            return [json.loads(row, strict=False).get(name) for row in rows]
        if isinstance(rows, list):
            place = self.field_names.index(name)
            return [row[place] for row in rows]
        return rows.column(self.field_names.index(name)).to_pylist()  # type: ignore[union-attr]


def batches_of(
    spans: Sequence[FileRange], settings: BandSettings, tally: ReadCounts
) -> Iterator[Batch]:
    """Yield batches that are not empty. Small plain files share one."""
    keep_freed_memory()
    names, texts, size = list[str](), list[bytes](), 0
    for span in spans:
        for documents in (_lines if settings.lines else read_documents)(span, settings, tally):
            is_whole_file = documents.rows is None and not settings.lines
            text = Strings.of(documents.texts).text if is_whole_file else None
            is_small = text is not None and len(text) < BATCH_CHARACTERS
            if names and (size >= BATCH_CHARACTERS or not is_small):
                yield _plain(names, texts)
                names, texts, size = [], [], 0
            if text is not None and is_small:
                names.append(span.name or span.uri)
                texts.append(text.tobytes())
                size += len(text)
            elif documents.texts:
                yield Batch([span.name or span.uri], documents)
    if names:
        yield _plain(names, texts)


def _plain(names: list[str], texts: list[bytes]) -> Batch:
    return Batch(names, Documents(whole := Strings.of(texts), lines=whole))


def _lines(span: FileRange, settings: BandSettings, tally: ReadCounts) -> Iterator[Documents]:
    for block in read_text(span, settings, tally):
        find = Strings.lines_of if settings.keep_empty_lines else sentence_lines
        yield Documents(find(view(block)))
