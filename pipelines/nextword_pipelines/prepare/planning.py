"""Cuts a corpus into parts, and decides what each part holds out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.storage.dataset import SPLITS
from nextword.text.reading.decoding import ReadCounts, note_reading
from nextword.text.settings import weight_field
from nextword_pipelines.corpus import Corpus
from nextword_pipelines.prepare.deduplication import find_repeats
from nextword_pipelines.prepare.parts import Job, Part, measure, survey
from nextword_pipelines.prepare.splits import choose_blocks
from nextword_pipelines.prepare.weighted import check_total, choose_draws

_HELD_OUT_BYTES = 4 << 20  # about a million tokens; a quarter of it for single characters


def find_parts(
    job: Job, corpus: Corpus, missing: Sequence[str], executor: Executor
) -> tuple[list[Part], Counter[str]]:
    chunks = list(enumerate(corpus.chunks))
    tally, read = Counter[str](), ReadCounts()
    most_bytes = _HELD_OUT_BYTES // (4 if job.tokenizer.name == "char" else 1)
    if not (job.anchors or job.buckets) and all(chunk.is_plain for chunk in corpus.chunks):
        parts = [
            Part(at, "", c.group, c, c.size, c.spans[0].is_mid_line, weight=c.weight)
            for at, c in chunks
        ]
        _report(job, read, [])
        return parts, tally
    sizes = [chunk.size for chunk in corpus.chunks]
    is_for_kernels = not (weight_field(job.settings) or job.settings.split_sentences) and all(
        len(chunk.spans) == 1 and (chunk.is_plain or chunk.spans[0].format == "jsonl")
        for chunk in corpus.chunks
    )
    task, work = partial(survey, job), job.work if is_for_kernels else "python"
    results = executor.map("read", task, chunks, job.scratch, sizes=sizes, unit="B", work=work)
    parts, surveyed = [], []
    for chunk, result in zip(corpus.chunks, results, strict=True):
        tally.update(result["tally"])
        read.columns.update(result["columns"])
        read.remarks.update(result["remarks"])
        for found in result["parts"]:
            source, size = found.get("copy", chunk), found["size"]
            part = Part(len(parts), found["name"], chunk.group, source, size, found["is_mid_line"])
            parts.append(replace(part, weight=chunk.weight))
            surveyed.append(found)
    _report(job, read, surveyed)
    check_total(
        sum(p.weight * f.get("copied_bytes", p.size) for p, f in zip(parts, surveyed, strict=True))
    )
    _add_draws(parts, surveyed, missing if job.anchors else [], most_bytes)
    train = surveyed[: sum(part.split == "train" for part in parts)]
    if job.buckets and train:
        find_repeats(job.scratch, job.buckets, [found["name"] for found in train], executor)
        if job.anchors:  # the held-out share is of the text that stays
            task = partial(measure, job)
            train = executor.map("measure", task, parts[: len(train)], job.scratch)
    if job.anchors:
        blocks = choose_blocks(
            [found["size"] for found in train],
            sum(found["rows"] for found in train),
            [found["anchors"] for found in train],
            missing,
            most_bytes,
        )
        for index, its_blocks in enumerate(blocks):
            parts[index] = replace(parts[index], blocks=its_blocks)
    return parts, tally


def _add_draws(
    parts: list[Part], surveyed: list[dict[str, Any]], missing: Sequence[str], most_bytes: int
) -> None:
    """Give the parts whose lines have weights their draws, and no room for blocks."""
    for split in SPLITS:
        rows = [at for at, p in enumerate(parts) if p.split == split and "copies" in surveyed[at]]
        wanted = missing if split == "train" else [split]
        draws = choose_draws([surveyed[at] for at in rows], wanted, most_bytes, split != "train")
        for at, its_draws in zip(rows, draws, strict=True):
            parts[at] = replace(parts[at], draws=its_draws)
            surveyed[at] = {"size": 0, "rows": 0, "anchors": []}


def _report(job: Job, read: ReadCounts, surveyed: Sequence[dict[str, Any]]) -> None:
    if (field := weight_field(job.settings)) and not (
        read.columns or any("copies" in part for part in surveyed)
    ):
        raise UserError(
            f"No file has a column {field!r} to weigh its rows by; check --weight-field, or give "
            "--format."
        )
    note_reading(read, job.settings)
