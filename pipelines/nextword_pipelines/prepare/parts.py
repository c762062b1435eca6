"""Parts: stretches of the corpus that fit in memory, and the survey that measures them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.executor import Executor
from nextword.storage.folder import Folder, to_arrow, to_numpy
from nextword.text.decoding import Tally
from nextword.text.octets import Bytes
from nextword.text.reading import read_text
from nextword.text.rows import Rows
from nextword.text.tokenizers import Tokenizer
from nextword_pipelines.corpus import Chunk
from nextword_pipelines.prepare.settings import PrepareSettings
from nextword_pipelines.prepare.splits import Block

_MOST_FILES_TO_REREAD = 16
_EXCLUDED = "excluded.arrow"


@dataclass(frozen=True)
class Job:
    """What every task knows."""

    settings: PrepareSettings
    tokenizer: Tokenizer  # of the corpus
    scratch: Folder
    data: Folder
    chunk_bytes: int
    anchors: int = 0  # how many rows of lowest hash each part reports
    buckets: int = 0  # of line hashes, if repeats are dropped
    has_exclusions: bool = False


@dataclass(frozen=True)
class Part:
    index: int
    split: str
    source: Chunk | str  # plain files, or the name of a decoded copy in the scratch folder
    size: int
    is_mid_line: bool = False
    blocks: Sequence[Block] = ()  # what is set aside

    def read(self, job: Job, tally: Tally) -> Bytes:
        if isinstance(self.source, str):
            return _tidy(job, job.scratch.read_bytes(self.source))
        return _tidy(job, b"".join(_read_chunk(job, self.source, tally, None)))


def _tidy(job: Job, text: bytes) -> Bytes:
    return job.tokenizer.tidy(text, job.settings.keep_empty_lines)


def _read_chunk(job: Job, chunk: Chunk, tally: Tally, cut_after: int | None) -> Iterator[bytes]:
    for piece in chunk.pieces:
        yield from read_text(piece, job.settings, tally, cut_after)


def _gathered(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    held, held_bytes = [], 0
    for block in blocks:
        held.append(block)
        held_bytes += len(block)
        if held_bytes >= size:
            yield b"".join(held)
            held, held_bytes = [], 0
    if held:
        yield b"".join(held)


def is_among(hashes: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return ordered[np.minimum(np.searchsorted(ordered, hashes), len(ordered) - 1)] == hashes


def _anchors(rows: Rows, count: int, is_mid_line: bool) -> list[tuple[int, int]]:
    ordered = np.sort(rows.hashes)
    lowest = ordered[np.diff(ordered, prepend=~ordered[:1]) != 0][:count]
    found = np.flatnonzero(rows.hashes <= lowest.max(initial=0))
    found = found[found >= is_mid_line]
    hashes, firsts = np.unique(rows.hashes[found], return_index=True)
    return list(zip(hashes.tolist(), rows.offsets[found[firsts]].tolist(), strict=True))


def survey(job: Job, numbered: tuple[int, Chunk]) -> dict[str, Any]:
    """Measure a chunk. If it would be costly to read again, copy its text out as several parts."""
    number, chunk = numbered
    parts: list[dict[str, Any]] = []
    tally, is_mid_line = Tally(), chunk.pieces[0].is_mid_line
    is_copied = not chunk.is_plain or len(chunk.pieces) > _MOST_FILES_TO_REREAD
    is_copied |= job.settings.split_sentences
    blocks = _read_chunk(job, chunk, tally, job.chunk_bytes if is_copied else None)
    for text in _gathered(blocks, job.chunk_bytes) if is_copied else [b"".join(blocks)]:
        name = f"{number}-{len(parts)}"
        part: dict[str, Any] = {"name": name, "size": len(text), "is_mid_line": is_mid_line}
        if is_copied:
            part["copy"] = copy = f"text/{name}.txt"
            with job.scratch.create(copy) as stream:
                stream.write(text)
        if chunk.group == "train" and (job.anchors or job.buckets):
            tidied = _tidy(job, text)
            rows = Rows.of(tidied)
            part |= {"size": len(tidied), "rows": len(rows.hashes)}
            part["anchors"] = _anchors(rows, job.anchors, is_mid_line)
            if job.buckets:
                hashes = rows.line_hashes[rows.ends_line(tidied)]
                _scatter(job.scratch, f"lines/{name}.arrow", hashes, job.buckets)
        parts.append(part)
        is_mid_line = text.endswith(b" ")
    counts = tally.counts() if is_copied else {}  # or `tokenise` would count them again
    return {"parts": parts, "tally": counts, "columns": sorted(tally.columns)}


def _write_batches(folder: Folder, name: str, batches: Iterable[NDArray[np.uint64]]) -> None:
    schema = pa.schema({"hash": pa.uint64()})
    with folder.create(name) as stream, pa.ipc.new_file(stream, schema) as writer:
        for hashes in batches:
            writer.write_batch(pa.record_batch([to_arrow(hashes)], schema=schema))


def _read_batch(folder: Folder, name: str, index: int) -> NDArray[np.uint64]:
    return to_numpy(folder.open_batches(name).get_batch(index)["hash"]).copy()


def _scatter(folder: Folder, name: str, hashes: NDArray[np.uint64], buckets: int) -> None:
    """Write the distinct hashes in order, a record batch for each range of values."""
    ordered = np.sort(hashes)
    distinct = ordered[np.diff(ordered, prepend=~ordered[:1]) != 0]
    bounds = np.arange(1, buckets, dtype=np.uint64) * np.uint64((2**64 - 1) // buckets)
    _write_batches(folder, name, np.split(distinct, np.searchsorted(distinct, bounds)))


def _find_repeats(scratch: Folder, names: Sequence[str], bucket: int) -> None:
    """For each part, the hashes of this bucket that an earlier part has too."""
    by_part = [_read_batch(scratch, f"lines/{name}.arrow", bucket) for name in names]
    is_repeat = _is_repeat(np.concatenate(by_part))
    flags = np.split(is_repeat, np.cumsum([len(hashes) for hashes in by_part])[:-1])
    repeats = (hashes[flag] for hashes, flag in zip(by_part, flags, strict=True))
    _write_batches(scratch, f"repeats/{bucket}.arrow", repeats)


def _is_repeat(hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    is_repeat = np.ones(len(hashes), bool)
    is_repeat[np.unique(hashes, return_index=True)[1]] = False
    return is_repeat


def find_repeats(job: Job, names: Sequence[str], executor: Executor) -> None:
    """`names` are those that the survey gave the training parts, which are the first parts."""
    task = partial(_find_repeats, job.scratch, names)
    executor.map("find repeats", task, range(job.buckets), job.scratch)


def write_exclusions(job: Job, lines: Sequence[str]) -> None:
    text = job.tokenizer.tidy("\n".join([*lines, ""]).encode(), keep_empty_lines=False)
    job.scratch.write_arrays(_EXCLUDED, {"hashes": np.sort(Rows.of(text).line_hashes)})


def divide(job: Job, part: Part, text: Bytes, rows: Rows) -> tuple[dict[str, Any], dict[str, int]]:
    """The rows of each split as a mask, and how many lines were dropped, by cause."""
    masks: dict[str, NDArray[np.bool_]] = {}
    dropped: dict[str, int] = {}
    is_free = np.ones(len(rows.hashes), bool)
    if part.split != "train":
        return {part.split: is_free}, dropped
    ends_line = rows.ends_line(text)
    line: NDArray[np.int64] = np.cumsum(ends_line) - ends_line  # by row
    # A line that parts share is never dropped, as each of them sees only some of it.
    is_whole = (line >= part.is_mid_line) & (line < ends_line.sum())
    if job.buckets:
        names = (f"repeats/{bucket}.arrow" for bucket in range(job.buckets))
        earlier = np.concatenate([_read_batch(job.scratch, name, part.index) for name in names])
        hashes = rows.line_hashes[ends_line]
        is_repeat = np.append(_is_repeat(hashes) | is_among(hashes, earlier), False)
        is_free = ~(is_repeat[line] & is_whole)
        dropped["repeated_lines"] = int((ends_line & ~is_free).sum())
    for block in part.blocks:
        first, end = np.searchsorted(rows.offsets[:-1], [block.start, block.stop])
        taken = slice(max(first, part.is_mid_line), min(end, len(is_free) - (not ends_line[-1])))
        masks.setdefault(block.split, np.zeros_like(is_free))[taken] = is_free[taken]
        is_free[taken] = False
    if job.has_exclusions:
        excluded = job.scratch.read_arrays(_EXCLUDED)["hashes"]
        is_excluded = is_among(rows.line_hashes, excluded) & is_whole & is_free
        is_free &= ~is_excluded
        dropped["excluded_lines"] = int((ends_line & is_excluded).sum())
    return {"train": is_free, **masks}, dropped
