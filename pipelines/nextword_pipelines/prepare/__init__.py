"""Turns a corpus into a dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nextword_pipelines.prepare.settings import PrepareSettings

if TYPE_CHECKING:
    from nextword.executor import Executor
    from nextword.storage.dataset import Dataset
    from nextword.storage.folder import Folder, PathLike

__all__ = ["PrepareSettings", "prepare"]


def prepare(
    corpus: "PathLike | Sequence[PathLike]",
    out: "PathLike | Folder",
    settings: PrepareSettings | None = None,
    *,
    executor: "Executor | None" = None,
    exclude_lines: Sequence[str] = (),
) -> "Dataset":
    """Tokenise files, folders, globs, URLs or `-` into the dataset `out`.

    `exclude_lines` are kept out of the training text, like those of `settings.exclude`.
    """
    # Imported here so that the settings, which `--help` needs, import quickly.
    from nextword.storage.dataset import KIND, Dataset
    from nextword.storage.folder import Folder
    from nextword_pipelines.corpus import working_in
    from nextword_pipelines.prepare.job import find_text
    from nextword_pipelines.runner import BeamExecutor

    settings, executor = settings or PrepareSettings(), executor or BeamExecutor()
    with working_in(root := Folder.at(out), KIND) as work:
        text = find_text(corpus, root, KIND, settings, work, exclude_lines)
        return Dataset(executor.run(text.write, root, work))
