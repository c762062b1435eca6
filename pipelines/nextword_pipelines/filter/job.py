"""The phases of `filter`: score the documents, find the cut-offs, and write the kept documents."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.arrays import percentiles
from nextword.errors import UserError
from nextword.executor import Executor, Work, map_in_order
from nextword.jit.byte_ops import Bytes
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.query.document_scores import DocumentScores, Sums
from nextword.settings import to_dict
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import MANIFEST, Stored, fingerprint_of, open_stored
from nextword.storage.output import Output, claim
from nextword.text.json_strings import json_escaped
from nextword.text.reading import read_text
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import Documents
from nextword_pipelines.corpus import CheckedFiles, Chunk, working_in
from nextword_pipelines.filter.band import CUTOFFS_FILE, KIND, Band, given_band
from nextword_pipelines.filter.histogram import Histogram, bin_counts, bin_edges
from nextword_pipelines.filter.scoring import Scorer, check_model, documents_of
from nextword_pipelines.filter.settings import FilterSettings
from nextword_pipelines.filter.writing import Fields, Selection, write_parts
from nextword_pipelines.splits import find_corpus, without_held_out

DOCUMENTS = "documents"
HISTOGRAM_FILE = "histogram.png"

Task = tuple[int, Chunk]


@dataclass(frozen=True)
class _Job:
    settings: FilterSettings
    band: Band
    data: Folder
    scratch: Folder
    workers: int

    def _scores(self, index: int) -> Fields:
        return self.scratch.read_arrays(f"scores-{index}.arrow")

    def score(self, scorer: Scorer, task: tuple[int, Chunk | FileRange]) -> dict[str, Any]:
        """Score a chunk and store its figures, or return the sums of a piece of a long document."""
        (index, source), tally = task, ReadCounts()
        is_piece = isinstance(source, FileRange)
        sums = scorer.sums(source, tally, is_first=not (index or getattr(source, "start", 0)))
        found = {"sums": sums.tolist()} if is_piece else self.store(index, sums)
        return found | {"bad_lines": tally.bad_lines}

    def store(self, index: int, sums: Sums) -> dict[str, Any]:
        fields = DocumentScores.of(sums)._asdict()
        self.scratch.write_arrays(f"scores-{index}.arrow", fields)
        return {
            "documents": len(sums),
            "tokens": int(fields["tokens"].sum()),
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
        fields, start = {self.settings.field_prefix + key: row for key, row in fields.items()}, 0
        if chunk.pieces:
            blocks = map_in_order(self._escaped, chunk.pieces, self.workers)
            source = chunk.spans[0].name or chunk.spans[0].uri
            yield Selection(source, Documents([""]), fields, is_kept, blocks)
            return
        for source, documents in documents_of(chunk, self.settings, ReadCounts()):
            rows = slice(start, start := start + len(documents.texts))
            if start > len(is_kept):
                break
            named = {key: row[rows] for key, row in fields.items()}
            yield Selection(source, documents, named, is_kept[rows])
        if start != len(is_kept):
            raise UserError(f"{chunk.spans[0].uri} is changing; wait until it is written.")

    def _escaped(self, piece: FileRange) -> Bytes:
        as_written = replace(self.settings, remove=None, split_sentences=False)
        return json_escaped(b"".join(read_text(piece, as_written, ReadCounts())))


def run(
    model: PathLike,
    corpus: PathLike | Sequence[PathLike],
    out: PathLike | Folder,
    settings: FilterSettings,
    executor: Executor,
) -> Stored:
    place, root = None if isinstance(model, LanguageModel) else Folder.at(model), Folder.at(out)
    if place and not (executor.is_embedded or place.is_local) and place.exists(MANIFEST):
        scorer = Scorer(settings, origin := open_stored(place))  # only the workers fetch it
    else:
        scorer = Scorer(settings, origin := check_model(opened := load(model)), opened)
    band = given_band(settings, origin.content_fingerprint)
    files = without_held_out(find_corpus(corpus, root), corpus)
    names = fingerprint_of([file.uri for file in files])  # the output names each plain file
    with working_in(root, KIND) as work:
        checked = CheckedFiles.of({"": files}, settings, root, KIND, work)
        if scorer.model and not executor.is_embedded:
            with claim(root, KIND):
                scorer = Scorer(settings, origin.copy_to(work / "model"))
        return executor.run(partial(_filter, checked, names, scorer, origin, band), root, work)


def _filter(
    checked: CheckedFiles, names: str, scorer: Scorer, model: Stored, band: Band, executor: Executor
) -> Stored:
    corpus, settings = checked.plan(executor, whole_texts=True), scorer.settings
    inputs = {"corpus": corpus.fingerprint, "names": names, "band": asdict(band)}
    origins = Origins({"scorer": [model]}, corpus.files)
    with Output(checked.out, KIND, to_dict(settings), inputs, origins=origins) as output:
        job = _Job(settings, band, output.data, output.scratch, executor.workers)
        return output.finished or _build(job, scorer, corpus.chunks, output, executor)


def _work(chunks: list[Chunk]) -> Work:
    return "kernels" if all(chunk.pieces for chunk in chunks) else "python"


def _score(job: _Job, scorer: Scorer, chunks: list[Chunk], executor: Executor) -> list[Any]:
    """Return each chunk's result. A long document is scored in pieces, unless it is unwrapped."""
    tasks, sizes = list[tuple[int, Any]](), list[float]()
    for index, chunk in enumerate(chunks):
        sources = chunk.pieces if chunk.pieces and not job.settings.split_sentences else [chunk]
        tasks += [(index, source) for source in sources]
        sizes += [chunk.size / len(sources)] * len(sources)
    work = "threads" if scorer.model and not scorer.model.is_quick else _work(chunks)
    task, scored = partial(job.score, scorer), []
    results = executor.map("score", task, tasks, job.scratch, sizes=sizes, unit="B", work=work)
    for index, pairs in groupby(zip(tasks, results, strict=True), lambda pair: pair[0][0]):
        own = [result for _, result in pairs]
        if "sums" in own[0]:
            whole = job.store(index, np.sum([piece["sums"] for piece in own], axis=0))
            own = [whole | {"bad_lines": sum(piece["bad_lines"] for piece in own)}]
        scored += own
    return scored


def _build(
    job: _Job, scorer: Scorer, chunks: list[Chunk], output: Output, executor: Executor
) -> Stored:
    scored = _score(job, scorer, chunks, executor)
    running = percentiles.running_counts(result["digits"] for result in scored)
    if not running[-1]:
        raise UserError("The corpus is empty: no document has any text; check the files.")
    if job.settings.percentiles:
        job = replace(job, band=_percentile_band(job, running, len(chunks), executor))
    edges = bin_edges(running, job.band)
    task, tasks, sizes = partial(job.write, edges), [*enumerate(chunks)], [c.size for c in chunks]
    written = executor.map(
        "write", task, tasks, job.scratch, sizes=sizes, unit="B", work=_work(chunks)
    )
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
