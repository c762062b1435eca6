"""Which text is train, valid and test: by the files' names, or else by blocks set aside."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nextword.errors import UserError, listed
from nextword.progress import note
from nextword.settings import as_list
from nextword.storage.dataset import SPLITS
from nextword.storage.folder import Folder, PathLike
from nextword.text.reading.files import CorpusFile
from nextword.text.settings import weights_of
from nextword_pipelines.corpus.sources import find_corpus, named_splits, without_held_out
from nextword_pipelines.prepare.settings import PrepareSettings

SHARE = 0.03  # of the training text, for each split
_BLOCKS = 64  # for each split, if the corpus is large enough
_ROWS_PER_BLOCK = 8  # at least, as a block grows to the end of its last row
FEWEST_ROWS = 20
MOST_ANCHORS = 8 * _BLOCKS


def files_by_split(
    corpus: PathLike | Sequence[PathLike],
    settings: PrepareSettings,
    out: Folder,
    is_all_train: bool,
) -> dict[str, dict[CorpusFile, int]]:
    """Return each split's files, with their weights. `is_all_train` drops held-out files."""
    files: dict[str, dict[CorpusFile, int]] = {split: {} for split in SPLITS}
    for split, source in ("valid", settings.valid), ("test", settings.test):
        files[split] = find_corpus(source or (), out)
    found = find_corpus(corpus, out, weights_of(len(as_list(corpus)), settings.source_weights))
    given = {*files["valid"], *files["test"]}
    if not (rest := {file: weight for file, weight in found.items() if file not in given} or found):
        raise UserError("The corpus is empty; name at least one file.")
    if settings.hold_out == "none" or is_all_train:
        return files | {
            "train": rest if settings.hold_out == "none" else without_held_out(rest, corpus)
        }
    splits = named_splits(list(rest))
    for split in SPLITS:
        named = {f: w for (f, w), its in zip(rest.items(), splits, strict=True) if its == split}
        if split == "train":
            files[split] = named
        elif named and getattr(settings, split):
            note(f"Left out, as --{split} takes its place: {listed([f.uri for f in named])}.")
        elif named:
            note(f"The {split} split is, by name: {listed([f.uri for f in named])}.")
            files[split] = dict.fromkeys(named, 1)
    return files


class Block(NamedTuple):
    """The rows that start within these bytes of a tidy text."""

    start: int
    stop: int
    split: str


def choose_blocks(
    sizes: Sequence[int],
    rows: int,
    anchors: Sequence[Sequence[Sequence[int]]],
    splits: Sequence[str],
    most_bytes: int,
) -> list[list[Block]]:
    """Each part's blocks, given its size and its rows of lowest hash as (hash, start).

    Blocks start at the rows of lowest hash in the whole text, so they follow from the text
    alone, however it is packed into files and chunks.
    """
    bases = [0, *accumulate(sizes)]
    total = bases[-1]
    if rows < FEWEST_ROWS or not splits:
        return [[] for _ in sizes]
    wanted = min(int(total * SHARE), most_bytes)
    count = min(max(wanted * rows // (_ROWS_PER_BLOCK * total), 1), _BLOCKS)
    length, gap = max(wanted // count, 1), total // rows
    firsts: dict[int, int] = {}
    for base, found in zip(bases, anchors, strict=False):
        for digest, start in found:
            firsts.setdefault(digest, base + start)
    # The evenly spaced starts serve a corpus with only a few distinct lines.
    candidates = [firsts[digest] for digest in sorted(firsts)[:MOST_ANCHORS]]
    candidates += range(0, total, max(total // MOST_ANCHORS, 1))
    starts: list[int] = []
    for start in candidates:
        if len(starts) == count * len(splits):
            break
        if start + length <= total and all(abs(start - other) >= length + gap for other in starts):
            starts.append(start)
    blocks: list[list[Block]] = [[] for _ in sizes]
    for number, start in enumerate(starts):
        for part in range(bisect(bases, start) - 1, bisect(bases, start + length - 1)):
            offset = start - bases[part]
            if sizes[part]:
                blocks[part].append(Block(offset, offset + length, splits[number % len(splits)]))
    return blocks
