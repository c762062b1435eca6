"""Chooses where `prune` and `convert` run."""

from collections.abc import Sequence

from nextword.executor import Executor, ThreadExecutor


def threads_or_cluster(workers: int | None, beam_options: Sequence[str]) -> Executor:
    """Without options for Beam these jobs use plain threads, which spares the import of Beam."""
    if not beam_options:
        return ThreadExecutor(workers)
    from nextword_pipelines.runner import BeamExecutor

    return BeamExecutor(workers, beam_options)
