"""Scores each document of a corpus under a model, and keeps a band of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nextword_pipelines.filter.settings import FilterSettings

if TYPE_CHECKING:
    from nextword.executor import Executor
    from nextword.storage.folder import Folder, PathLike
    from nextword.storage.manifest import Stored

__all__ = ["FilterSettings", "filter_corpus"]


def filter_corpus(
    model: "PathLike",
    corpus: "PathLike | Sequence[PathLike]",
    out: "PathLike | Folder",
    settings: FilterSettings | None = None,
    *,
    executor: "Executor | None" = None,
) -> "Stored":
    """Write the kept documents, with their scores, under `data / "documents"` of the result.

    Its manifest's `info` holds the counts, the cut-offs and the histogram.
    """
    # Imported here so that the settings, which `--help` needs, import quickly.
    from nextword_pipelines.filter.job import run
    from nextword_pipelines.runner import BeamExecutor

    return run(model, corpus, out, settings or FilterSettings(), executor or BeamExecutor())
