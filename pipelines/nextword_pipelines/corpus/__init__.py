"""What every job that reads a corpus does first: check its files, and plan their reading."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Self

from nextword.executor import Executor
from nextword.storage.claims import claim, remove_if_unused
from nextword.storage.folder import Folder
from nextword.storage.manifest import MANIFEST
from nextword.text.reading.decoding import too_long
from nextword.text.reading.files import CorpusFile, shown
from nextword.text.reading.formats import check_files
from nextword.text.reading.opening import open_file
from nextword.text.reading.ranges import FileRange
from nextword.text.settings import MAX_LINE_BYTES, ReadSettings
from nextword_pipelines.corpus.chunks import Chunk, Corpus, plan_chunks
from nextword_pipelines.corpus.inspection import READ_BYTES

__all__ = ["CheckedFiles", "Chunk", "Corpus", "working_in"]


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
            return plan_chunks(
                self.files, self.settings, self.work, executor, chunk_bytes, whole_texts
            )


def _on_file(file: CorpusFile, work: Folder) -> tuple[FileRange, int]:
    if file.size is not None:
        return FileRange(file.uri), file.size
    name, size, line_bytes = uuid.uuid4().hex, 0, 0
    with open_file(file.uri) as pipe, work.create(name) as copy:
        while read := pipe.read(READ_BYTES):
            line_bytes = 0 if b"\n" in read or b"\r" in read else line_bytes + len(read)
            if line_bytes > MAX_LINE_BYTES:
                raise too_long(shown(file.uri))
            size += copy.write(read)
    return FileRange((work / name).uri, name=shown(file.uri)), size
