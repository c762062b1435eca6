"""The phases of `filter`: score the documents, find the cut-offs, and write the kept documents."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.arrays import percentiles
from nextword.errors import UserError
from nextword.executor import Executor
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.query.document_scores import DocumentScores, score_documents
from nextword.settings import to_dict
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored, fingerprint_of
from nextword.storage.output import Output
from nextword.text.reading import document_lines, read_documents
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.records import Documents
from nextword_pipelines.corpus import Chunk, planned_corpus
from nextword_pipelines.filter.band import CUTOFFS_FILE, KIND, Band, given_band
from nextword_pipelines.filter.histogram import Histogram, bin_counts, bin_edges
from nextword_pipelines.filter.settings import FilterSettings
from nextword_pipelines.filter.writing import Fields, Selection, check_free, write_parts
from nextword_pipelines.runner import BeamExecutor
from nextword_pipelines.splits import find_corpus, without_held_out

DOCUMENTS = "documents"
HISTOGRAM_FILE = "histogram.png"

Task = tuple[int, Chunk]

_BATCH_CHARACTERS = 1 << 20
_load_once = lru_cache(maxsize=1)(load)


@dataclass(frozen=True)
class _Job:
    settings: FilterSettings
    band: Band
    data: Folder
    scratch: Folder

    def _documents(self, chunk: Chunk, tally: ReadCounts) -> Iterator[tuple[str, Documents]]:
        for span in chunk.spans:
            for documents in read_documents(span, self.settings, tally):
                yield span.name or span.uri, documents

    def _batches(self, chunk: Chunk, tally: ReadCounts) -> Iterator[list[list[str]]]:
        """Yield batches of documents, each a list of sentences. A batch can span small files."""
        names = [self.settings.field_prefix + name for name in DocumentScores._fields]
        batch, size = [], 0
        for source, documents in self._documents(chunk, tally):
            check_free(documents, names, source)
            batch += [document_lines(text, self.settings) for text in documents.texts]
            size += sum(map(len, documents.texts))
            if size >= _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        yield batch

    def _scores(self, index: int) -> Fields:
        return self.scratch.read_arrays(f"scores-{index}.arrow")

    def score(self, model: LanguageModel | str, task: Task) -> dict[str, Any]:
        (index, chunk), tally = task, ReadCounts()
        opened = _load_once(model) if isinstance(model, str) else model
        parts = [score_documents(opened, batch) for batch in self._batches(chunk, tally)]
        columns = map(np.concatenate, zip(*parts, strict=True))
        fields = dict(zip(DocumentScores._fields, columns, strict=True))
        self.scratch.write_arrays(f"scores-{index}.arrow", fields)
        return {
            "documents": len(fields["tokens"]),
            "tokens": int(fields["tokens"].sum()),
            "bad_lines": tally.bad_lines,
            "digits": percentiles.count_digits(fields[self.band.by]),
        }

    def count_within(self, upper: int, index: int) -> percentiles.DigitCounts:
        return percentiles.count_digits(self._scores(index)[self.band.by], upper)

    def write(self, edges: list[float], task: Task) -> dict[str, Any]:
        index, chunk = task
        fields = self._scores(index)
        figures = fields[self.band.by]
        is_kept = self.band.keeps(figures)
        selections = self._selections(chunk, fields, is_kept) if is_kept.any() else ()
        return {
            "files": write_parts(selections, self.data, f"{DOCUMENTS}/part-{index:05}"),
            "kept": int(is_kept.sum()),
            "kept_tokens": int(fields["tokens"][is_kept].sum()),
            "bins": [bin_counts(figures[is_kept], edges), bin_counts(figures[~is_kept], edges)],
        }

    def _selections(
        self, chunk: Chunk, fields: Fields, is_kept: NDArray[np.bool_]
    ) -> Iterator[Selection]:
        start = 0
        for source, documents in self._documents(chunk, ReadCounts()):
            rows = slice(start, start := start + len(documents.texts))
            if start > len(is_kept):
                break
            named = {self.settings.field_prefix + key: row[rows] for key, row in fields.items()}
            yield Selection(source, documents, named, is_kept[rows])
        if start != len(is_kept):
            raise UserError(f"{chunk.spans[0].uri} is changing; wait until it is written.")


def run(
    model: LanguageModel,
    corpus: PathLike | Sequence[PathLike],
    out: PathLike | Folder,
    settings: FilterSettings,
    executor: Executor,
) -> Stored:
    if not (model.stored and model.is_distribution):
        raise UserError(
            "Filtering needs a stored model whose scores are probabilities; "
            "build one with a smoothing other than stupid-backoff."
        )
    band, root = given_band(settings, model.stored.content_fingerprint), Folder.at(out)
    files = without_held_out(find_corpus(corpus, root), corpus)
    with planned_corpus({"": files}, settings, root, KIND, executor, whole_texts=True) as plan:
        names = fingerprint_of([file.uri for file in files])  # the output names each plain file
        inputs = {"corpus": plan.fingerprint, "names": names, "band": asdict(band)}
        origins = Origins({"scorer": [model.stored]}, plan.files)
        with Output(root, KIND, to_dict(settings), inputs, origins=origins) as output:
            if output.finished:
                return output.finished
            shared: LanguageModel | str = model
            if isinstance(executor, BeamExecutor) and not executor.is_embedded:
                shared = model.stored.copy_to(output.scratch / "model").root.uri
            job = _Job(settings, band, output.data, output.scratch)
            return _build(job, shared, plan.chunks, output, executor)


def _build(
    job: _Job, model: LanguageModel | str, chunks: list[Chunk], output: Output, executor: Executor
) -> Stored:
    tasks = list(enumerate(chunks))
    each_chunk = partial(executor.map, sizes=[chunk.size for chunk in chunks], unit="B")
    scored = each_chunk("score", partial(job.score, model), tasks, job.scratch)
    running = percentiles.running_counts(result["digits"] for result in scored)
    if not running[-1]:
        raise UserError("The corpus is empty: no document has any text; check the files.")
    if job.settings.percentiles:
        job = replace(job, band=_percentile_band(job, running, len(chunks), executor))
    edges = bin_edges(running, job.band)
    written = each_chunk("write", partial(job.write, edges), tasks, job.scratch)
    histogram = Histogram(edges, *np.sum([result["bins"] for result in written], axis=0).tolist())
    files = {name: entry for result in written for name, entry in result["files"].items()}
    files[CUTOFFS_FILE] = job.data.write_bytes(CUTOFFS_FILE, job.band.to_json())
    files[HISTOGRAM_FILE] = job.data.write_bytes(HISTOGRAM_FILE, histogram.to_png(job.band))
    info = {
        **{key: sum(part[key] for part in scored) for key in ("documents", "tokens", "bad_lines")},
        **{key: sum(part[key] for part in written) for key in ("kept", "kept_tokens")},
        "cutoffs": asdict(job.band),
        "histogram": asdict(histogram),
    }
    return output.commit(files, info)


def _percentile_band(
    job: _Job, running: NDArray[np.int64], chunks: int, executor: Executor
) -> Band:
    """Keep scores above the low percentile and up to the high one, so bands never overlap."""
    low, high = job.settings.percentiles or ()
    ranks = (math.ceil(Fraction(str(share)) * int(running[-1]) / 100) for share in (low, high))

    def count_within(upper: int) -> list[percentiles.DigitCounts]:
        task = partial(job.count_within, upper)
        return executor.map(f"rank {upper}", task, range(chunks), job.scratch)

    lowest, highest = (
        percentiles.figure_at(max(rank, 1), running, count_within) if 0 < share < 100 else 0
        for share, rank in zip((low, high), ranks, strict=True)
    )
    largest = float(np.finfo(np.float32).max)  # JSON holds no infinity
    return replace(
        job.band,
        min=math.nextafter(min(lowest, largest), math.inf) if low > 0 else None,
        max=min(highest, largest) if high < 100 else None,
    )
