"""Submits a job to a runner such as Dataflow, Flink, Spark or Prism, and waits for it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from nextword.errors import SetupError, UserError
from nextword.executor import Job
from nextword.progress import note
from nextword.storage.folder import Folder
from nextword_pipelines.runners.rounds import JobState, RunJob

_OUTCOME = "outcome"


def new_pipeline(options: Sequence[str], runner: Any = None) -> beam.Pipeline:
    try:
        return beam.Pipeline(runner, parsed := PipelineOptions(list(options)))
    except (ValueError, ImportError) as error:
        name = parsed.get_all_options(drop_default=True).get("runner")
        extra = " It also needs nextword's extra `dataflow`." * ("dataflow" in str(name).lower())
        raise SetupError(f"Beam cannot use the runner {name}: {error}{extra}") from None


def not_shared(folder: Folder) -> SetupError:
    return SetupError(
        f"The workers' results are not in {folder}; put --out on a disk that every machine mounts "
        "at the same path, or in an object store."
    )


def submit(job: Job[Any], rounds: int, options: Sequence[str], work: Folder) -> None:
    """Run it as one pipeline, from the calling thread: some runners need the main one.

    Its notes and any refusal come back through a file in `work`. An interrupt cancels it.
    """
    pipeline, running = new_pipeline(options), None
    pipeline | beam.Create([JobState(job)]) | "nextword" >> RunJob(rounds) | beam.Map(_report, work)
    try:
        running = pipeline.run()
        state = running.wait_until_finish()
    except Exception as error:
        cause = (str(error).strip() or repr(error)).splitlines()[-1][:500]
        raise SetupError(f"The pipeline failed ({cause}); see the runner's logs.") from error
    except BaseException:
        if running:
            with suppress(Exception):  # it may have ended, or its runner may have no way to
                running.cancel()
        raise
    if not work.exists(_OUTCOME):
        has_failed = state not in (None, "DONE")
        raise SetupError(f"The pipeline ended as {state}.") if has_failed else not_shared(work)
    outcome = json.loads(work.read_bytes(_OUTCOME))
    work.delete(_OUTCOME)
    for message in outcome["notes"]:
        note(message)
    if outcome["error"]:
        raise (SetupError if outcome["is_setup"] else UserError)(outcome["error"])


def _report(state: JobState, work: Folder) -> None:
    error = {"error": str(state.error or ""), "is_setup": isinstance(state.error, SetupError)}
    work.write_bytes(_OUTCOME, json.dumps({"notes": state.notes, **error}).encode())
