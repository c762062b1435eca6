"""The phases of `filter`: score the documents, find the cut-offs, and write the kept documents."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nextword.arrays.hashes import distinct
from nextword.errors import UserError
from nextword.executor import Executor, Work
from nextword.settings import to_dict
from nextword.storage.claims import claim
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored, fingerprint_of
from nextword.storage.output import Output
from nextword.text.overlap import evaluation_hashes
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.files import named_format
from nextword.text.settings import ReadSettings
from nextword_pipelines.corpus import CheckedFiles, Chunk, working_in
from nextword_pipelines.corpus.sources import find_corpus, without_held_out
from nextword_pipelines.filter.band import CUTOFFS_FILE, KIND, Bands, given_bands, recorded
from nextword_pipelines.filter.histogram import TAIL_SHARE, Histogram, bin_edges
from nextword_pipelines.filter.keeping import Keeper
from nextword_pipelines.filter.models import Models
from nextword_pipelines.filter.ranking import Ranking, Scores
from nextword_pipelines.filter.scoring import (
    OVERLAP_FILE,
    Measures,
    Scorer,
    added_fields,
    fields_of,
)
from nextword_pipelines.filter.settings import FilterSettings
from nextword_pipelines.filter.side_texts import evaluation_text
from nextword_pipelines.filter.tuning import CURVE_FILE, Trials, best_trial, curve_png

HISTOGRAM_FILE = "histogram.png"
_SMALL_FILE_BYTES = 1 << 16
_COUNTS = ("documents", "tokens", "bad_lines", "overlapping", "unscored")


def run(
    model: PathLike,
    corpus: PathLike | Sequence[PathLike],
    out: PathLike | Folder,
    settings: FilterSettings,
    executor: Executor,
) -> Stored:
    with checked_corpus(corpus, out, settings) as checked:
        return Job.of(model, checked, settings, executor).run(executor)


@contextmanager
def checked_corpus(
    corpus: PathLike | Sequence[PathLike], out: PathLike | Folder, settings: ReadSettings
) -> Iterator[CheckedFiles]:
    files = without_held_out(find_corpus(corpus, root := Folder.at(out)), corpus)
    with working_in(root, KIND) as work:
        yield CheckedFiles.of({"": files}, settings, root, KIND, work)


@dataclass(frozen=True)
class Job:
    """A run of `filter` whose inputs have been found and checked."""

    checked: CheckedFiles
    scorer: Scorer
    bands: Bands
    inputs: dict[str, Any]  # what the output depends on, besides the corpus and the settings
    origins: Origins
    held_out: list[str]  # the text of --tune
    is_text_only: bool = False  # whether to write no field but `source` and `text`

    @classmethod
    def of(
        cls, model: PathLike, checked: CheckedFiles, settings: FilterSettings, executor: Executor
    ) -> "Job":
        models, work = Models.find(model, settings, executor.is_embedded), checked.work
        bands = given_bands(settings, models.fingerprints(settings))
        # The output names each plain file, so it depends on where they lie.
        names = fingerprint_of([file.name or file.uri for _, file, _ in checked.files])
        inputs: dict[str, Any] = {"names": names, "band": recorded(bands, settings)}
        origins = Origins({"scorer": [each for pair in models.stored.values() for each in pair]})
        paths = [*settings.exclude, *filter(None, [settings.tune])]
        texts = [evaluation_text(path, settings) for path in paths]
        with claim(checked.out, KIND):
            if texts:
                hashes = [evaluation_hashes(text, settings.overlap_words) for text in texts]
                overlap = {"hashes": distinct(np.concatenate(hashes))}
                work.write_arrays(OVERLAP_FILE, overlap)
                inputs["evaluation"] = fingerprint_of(texts)
            models = models if executor.is_embedded else models.shared_in(work)
        first = next(iter(bands.values()))
        added = added_fields(settings, first.by, bool(first.labels))
        scorer = Scorer(settings, models, [settings.field_prefix + name for name in added], work)
        return cls(checked, scorer, bands, inputs, origins, texts[-1] if settings.tune else [])

    def run(self, executor: Executor) -> Stored:
        if self.held_out and not executor.is_embedded:  # each trial model is a job of its own
            return self._filter(executor)
        return executor.run(self._filter, self.checked.out, self.checked.work)

    def _filter(self, executor: Executor) -> Stored:
        corpus, settings = self.checked.plan(executor, whole_texts=True), self.scorer.settings
        inputs = {"corpus": corpus.fingerprint, "is_text_only": self.is_text_only} | self.inputs
        origins, chunks = replace(self.origins, files=corpus.files), corpus.chunks
        if settings.lines:  # A long file is then many documents, so its ranges can be tasks.
            chunks = [own for chunk in chunks for own in _pieces(chunk) or [chunk]]
        with Output(self.checked.out, KIND, to_dict(settings), inputs, origins=origins) as output:
            return output.finished or self._build(chunks, output, executor)

    def _build(self, chunks: list[Chunk], output: Output, executor: Executor) -> Stored:
        settings, by = self.scorer.settings, next(iter(self.bands.values())).by
        scores = Scores(output.scratch, by, bool(settings.normalize) and by == "perplexity")
        scored = _score(self.scorer, scores, chunks, executor)
        info: dict[str, Any] = {key: sum(part[key] for part in scored) for key in _COUNTS}
        if not info["tokens"]:
            raise UserError(
                f"No document's {settings.model_field!r} names a model; check --model-field."
                if info["unscored"]
                else "The corpus is empty: no document has any text; check the files."
            )
        ranking = Ranking(scores, [part["digits"] for part in scored])
        bands, cuts = ranking.resolve(self.bands, settings, executor)
        edges, files = bin_edges(ranking.extent(TAIL_SHARE), by), {}
        keeper = Keeper(settings, scores, edges, executor.workers)

        def write(label: str, bands: Bands, folder: Folder, added: Sequence[str]) -> list[Any]:
            task, sizes = partial(keeper.write, bands, folder, added), [c.size for c in chunks]
            how: dict[str, Any] = {"sizes": sizes, "unit": "B", "work": _work(chunks)}
            return executor.map(label, task, [*enumerate(chunks)], output.scratch, **how)

        if settings.tune:
            ((name, band),) = bands.items()
            trials = Trials(self.scorer.models.stored[name][0], self.held_out, settings, executor)
            info["trials"] = trials.run(
                cuts,
                lambda label, cut, to: write(label, {name: replace(band, max=cut)}, to, ()),
                ranking.total(0, "tokens"),
                output.scratch,
            )
            bands = {name: replace(band, max=best_trial(info["trials"])["max"])}
            files[CURVE_FILE] = output.data.write_bytes(CURVE_FILE, curve_png(info["trials"]))
        written = write("write", bands, output.data, () if self.is_text_only else self.scorer.added)
        histogram = Histogram(edges, *np.sum([part["bins"] for part in written], axis=0).tolist())
        info |= {key: sum(part[key] for part in written) for key in ("kept", "kept_tokens")}
        info |= {"cutoffs": (cutoffs := recorded(bands, settings)), "histogram": asdict(histogram)}
        if labels := sum((Counter(part["labels"]) for part in written), Counter[str]()):
            info["labels"] = labels
        files |= {name: entry for part in written for name, entry in part["files"].items()}
        content = json.dumps(cutoffs, indent=1).encode() + b"\n"
        files[CUTOFFS_FILE] = output.data.write_bytes(CUTOFFS_FILE, content)
        files[HISTOGRAM_FILE] = output.data.write_bytes(HISTOGRAM_FILE, histogram.to_png(cutoffs))
        return output.commit(files, info)


def _pieces(chunk: Chunk) -> list[Chunk]:
    """Return the ranges of a long plain file as chunks of their own; nothing for another chunk."""
    size = chunk.size // max(len(chunk.pieces), 1)
    return [replace(chunk, spans=(piece,), size=size, pieces=()) for piece in chunk.pieces]


def _work(chunks: list[Chunk]) -> Work:
    """Kernels read plain text and JSON Lines, but Python reads tables and opens small files."""
    formats = {span.format or named_format(span.uri) for chunk in chunks for span in chunk.spans}
    are_large = all(chunk.size >= len(chunk.spans) * _SMALL_FILE_BYTES for chunk in chunks[:-1])
    return "kernels" if are_large and formats <= {"text", "jsonl", None} else "python"


def _score(scorer: Scorer, scores: Scores, chunks: list[Chunk], executor: Executor) -> list[Any]:
    """Return each chunk's result. Without rules that span lines, a long file is split up."""
    settings, tasks = scorer.settings, list[tuple[int, Chunk, bool]]()
    for index, chunk in enumerate(chunks):
        pieces = [] if settings.split_sentences or settings.normalize else _pieces(chunk)
        tasks += [(index, own, bool(pieces)) for own in pieces or [chunk]]
    work = "python" if settings.normalize else _work(chunks)
    work = work if scorer.models.is_quick else "threads"
    task, sizes = partial(_score_chunk, scorer, scores), [chunk.size for _, chunk, _ in tasks]
    results = executor.map("score", task, tasks, scores.folder, sizes=sizes, unit="B", work=work)
    scored = []
    for index, pairs in groupby(zip(tasks, results, strict=True), lambda pair: pair[0][0]):
        own = [result for _, result in pairs]
        if "sums" in own[0]:
            whole = _store(settings, scores, index, np.sum([[p["sums"]] for p in own], axis=0))
            own = [whole | {"bad_lines": sum(piece["bad_lines"] for piece in own)}]
        scored += own
    return scored


def _score_chunk(scorer: Scorer, scores: Scores, task: tuple[int, Chunk, bool]) -> dict[str, Any]:
    """Store a chunk's figures, or return the sums of a piece of a long document."""
    (index, chunk, is_piece), tally = task, ReadCounts()
    measures = scorer.measure(chunk.spans, tally, is_first=not (index or chunk.spans[0].start))
    if is_piece:
        return {"sums": measures.sum(axis=0).tolist(), "bad_lines": tally.bad_lines}
    return _store(scorer.settings, scores, index, measures) | {"bad_lines": tally.bad_lines}


def _store(settings: FilterSettings, scores: Scores, index: int, sums: Measures) -> dict[str, Any]:
    fields = fields_of(sums, settings, seed=index)
    units = ["documents", *["tokens"] * bool(settings.budget or settings.tune)]
    return {
        "documents": len(sums),
        "tokens": int(fields["tokens"].sum()),
        "overlapping": int(fields["overlap"].sum()),
        "unscored": int((fields["model"] < 0).sum()),
        "digits": scores.write(index, fields, units),
    }
