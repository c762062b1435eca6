"""What Beam's Dask runner leaves undone: spreading the tasks, stopping them, and hanging up."""

import logging
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from nextword.errors import SetupError
from nextword.progress import note

_PATIENCE_SECONDS = 5


def run_on_dask(
    build: Callable[[Any, Sequence[str]], Any], options: Sequence[str], stopped: threading.Event
) -> None:
    """`build(runner, default options)` gives the pipeline. A task's error is raised as it was."""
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
    try:
        result = build(DaskRunner(), defaults).run()
    except OSError as error:
        raise SetupError(f"Cannot reach the Dask scheduler ({error}); check its address.") from None
    with result.client as client:  # closing it cancels whatever has not started
        unfinished, waited = set(result.futures), 0.0
        while unfinished and not stopped.is_set():
            with suppress(TimeoutError):
                done, unfinished = distributed.wait(unfinished, 0.5, "FIRST_COMPLETED")
                _raise_failures(distributed, done)
            waited += 0.5
            if waited == _PATIENCE_SECONDS and not client.nthreads():
                note("The Dask scheduler has no workers; waiting for some.")


def _raise_failures(distributed: Any, futures: Any) -> None:
    for future in futures:
        try:
            future.result()
        except distributed.KilledWorker:
            raise SetupError(
                "One task has ended several Dask workers, most likely for want of memory; give "
                "each worker more, and run the command again."
            ) from None
