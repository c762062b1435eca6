"""Applies the bands to a chunk's stored scores, reads the chunk again, and writes what is kept."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.executor import map_in_order
from nextword.jit.byte_ops import Bytes
from nextword.storage.folder import Folder
from nextword.text.json_strings import json_escaped
from nextword.text.reading import read_text
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import Documents
from nextword.text.strings import Strings
from nextword_pipelines.corpus import Chunk
from nextword_pipelines.filter.band import Bands
from nextword_pipelines.filter.documents import Batch, batches_of
from nextword_pipelines.filter.histogram import bin_counts
from nextword_pipelines.filter.ranking import Scores
from nextword_pipelines.filter.scoring import LABEL_FIELD, Fields
from nextword_pipelines.filter.settings import FilterSettings
from nextword_pipelines.filter.writing import Selection, write_parts

DOCUMENTS = "documents"


@dataclass(frozen=True)
class Keeper:
    settings: FilterSettings
    scores: Scores
    edges: list[float]  # of the histogram
    workers: int

    def write(
        self, bands: Bands, folder: Folder, added: Sequence[str], task: tuple[int, Chunk]
    ) -> dict[str, Any]:
        """Write the kept documents with the `added` fields. With none, write only their text."""
        (index, chunk), prefix = task, self.settings.field_prefix
        fields = self.scores.read(index)
        figures, labels = self.scores.ranked(fields), Counter[str]()
        has_limit = any((band.min, band.max) != (None, None) for band in bands.values())
        is_kept = np.full(len(figures), not has_limit)  # for documents that have no model
        if prefix + LABEL_FIELD in added:
            fields[LABEL_FIELD] = np.full(len(figures), None)
        for model, band in enumerate(bands.values()):
            rows = np.flatnonzero(fields["model"] == model)
            is_kept[rows] = band.keeps(figures[rows])
            if LABEL_FIELD in fields:
                places = band.label(figures[rows])
                fields[LABEL_FIELD][rows] = np.array([*band.labels, None])[places]
                counts = np.bincount(places + 1, minlength=len(band.labels) + 1)[1:].tolist()
                labels.update(dict(zip(band.labels, counts, strict=True)))
        is_kept &= fields["overlap"] == 0
        written = {name: fields[name.removeprefix(prefix)] for name in added}
        selections = self._selections(chunk, written, is_kept) if is_kept.any() else ()
        return {
            "files": write_parts(selections, folder, f"{DOCUMENTS}/part-{index:05}"),
            "kept": int(is_kept.sum()),
            "kept_tokens": int(fields["tokens"][is_kept].sum()),
            "bins": [bin_counts(figures[rows], self.edges) for rows in (is_kept, ~is_kept)],
            "labels": labels,
        }

    def _selections(
        self, chunk: Chunk, fields: Fields, is_kept: NDArray[np.bool_]
    ) -> Iterator[Selection]:
        if chunk.pieces:
            blocks = map_in_order(self._escaped, chunk.pieces, self.workers)
            source = chunk.spans[0].name or chunk.spans[0].uri
            yield Selection(Batch([source], Documents([""])), fields, is_kept, blocks)
            return
        start = 0
        for batch in batches_of(chunk.spans, self.settings, ReadCounts()):
            rows = slice(start, start := start + len(batch.documents.texts))
            if start > len(is_kept):
                break
            batch = batch if fields else Batch(batch.sources, Documents(batch.documents.texts))
            yield Selection(batch, {key: row[rows] for key, row in fields.items()}, is_kept[rows])
        if start != len(is_kept):
            raise UserError(f"{chunk.spans[0].uri} is changing; wait until it is written.")

    def _escaped(self, piece: FileRange) -> Bytes:
        as_written = replace(self.settings, remove=None, split_sentences=False)
        return json_escaped(Strings.of(read_text(piece, as_written, ReadCounts()))).text
