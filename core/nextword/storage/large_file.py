"""A single output file of any size, on a disk or in an object store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from nextword.errors import UserError
from nextword.progress import Progress
from nextword.storage.folder import Folder


def refuse_folder(file: Folder) -> None:
    if file.exists() and not file.info().is_file:
        raise UserError(f"{file} is a folder; give the name of a file.")


def work_folder(out: Folder, step: str) -> Folder:
    """Return a hidden folder beside an output, which workers can reach and a rerun finds again."""
    parent, _, name = out.uri.rpartition("/")
    return Folder(f"{parent}/.{name.replace('*', '')}.{step}", "never")


@contextmanager
def create_file(file: Folder) -> Iterator[pa.NativeFile]:
    """The file appears once the block ends well. A second job that writes it is refused."""
    refuse_folder(file)
    with ExitStack() as stack:
        if file.is_local:
            lock = Path(file.uri).with_name(f".{Path(file.uri).name}.lock")
            try:
                stack.enter_context(FileLock(lock, blocking=False))
            except Timeout:
                remedy = "wait for it, or choose another name"
                raise UserError(f"Another job is writing {file}; {remedy}.") from None
            stack.callback(lock.unlink, missing_ok=True)
        yield stack.enter_context(file.create(""))


class Filling(Progress):
    """The progress of writing n-grams to a file. It stops early if the file will be too large."""

    def __init__(self, file: Folder, stream: pa.NativeFile, ngrams: int) -> None:
        super().__init__(f"write {file.uri.rpartition('/')[2]}", ngrams, "n-grams")
        self._file, self._stream, self._total, self._done = file, stream, ngrams, 0.0

    def advance(self, amount: float, status: str | None = None) -> None:
        super().advance(amount, status)
        self._done += amount
        if self._done > self._total / 100:  # longer n-grams come later, so this estimate is low
            self._file.require_file_size(self._stream.tell() * self._total / self._done)
