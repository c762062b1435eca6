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
    from nextword.storage.dataset import KIND
    from nextword_pipelines.prepare.job import planned
    from nextword_pipelines.runner import BeamExecutor

    settings, executor = settings or PrepareSettings(), executor or BeamExecutor()
    with planned(corpus, out, KIND, settings, executor, exclude_lines) as plan:
        return plan.write(out)
