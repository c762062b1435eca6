"""Parts: stretches of the corpus that fit in memory, and the survey that measures them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.hashes import distinct, is_among
from nextword.executor import Work
from nextword.jit.byte_ops import Bytes, view
from nextword.storage.folder import Folder
from nextword.storage.weights import Ints
from nextword.text.reading import read_blocks
from nextword.text.reading.decoding import ReadCounts
from nextword.text.rows import Rows
from nextword.text.sentence_hashes import hash_lines
from nextword.text.tokenizers import BUILT_IN, PRETOKENIZED, Tokenizer
from nextword_pipelines.corpus import Chunk
from nextword_pipelines.prepare import splits, weighted
from nextword_pipelines.prepare.deduplication import are_repeats, scatter
from nextword_pipelines.prepare.settings import PrepareSettings
from nextword_pipelines.prepare.weighted import Draw, line_offsets, repeated

_MOST_FILES_TO_REREAD = 16

Mask = NDArray[np.bool_]
Block = tuple[bytes, Ints | None]  # lines, and their weights if they have any


@dataclass(frozen=True)
class Job:
    """The state that all tasks of one `prepare` job share."""

    settings: PrepareSettings
    tokenizer: Tokenizer  # of the corpus
    scratch: Folder
    data: Folder
    chunk_bytes: int
    anchors: int = 0  # how many places each part proposes for held-out blocks to start at
    buckets: int = 0  # how many ranges the lines' hashes are shuffled into; 0 keeps repeats
    has_exclusions: bool = False
    is_weighted: bool = False  # whether each training shard gets a file of weights

    @property
    def work(self) -> Work:
        """What the tasks that tokenise mostly run."""
        own = replace(self.tokenizer, split_sentences=False)  # which `survey` has done
        if self.settings.remove or own != Tokenizer(own.name, model=own.model, rules=own.rules):
            return "python"
        is_looked_up = own.is_subword and own.model and own.subwords.is_wordwise()
        return "kernels" if is_looked_up or own.name in (*BUILT_IN, PRETOKENIZED) else "python"


@dataclass(frozen=True)
class Part:
    index: int
    name: str  # of its scratch files from the survey
    split: str
    source: Chunk | str  # plain files, or the name of a decoded copy in the scratch folder
    size: int
    is_mid_line: bool = False
    blocks: Sequence[splits.Block] = ()  # the stretches that are held out
    weight: int = 1  # of its source
    draws: Sequence[Draw] | None = None  # what is held out, if its lines have weights

    def read(self, job: Job, tally: ReadCounts) -> tuple[Bytes, int]:
        """Return its tidy text, less its repeats under `dedupe`, and the number of those."""
        if isinstance(self.source, str):
            text = _tidy(job, job.scratch.read_bytes(self.source))
        else:
            text = _tidy(job, b"".join(b for b, _ in _read_chunk(job, self.source, tally, None)))
        if not job.buckets or self.split != "train":
            return text, 0
        rows = Rows.of(text)
        is_repeat = are_repeats(job.scratch, job.buckets, self.index, self.name)
        is_dropped = self.flagged_rows(text, rows, is_repeat)
        return rows.select(text, ~is_dropped), int((is_dropped & rows.ends_line(text)).sum())

    def line_weights(self, job: Job) -> Ints:
        return job.scratch.read_arrays(f"text/{self.name}.weights")["weights"]

    def flagged_rows(self, text: Bytes, rows: Rows, by_line: Mask) -> Mask:
        """Spread a flag for each line over its rows. A line that parts share is never flagged."""
        ends_line = rows.ends_line(text)
        line: NDArray[np.int64] = np.cumsum(ends_line) - ends_line
        return np.append(by_line, False)[line] & (line >= self.is_mid_line)


def _tidy(job: Job, text: bytes) -> Bytes:
    return job.tokenizer.tidy(text, job.settings.keep_empty_lines)


def _read_chunk(
    job: Job, chunk: Chunk, tally: ReadCounts, cut_after: int | None
) -> Iterator[Block]:
    for span in chunk.spans:
        yield from read_blocks(span, job.settings, tally, cut_after)


def _gathered(blocks: Iterable[Block], size: float) -> Iterator[Block]:
    """Join blocks up to `size`. Those with weights are never joined to those without."""
    for is_plain, alike in groupby(blocks, lambda block: block[1] is None):
        while held := list(_up_to(alike, size)):
            texts, weights = zip(*held, strict=True)
            yield b"".join(texts), None if is_plain else np.concatenate(weights)


def _up_to(blocks: Iterator[Block], size: float) -> Iterator[Block]:
    while size > 0 and (block := next(blocks, None)):
        size -= len(block[0])
        yield block


def _measured(text: Bytes, count: int, is_mid_line: bool) -> dict[str, Any]:
    """Return the size, the rows, and the `count` rows of lowest hash, where blocks may start."""
    rows = Rows.of(text)
    lowest = distinct(rows.hashes)[:count]
    found = np.flatnonzero(rows.hashes <= lowest.max(initial=0))
    found = found[found >= is_mid_line]
    hashes, firsts = np.unique(rows.hashes[found], return_index=True)
    anchors = list(zip(hashes.tolist(), rows.offsets[found[firsts]].tolist(), strict=True))
    return {"size": len(text), "rows": len(rows.hashes), "anchors": anchors}


def measure(job: Job, part: Part) -> dict[str, Any]:
    """Measure what is left of a part once its repeats are known."""
    return _measured(part.read(job, ReadCounts())[0], job.anchors, part.is_mid_line)


def survey(job: Job, numbered: tuple[int, Chunk]) -> dict[str, Any]:
    """Measure a chunk. If it would be costly to read again, copy its text out as several parts."""
    number, chunk = numbered
    parts: list[dict[str, Any]] = []
    tally, is_mid_line = ReadCounts(), chunk.spans[0].is_mid_line
    is_copied = not chunk.is_plain or len(chunk.spans) > _MOST_FILES_TO_REREAD
    is_copied |= job.settings.split_sentences
    blocks = _read_chunk(job, chunk, tally, job.chunk_bytes if is_copied else None)
    for text, weights in _gathered(blocks, job.chunk_bytes if is_copied else math.inf):
        name = f"{number}-{len(parts)}"
        part: dict[str, Any] = {"name": name, "size": len(text), "is_mid_line": is_mid_line}
        if weights is not None:  # drop the lines that `tidy` would, so that the rest keep theirs
            tidy = job.tokenizer.tidy(text)
            is_kept = (weights > 0) & (
                job.settings.keep_empty_lines | (np.diff(line_offsets(tidy)) > 1)
            )
            text = repeated(view(text), is_kept.astype(np.int64)).tobytes()
            job.scratch.write_arrays(f"text/{name}.weights", {"weights": weights[is_kept]})
            part |= weighted.measured(tidy, weights * is_kept)
        if is_copied:
            part["copy"] = copy = f"text/{name}.txt"
            with job.scratch.create(copy) as stream:
                stream.write(text)
        if chunk.group == "train" and job.buckets:
            scatter(job.scratch, name, hash_lines(job.tokenizer, _tidy(job, text)), job.buckets)
        elif chunk.group == "train" and job.anchors and weights is None:
            part |= _measured(_tidy(job, text), job.anchors, is_mid_line)
        parts.append(part)
        is_mid_line = text.endswith(b" ")
    counts = tally.counts() if is_copied else {}  # or `tokenise` would count them again
    return {
        "parts": parts,
        "tally": counts,
        "columns": sorted(tally.columns),
        "remarks": sorted(tally.remarks),
    }


def write_exclusions(job: Job, tokenizer: Tokenizer, lines: Sequence[str]) -> None:
    """Store the hashes of the lines to exclude, both as raw text and as already split."""
    text = tokenizer.tidy("\n".join([*lines, ""]).encode(), keep_empty_lines=False)
    hashes = np.concatenate([hash_lines(each, text) for each in {tokenizer, job.tokenizer}])
    job.scratch.write_arrays(f"excluded-{job.tokenizer.fingerprint}", {"hashes": np.sort(hashes)})


def _are_excluded(job: Job, text: Bytes) -> Mask:
    unwanted = job.scratch.read_arrays(f"excluded-{job.tokenizer.fingerprint}")["hashes"]
    return is_among(hash_lines(job.tokenizer, text), unwanted)


def divide_weighted(job: Job, part: Part, text: Bytes) -> tuple[dict[str, Bytes], Ints, int]:
    """Return the text of each split, the weights of train's lines, and the excluded copies."""
    weights = part.line_weights(job)
    drawn = {draw.split: draw.copies(weights) for draw in part.draws or ()}
    texts = {split: repeated(text, copies) for split, copies in drawn.items()}
    if part.split != "train":
        return texts, weights[:0], 0
    left = weights - sum(drawn.values())
    kept = left * ~_are_excluded(job, text) if job.has_exclusions else left
    return (
        {"train": repeated(text, np.sign(kept)), **texts},
        kept[kept > 0],
        int((left - kept).sum()),
    )


def divide(job: Job, part: Part, text: Bytes, rows: Rows) -> tuple[dict[str, Mask], int]:
    """Return the rows of each split in a training part, and how many lines were excluded."""
    masks: dict[str, Mask] = {}
    is_free, ends_line, excluded = np.ones(len(rows.hashes), bool), rows.ends_line(text), 0
    for block in part.blocks:
        first, end = np.searchsorted(rows.offsets[:-1], [block.start, block.stop])
        taken = slice(max(first, part.is_mid_line), min(end, len(is_free) - (not ends_line[-1])))
        masks.setdefault(block.split, np.zeros_like(is_free))[taken] = is_free[taken]
        is_free[taken] = False
    if job.has_exclusions:
        is_excluded = part.flagged_rows(text, rows, _are_excluded(job, text)) & is_free
        is_free, excluded = is_free & ~is_excluded, int((ends_line & is_excluded).sum())
    return {"train": is_free, **masks}, excluded
