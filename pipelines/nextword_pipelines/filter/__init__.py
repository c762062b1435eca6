"""Scores each document of a corpus under a model, and keeps a band of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nextword_pipelines.filter.settings import FilterSettings, SelectSettings

if TYPE_CHECKING:
    from nextword.executor import Executor
    from nextword.storage.folder import Folder, PathLike
    from nextword.storage.manifest import Stored

__all__ = ["FilterSettings", "SelectSettings", "filter_corpus", "select"]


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


def select(
    in_domain: "PathLike | Sequence[PathLike]",
    pool: "PathLike | Sequence[PathLike]",
    out: "PathLike | Folder",
    settings: SelectSettings | None = None,
    *,
    executor: "Executor | None" = None,
) -> "Stored":
    """Build the models `out/in-domain` and `out/general`, and filter the pool by the two."""
    from nextword_pipelines.filter.selection import run
    from nextword_pipelines.runner import BeamExecutor

    return run(in_domain, pool, out, settings or SelectSettings(), executor or BeamExecutor())
