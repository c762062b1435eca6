"""Plans the reading of a corpus: checks and fingerprints its files, and cuts them into chunks."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Self

import xxhash

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.progress import note
from nextword.storage.compression import compression_of
from nextword.storage.folder import Folder
from nextword.storage.lineage import BLOCK_BYTES, SourceFile, file_checksum
from nextword.storage.manifest import MANIFEST, fingerprint_of
from nextword.storage.output import claim, remove_if_unused
from nextword.text.reading import tables
from nextword.text.reading.decoding import (
    CUTTABLE_SPACE,
    Origin,
    ReadCounts,
    decode,
    text_encoding,
    too_long,
)
from nextword.text.reading.files import CorpusFile, shown
from nextword.text.reading.formats import NAMING_BYTES, check_files, format_of
from nextword.text.reading.json_lines import json_field
from nextword.text.reading.opening import open_file
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.wrapping import BREAK_BYTES, first_break
from nextword.text.settings import ENDS, MAX_LINE_BYTES, ReadSettings, weight_field

_READ_BYTES = 1 << 20
_FILE_COST_BYTES = 1 << 10  # so that a chunk holds a bounded number of tiny files


@dataclass(frozen=True)
class Chunk:
    """One task's worth of reading."""

    group: str
    spans: tuple[FileRange, ...]
    size: int  # as stored
    is_plain: bool  # uncompressed lines that are read as they are, so `size` bounds what it holds
    weight: int = 1  # of its source
    pieces: tuple[FileRange, ...] = ()  # ranges of whole lines, if it is one long text kept whole


@dataclass(frozen=True)
class Corpus:
    chunks: list[Chunk]  # in the corpus's order
    chunk_bytes: int
    fingerprint: str  # of the files' bytes, formats and groups, and not of where they lie
    files: list[SourceFile]


class _Range(NamedTuple):
    group: tuple[str, int]  # and the source's weight
    file: FileRange
    start: int
    stop: int
    size: int  # of the file

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.size


class _Block(NamedTuple):
    """A stretch of a file with one digest. One task reads it, and the ranges that start in it."""

    uri: str
    start: int
    stop: int
    ranges: list[_Range]


class _Finding(NamedTuple):
    """What is learnt of a range. Positions count from the start of the file."""

    layout: dict[str, Any] | None  # of the file, for its first range
    first_line_end: int | None = None
    last_line_end: int | None = None
    space_end: int | None = None  # where a line that fills the range may be cut


@contextmanager
def working_in(out: Folder, kind: str) -> Iterator[Folder]:
    """Yield a scratch folder under `out`, for what a job must write before it has an `Output`.

    An `out` that is new and has gained nothing is removed again.
    """
    is_new, work = not out.exists(), Folder(f"{out}/work-{uuid.uuid4().hex[:16]}", "never")
    with claim(out, kind):  # marks the folder as ours, and refuses one that is in use
        pass
    try:
        yield work
    finally:
        work.delete()
        if is_new and not out.exists(MANIFEST):
            remove_if_unused(out, kind)


@dataclass(frozen=True)
class CheckedFiles:
    """A corpus whose files seem readable, for a job that writes `kind` to `out`."""

    files: list[tuple[tuple[str, int], FileRange, int]]  # the group and weight, file and size
    settings: ReadSettings
    out: Folder
    kind: str
    work: Folder

    @classmethod
    def of(
        cls,
        groups: Mapping[str, Mapping[CorpusFile, int]],
        settings: ReadSettings,
        out: Folder,
        kind: str,
        work: Folder,
    ) -> Self:
        """`groups` has each file's weight. Pipes are copied to `work`."""
        files = []
        with ExitStack() as stack:
            if any(file.size is None for file in chain(*groups.values())):
                stack.enter_context(claim(out, kind))
            for group, weights in groups.items():
                stored = [_on_file(file, work) for file in weights]
                check_files(stored, settings)
                weighted = zip(weights.values(), stored, strict=True)
                files += [((group, weight), *each) for weight, each in weighted]
        return cls(files, settings, out, kind, work)

    def plan(
        self, executor: Executor, chunk_bytes: int | None = None, *, whole_texts: bool = False
    ) -> Corpus:
        """No chunk mixes groups or weights. With `whole_texts`, none has part of a text file."""
        with claim(self.out, self.kind):
            return _plan(self.files, self.settings, self.work, executor, chunk_bytes, whole_texts)


def _on_file(file: CorpusFile, work: Folder) -> tuple[FileRange, int]:
    if file.size is not None:
        return FileRange(file.uri), file.size
    name, size, line_bytes = uuid.uuid4().hex, 0, 0
    with open_file(file.uri) as pipe, work.create(name) as copy:
        while read := pipe.read(_READ_BYTES):
            line_bytes = 0 if b"\n" in read or b"\r" in read else line_bytes + len(read)
            if line_bytes > MAX_LINE_BYTES:
                raise too_long(shown(file.uri))
            size += copy.write(read)
    return FileRange((work / name).uri, name=shown(file.uri)), size


def _plan(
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
        partial(_inspect, settings),
        [blocks[batch] for batch in batches],
        work,
        sizes=[sum(sizes[batch]) for batch in batches],
        unit="B",
    )
    findings, digests = list[_Finding](), list[list[str]]()  # the digests are by file
    for block, (digest, its_findings) in zip(blocks, chain.from_iterable(found), strict=True):
        findings += [_Finding(*finding) for finding in its_findings]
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


def _blocks(group: tuple[str, int], file: FileRange, size: int, step: int) -> list[_Block]:
    starts = range(0, size or 1, BLOCK_BYTES)
    blocks = [_Block(file.uri, start, min(start + BLOCK_BYTES, size), []) for start in starts]
    for start in range(0, size or 1, step):
        each = _Range(group, file, start, min(start + step, size), size)
        blocks[start // BLOCK_BYTES].ranges.append(each)
    return blocks


def _batches(sizes: Sequence[int], groups: Sequence[object], limit: int) -> list[slice]:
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
    findings: list[_Finding],
    step: int,
    whole_texts: bool,
) -> list[tuple[FileRange, int]]:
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
        if (
            finding.first_line_end or min((index + 1) * step, size)
        ) - line_start > MAX_LINE_BYTES + 1:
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


def _inspect(settings: ReadSettings, blocks: list[_Block]) -> list[tuple[str, list[_Finding]]]:
    """Return each block's digest and the findings of its ranges, from one pass over its bytes."""
    results = []
    for block in blocks:
        findings, first = [], block.ranges[0].start if block.ranges else block.stop
        with open_file(block.uri) as stream:
            digest = xxhash.xxh3_128(_read(stream, block.uri, block.start, first))
            for each in block.ranges:
                content = _read(stream, block.uri, each.start, each.stop)
                digest.update(memoryview(content)[: block.stop - each.start])
                head = content[:NAMING_BYTES]
                layout = None if each.start else _layout(stream, head, each, settings)
                ends = () if each.is_whole else _ends(content, each.start, settings)
                findings.append(_Finding(layout, *ends))
        results.append((digest.hexdigest(), findings))
    return results


def _read(stream: Any, uri: str, start: int, stop: int) -> bytes:
    if start:
        stream.seek(start)
    if len(content := stream.read(stop - start)) < stop - start:
        raise UserError(f"{uri} is changing; wait until it is written.")
    return content


def _ends(content: bytes, start: int, settings: ReadSettings) -> tuple[int | None, ...]:
    for ending, limit in (b"\n", len(content)), (b"\r", len(content) - 1):  # CR may precede LF
        if first := content.find(ending, 0, limit) + 1:
            first = (settings.split_sentences and first_break(content[:BREAK_BYTES])) or first
            return start + first, start + content.rfind(ending, 0, limit) + 1, None
    space = CUTTABLE_SPACE.search(content)
    return None, None, start + space.end() if space else None


def _layout(stream: Any, head: bytes, each: _Range, settings: ReadSettings) -> dict[str, Any]:
    """A file's format. It has the key `field` if it can be read in ranges."""
    name = each.file.name or each.file.uri
    compression = compression_of(head)
    kind = format_of(name, b"" if compression else head, settings)
    layout: dict[str, Any] = {"format": kind, "is_plain": False}
    source = Origin(name, settings, ReadCounts())
    if compression or (kind == "arrow" and not head.startswith(tables.ARROW_FILE)):
        return layout
    if kind in ("parquet", "arrow"):
        with tables.table_errors(name, kind):
            sizes = tables.row_group_sizes(stream, kind, each.size)
            stream.seek(0)
            for batch in islice(filter(len, tables.table_batches(stream, kind)), 1):
                layout |= {"row_groups": sizes, "field": tables.table_field(batch, source)}
        return layout | {"remarks": sorted(source.tally.remarks)}
    is_utf8 = kind in ("text", "jsonl") and text_encoding(head, name, settings) == "utf-8"
    is_changed = settings.remove or weight_field(settings) in ENDS
    layout["is_plain"] = kind == "text" and (is_utf8 or each.is_whole) and not is_changed
    if is_utf8 and each.size and kind == "text":
        layout["field"] = None
    elif is_utf8 and not each.is_whole and kind == "jsonl":
        stream.seek(0)
        blocks = decode(iter(partial(stream.read, _READ_BYTES), b""), "utf-8", source)
        lines = chain.from_iterable(block.split(b"\n")[:-1] for block in blocks)
        layout |= {"field": json_field(lines, source), "remarks": sorted(source.tally.remarks)}
    return layout
