"""Cuts a corpus into chunks, each of which one task reads, and fingerprints it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

from nextword.executor import Executor
from nextword.progress import note
from nextword.storage.folder import Folder
from nextword.storage.lineage import BLOCK_BYTES, SourceFile, file_checksum
from nextword.storage.manifest import fingerprint_of
from nextword.text.reading.decoding import too_long
from nextword.text.reading.ranges import FileRange
from nextword.text.settings import MAX_LINE_BYTES, ReadSettings
from nextword_pipelines.corpus.inspection import Block, Finding, Range, inspect_blocks

_FILE_COST_BYTES = 1 << 10  # so that a chunk holds a bounded number of tiny files


@dataclass(frozen=True)
class Chunk:
    """One task's worth of reading."""

    group: str
    spans: tuple[FileRange, ...]
    size: int  # as stored
    is_plain: bool  # whether it is uncompressed, unchanged lines, so that `size` bounds its text
    weight: int = 1  # of its source
    pieces: tuple[FileRange, ...] = ()  # ranges of whole lines, if it is one long text kept whole


@dataclass(frozen=True)
class Corpus:
    chunks: list[Chunk]  # in the corpus's order
    chunk_bytes: int
    fingerprint: str  # of the files' bytes, formats and groups, and not of where they lie
    files: list[SourceFile]


def plan_chunks(
    files: list[tuple[tuple[str, int], FileRange, int]],
    settings: ReadSettings,
    work: Folder,
    executor: Executor,
    chunk_bytes: int | None,
    whole_texts: bool,
) -> Corpus:
    total = sum(size for _, _, size in files)
    step = chunk_bytes or min(max(total // 16 + 1, 1 << 20), 16 << 20)
    blocks = [block for each in files for block in _blocks(*each, step)]
    ranges = [each for block in blocks for each in block.ranges]
    sizes = [block.stop - block.start for block in blocks]
    batches = _batches(sizes, [""] * len(sizes), step)
    found = executor.map(
        "inspect",
        partial(inspect_blocks, settings),
        [blocks[batch] for batch in batches],
        work,
        sizes=[sum(sizes[batch]) for batch in batches],
        unit="B",
    )
    findings, digests = list[Finding](), list[list[str]]()  # the digests are by file
    for block, (digest, its_findings) in zip(blocks, chain.from_iterable(found), strict=True):
        findings += [Finding(*finding) for finding in its_findings]
        digests += [] if block.start else [[]]
        digests[-1].append(digest)
    firsts = [index for index, each in enumerate(ranges) if each.start == 0]
    parts, remarks = [], set[str]()
    for (group, file, size), (first, end) in zip(
        files, pairwise([*firsts, len(ranges)]), strict=True
    ):
        layout = findings[first].layout or {}
        spans = _spans(file, size, layout, findings[first:end], step, whole_texts)
        pieces = tuple(span for span, _ in spans)
        if not (whole_texts and layout["format"] == "text" and len(spans) > 1):
            pieces = ()
        for span, its_size in [(file, size)] if pieces else spans:
            parts.append(Chunk(group[0], (span,), its_size, layout["is_plain"], group[1], pieces))
        remarks.update(layout.get("remarks", ()))
    for remark in sorted(remarks)[:10]:
        note(remark)
    kinds = [(part.group, part.weight) for part in parts]
    chunks = [_joined(parts[at]) for at in _batches([part.size for part in parts], kinds, step)]
    sources = [
        SourceFile(uri=file.name or file.uri, size=size, checksum=checksum, role=split or "train")
        for ((split, _), file, size), checksum in zip(
            files, map(file_checksum, digests), strict=True
        )
    ]
    identity = [
        (group, source["checksum"], findings[first].layout)
        for (group, _, _), source, first in zip(files, sources, firsts, strict=True)
    ]
    return Corpus(chunks, step, fingerprint_of(step, identity), sources)


def _blocks(group: tuple[str, int], file: FileRange, size: int, step: int) -> list[Block]:
    starts = range(0, size or 1, BLOCK_BYTES)
    blocks = [Block(file.uri, start, min(start + BLOCK_BYTES, size), []) for start in starts]
    for start in range(0, size or 1, step):
        each = Range(group, file, start, min(start + step, size), size)
        blocks[start // BLOCK_BYTES].ranges.append(each)
    return blocks


def _batches(sizes: Sequence[int], groups: Sequence[object], limit: int) -> list[slice]:
    """Cut a list into runs of one group each, whose sizes add up to about `limit`."""
    starts, load = [], 0
    for index, size in enumerate(sizes):
        if not index or load + size > limit or groups[index] != groups[index - 1]:
            starts.append(index)
            load = 0
        load += max(size, _FILE_COST_BYTES)
    return [slice(*bounds) for bounds in pairwise([*starts, len(sizes)])]


def _joined(parts: list[Chunk]) -> Chunk:
    spans, size = tuple(part.spans[0] for part in parts), sum(part.size for part in parts)
    return replace(parts[0], spans=spans, size=size, is_plain=all(p.is_plain for p in parts))


def _spans(
    file: FileRange,
    size: int,
    layout: dict[str, Any],
    findings: list[Finding],
    step: int,
    whole_texts: bool,
) -> list[tuple[FileRange, int]]:
    """Cut a file between row groups, between lines, or else at spaces. Each span has its size."""
    if "field" not in layout:
        return [(file, size)]
    if len(findings) == 1 and layout["format"] == "text":  # as below, for the many small files
        return [(FileRange(file.uri, 0, size, "text", name=file.name), size)]
    whole = replace(file, format=layout["format"], field=layout["field"])
    if "row_groups" in layout:
        sizes = layout["row_groups"]
        batches = _batches(sizes, [""] * len(sizes), step)
        return [(replace(whole, start=at.start, stop=at.stop), sum(sizes[at])) for at in batches]
    cuts, line_start = {0: False}, 0  # whether each cut is within a line
    for index, finding in enumerate(findings):
        line_end = finding.first_line_end or min((index + 1) * step, size)
        if line_end - line_start > MAX_LINE_BYTES + 1:
            raise too_long(file.name or file.uri)
        line_start = finding.last_line_end or line_start
        if index and finding.first_line_end:
            cuts[finding.first_line_end] = False
        elif index and finding.space_end and layout["is_plain"] and not whole_texts:
            cuts[finding.space_end] = True
    return [
        (replace(whole, start=a, stop=b, is_mid_line=cuts[a], is_last=b == size), b - a)
        for a, b in pairwise(sorted({*cuts, size}))
    ]
