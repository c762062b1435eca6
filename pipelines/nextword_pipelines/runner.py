"""Chooses how Beam runs a job: in this process, on Dask, or as one pipeline on any other runner."""

import argparse
import copy
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from nextword.errors import SetupError
from nextword.executor import Executor, Job, RecordedCall
from nextword.settings import Settings, setting
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored, open_stored
from nextword_pipelines.runners.embedded import EmbeddedPipeline
from nextword_pipelines.runners.importing import import_beam


class BeamExecutor(Executor):
    """`beam_options` are pipeline options, such as `--runner=DaskRunner`."""

    _uses_beam = True

    def __init__(self, workers: int | None = None, beam_options: Sequence[str] = ()) -> None:
        super().__init__(workers)
        self.beam_options = list(beam_options)
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--runner", nargs="?")
        chosen, others = parser.parse_known_args(self.beam_options)
        self._kind = (chosen.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
        self._pipeline: EmbeddedPipeline | None = None
        self.is_embedded = self._kind in ("direct", "fnapi")  # Beam's own would download a program
        if self.is_embedded and any(option.startswith("--direct_") for option in others):
            raise SetupError(
                f"Leave out {' '.join(others)}: --workers N already uses N cores, with processes "
                "where threads would not do. Beam's own modes would open unprotected ports."
            )
        if self.is_embedded and others:
            raise SetupError(
                f"Beam's options ({' '.join(others)}) are for another runner than the "
                "embedded one; add one, as in --runner=DaskRunner."
            )

    def run(self, job: Job[Stored], out: Folder, work: Folder, phases: int | None = None) -> Stored:
        if self._kind == "dask" or self._pipeline:
            return job(self)
        if self.is_embedded:
            own = copy.copy(self)  # other threads may be running other jobs on this executor
            with closing(EmbeddedPipeline(self.workers, self._uses_beam)) as own._pipeline:
                return job(own)
        import_beam()
        from nextword_pipelines.runners import cluster, rounds

        cluster.submit(job, phases or rounds.MOST_PHASES, self.beam_options, work)
        return open_stored(out)

    def _run(
        self, label: str, call: RecordedCall, tasks: list[tuple[int, Any]]
    ) -> Generator[int, None, None]:
        if self._pipeline:
            yield from self._pipeline.run(call, tasks)
            return
        if self.is_embedded:
            workers = min(self.workers, len(tasks))
            with closing(EmbeddedPipeline(workers, self._uses_beam)) as pipeline:
                yield from pipeline.run(call, tasks)
            return
        import_beam()
        from nextword_pipelines.runners import cluster, dask

        if self._kind == "dask":
            yield from dask.run_phase(label, call, tasks, self.beam_options)
        else:
            job = partial(_finish_phase, label, call, tasks)
            cluster.submit(job, 1, self.beam_options, call.results)
        if call.unfinished(tasks):
            raise cluster.not_shared(call.results)


class LightExecutor(BeamExecutor):
    """On this machine it has the same threads and child processes, but does not import Beam."""

    _uses_beam = False


def _finish_phase(
    label: str, call: RecordedCall, tasks: list[tuple[int, Any]], executor: Executor
) -> None:
    if unfinished := call.unfinished(tasks):
        list(executor._run(label, call, unfinished))


@dataclass(frozen=True, kw_only=True)
class BeamSettings(Settings):
    workers: int | None = setting(None, "tasks at a time (default: the usable cores)")
    beam_options: tuple[str, ...] = setting((), "Beam's pipeline options, to run on a cluster")
