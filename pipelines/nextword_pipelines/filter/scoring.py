"""Scores the documents of a chunk, wherever the task runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.query.ccnet import sum_whole_documents
from nextword.query.document_scores import DocumentScores, Sums, sum_documents
from nextword.storage.folder import Folder
from nextword.text.overlap import OverlapFinder
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.ranges import FileRange
from nextword.text.strings import Strings, joined
from nextword_pipelines.filter.documents import Batch, batches_of
from nextword_pipelines.filter.models import Models
from nextword_pipelines.filter.settings import FilterSettings

Fields = dict[str, NDArray[Any]]  # by document
# A row for each document. It holds the sums of `sum_documents` under the model and under the
# general one, how much the document overlaps evaluation text, and its model's number, or -1.
Measures = NDArray[np.float64]
_SUMS, _LOSS, _TOKENS = 5, 0, 3  # how many sums a model gives, and the places of two of them
_OVERLAP, _MODEL, _COLUMNS = range(2 * _SUMS, 2 * _SUMS + 3)

OVERLAP_FILE = "overlap.arrow"
LABEL_FIELD = "bucket"
_WATCHED_BYTES = 1 << 16  # of the first text, checked for a mismatch with the model's tokenizer
_WHOLE_BYTES = 1 << 20  # given to SentencePiece at a time


@dataclass(frozen=True)
class Scorer:
    settings: FilterSettings
    models: Models
    added: Sequence[str]  # the names of the output's new fields
    work: Folder  # with `OVERLAP_FILE`, if the settings name evaluation text

    def measure(self, spans: Sequence[FileRange], tally: ReadCounts, is_first: bool) -> Measures:
        settings, parts, finder = self.settings, [np.zeros((0, _COLUMNS))], None
        if settings.exclude or settings.tune:
            hashes = self.work.read_arrays(OVERLAP_FILE)["hashes"]
            finder = OverlapFinder(hashes, settings.overlap_words)
        for batch in batches_of(spans, settings, tally):
            if taken := next((name for name in batch.field_names if name in self.added), None):
                raise UserError(
                    f"{batch.sources[0]} already has a field {taken!r}; give the new fields other "
                    "names, as with --field-prefix lm_."
                )
            blocks = batch.blocks(settings)
            parts.append(measures := np.zeros((len(blocks), _COLUMNS)))
            measures[:, _OVERLAP] = finder.count(blocks) if finder else 0
            measures[:, _MODEL] = self._choose_models(batch) if settings.model_field else 0
            texts = Strings.of(batch.documents.texts) if settings.normalize else blocks
            for number, name in enumerate(self.models.stored):
                if len(rows := np.flatnonzero(measures[:, _MODEL] == number)):
                    own = (blocks if settings.remove else texts)[rows]
                    sums = self._sums(name, own, len(rows) == len(blocks), is_first)
                    measures[rows, : _SUMS * len(sums)] = np.hstack(list(sums))
            is_first = False
        return np.concatenate(parts)

    def _choose_models(self, batch: Batch) -> list[int]:
        numbers = {name: number for number, name in enumerate(self.models.stored)}
        values = batch.column(str(self.settings.model_field))
        return [-1 if value is None else numbers.get(str(value), -1) for value in values]

    def _sums(self, name: str, texts: Strings, are_adjacent: bool, is_first: bool) -> Sums:
        models, settings = self.models.open(name), self.settings
        if normalizer := settings.normalize:
            ends = np.cumsum(texts.stops - texts.starts) // _WHOLE_BYTES
            groups = np.split(np.arange(len(texts)), np.flatnonzero(np.diff(ends)) + 1)
            return np.hstack(
                [
                    [sum_whole_documents(m, texts[rows], normalizer) for m in models]
                    for rows in groups
                ]
            )
        texts = texts if are_adjacent else joined(texts)
        if is_first:
            start = str(texts.text[:_WATCHED_BYTES].data, "utf-8", "ignore")
            models[0].mismatch_watch.see(list(filter(str.strip, start.split("\n"))))
        return sum_documents(models, texts, settings.keep_empty_lines)


def added_fields(settings: FilterSettings, by: str, has_labels: bool) -> list[str]:
    """Return the names of the output's new fields, without their prefix."""
    more = {"cross_entropy_difference": settings.against, "random": by == "random"}
    return [*DocumentScores._fields, *filter(more.get, more), *[LABEL_FIELD] * has_labels]


def fields_of(measures: Measures, settings: FilterSettings, seed: int) -> Fields:
    """Return every figure that the output may need, and each document's `overlap` and `model`."""
    fields: Fields = DocumentScores.of(measures[:, :_SUMS])._asdict()
    loss_nats, general_nats = measures.T[[_LOSS, _SUMS + _LOSS]]
    tokens, general_tokens = measures.T[[_TOKENS, _SUMS + _TOKENS]]
    with np.errstate(invalid="ignore", over="ignore"):
        if settings.normalize:  # in float64, so that 340.1 is written and compared as just that
            fields["perplexity"] = np.exp(loss_nats / tokens).round(1)
        if settings.against:
            nats = loss_nats / tokens - general_nats / general_tokens
            fields["cross_entropy_difference"] = (nats / np.log(2)).astype(np.float32)
    fields["random"] = np.random.default_rng(seed).random(len(measures), np.float32)
    fields["random"][tokens == 0] = np.nan
    return fields | {
        "overlap": (measures[:, _OVERLAP] > 0).view(np.uint8),
        "model": measures[:, _MODEL].clip(-1).astype(np.int32),
    }
