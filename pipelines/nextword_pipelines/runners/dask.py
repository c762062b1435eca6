"""Runs one phase as a pipeline on Dask: `Create` and a map.

Beam's Dask runner does not spread tasks after a grouping, so a whole job cannot be one pipeline
there. This module also does what that runner leaves undone: stopping the tasks, and hanging up.
"""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import apache_beam as beam

from nextword.errors import SetupError
from nextword.executor import RecordedCall
from nextword.progress import note
from nextword_pipelines.runners.cluster import new_pipeline

_PATIENCE_SECONDS = 5


def run_phase(
    label: str, call: RecordedCall, tasks: list[tuple[int, Any]], options: Sequence[str]
) -> Iterator[int]:
    """Yield the tasks' numbers as they end. A task's error is raised as it was."""
    given = {option.partition("=")[0] for option in options}
    if not given & {"--dask_client_address", "--dask_scheduler_file"}:
        raise SetupError("Name the Dask scheduler, as in --dask_client_address=tcp://HOST:8786.")
    try:
        import distributed
        from apache_beam.runners.dask.dask_runner import DaskRunner
    except ImportError:
        raise SetupError("Dask is not installed; install nextword's extra `dask`.") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module=r"distributed\.")

    # Beam's own default would give the first 128 tasks to one worker.
    defaults = [] if "--dask_npartitions" in given else ["--dask_partition_size=1"]
    pipeline = new_pipeline([*defaults, *options], DaskRunner())
    pipeline | "Tasks" >> beam.Create(tasks) | label >> beam.Map(call)
    try:
        result: Any = pipeline.run()
    except OSError as error:
        raise SetupError(f"Cannot reach the Dask scheduler ({error}); check its address.") from None
    with result.client as client:  # closing it cancels whatever has not started
        futures, started, has_asked = set(result.futures), time.monotonic(), False
        pause = 0.5 if call.results.is_local else 0.5 + len(tasks) / 1000  # listing takes time
        while futures:
            with suppress(TimeoutError):
                distributed.wait(futures, pause)
            futures -= (ended := {future for future in futures if future.done()})
            _raise_failures(distributed, ended)
            before, tasks = tasks, call.unfinished(tasks)
            yield from dict(before).keys() - dict(tasks).keys()
            is_time_to_ask = not has_asked and time.monotonic() - started > _PATIENCE_SECONDS
            if is_time_to_ask and not client.nthreads():
                note("The Dask scheduler has no workers; waiting for some.")
            has_asked |= is_time_to_ask


def _raise_failures(distributed: Any, futures: Any) -> None:
    for future in futures:
        try:
            future.result()
        except distributed.KilledWorker:
            raise SetupError(
                "One task has ended several Dask workers, most likely for want of memory; give "
                "each worker more, and run the command again."
            ) from None
