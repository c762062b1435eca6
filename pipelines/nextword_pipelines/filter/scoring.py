"""Reads a chunk's documents and scores them, wherever the task runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nextword.errors import UserError
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.query.document_scores import DocumentScores, Sums, sum_documents
from nextword.storage.manifest import Stored
from nextword.text.reading import document_block, read_documents, read_text
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import Documents
from nextword_pipelines.corpus import Chunk
from nextword_pipelines.filter.settings import FilterSettings
from nextword_pipelines.filter.writing import check_free

_BATCH_BYTES = 1 << 20
_WATCHED_BYTES = 1 << 18


def check_model(model: LanguageModel) -> Stored:
    if not (model.stored and model.is_distribution):
        raise UserError(
            "Filtering needs a stored model whose scores are probabilities; "
            "build one with a smoothing other than stupid-backoff."
        )
    return model.stored


@lru_cache(maxsize=1)
def _load_once(address: str, fingerprint: str) -> LanguageModel:
    if check_model(model := load(address)).content_fingerprint != fingerprint:
        raise UserError(f"{address} has been replaced; run the command again.")
    return model


def documents_of(
    chunk: Chunk, settings: FilterSettings, tally: ReadCounts
) -> Iterator[tuple[str, Documents]]:
    """Yield batches of documents, each with the name of its file."""
    for span in chunk.spans:
        for documents in read_documents(span, settings, tally):
            yield span.name or span.uri, documents


@dataclass(frozen=True)
class Scorer:
    """In another process, it opens the model from its folder."""

    settings: FilterSettings
    stored: Stored
    model: LanguageModel | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.settings, self.stored)

    def sums(self, source: Chunk | FileRange, tally: ReadCounts, is_first: bool) -> Sums:
        """Return the sums of a chunk's documents, or the one row of a piece of a long document."""
        model = self.model or _load_once(self.stored.root.uri, self.stored.content_fingerprint)
        parts = []
        for batch in self._batches(source, tally):
            if is_first and not parts:
                start = b"".join(batch)[:_WATCHED_BYTES].decode(errors="ignore")
                model.mismatch_watch.see(list(filter(str.strip, start.split("\n"))))
            parts.append(sum_documents(model, batch, self.settings.keep_empty_lines))
        return np.concatenate(parts)

    def _batches(self, source: Chunk | FileRange, tally: ReadCounts) -> Iterator[list[bytes]]:
        """Yield batches of documents. A batch can span small files."""
        if isinstance(source, FileRange):
            yield [b"".join(read_text(source, self.settings, tally))]
            return
        names = [self.settings.field_prefix + name for name in DocumentScores._fields]
        batch, size = [], 0
        for name, documents in documents_of(source, self.settings, tally):
            check_free(documents, names, name)
            batch += [document_block(text, self.settings) for text in documents.texts]
            size += sum(map(len, documents.texts))
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch
