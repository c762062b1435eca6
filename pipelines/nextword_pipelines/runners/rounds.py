"""Runs a whole job as one Beam pipeline, though its phases depend on each other's results.

A pipeline's graph is fixed in advance, so it has a fixed number of identical rounds. Each round
runs the job's driver on a worker, from its start. Finished phases return their recorded results at
once, as after an interruption. At the first unfinished phase the driver stops, and the round
spreads that phase's tasks over the cluster. A round that finds the job finished does nothing.
"""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from nextword.errors import UserError
from nextword.executor import Executor, Job, RecordedCall, ThreadExecutor
from nextword.progress import collected_notes
from nextword.storage.staging import boot_id, on_behalf_of

MOST_PHASES = 20  # that `ngram` can have, with every option, on a corpus of terabytes
_MOST_GROUPS = 4096  # of tasks in one round; each carries a copy of the phase's function

Keyed = tuple[int, Any]


@dataclass(frozen=True)
class JobState:
    """The one element that passes from round to round."""

    job: Job[Any] | None  # None once it has ended
    boot: str = field(default_factory=boot_id)  # of the machine that began it
    result: Any = None
    error: UserError | None = None  # carried along, as a runner would only retry it
    notes: tuple[str, ...] = ()


class _Unfinished(BaseException):
    """Stops the driver. Its arguments are the phase's label, function and remaining tasks."""


class _Replay(Executor):
    is_embedded = False

    def __init__(self, error: UserError | None) -> None:
        super().__init__()
        self._error = error

    def _run(
        self, label: str, call: RecordedCall, tasks: list[tuple[int, Any]]
    ) -> Generator[int, None, None]:
        yield from ()
        # A failed task's error is raised inside the job, so that the job cleans up.
        raise self._error or _Unfinished(label, call, tasks)


def _drive(keyed: tuple[int, Iterable[Any]], is_last: bool = False) -> Iterator[Keyed]:
    """Take the job's state and the last round's errors. Yield the next state and task groups."""
    received = list(keyed[1])
    state = next(each for each in received if isinstance(each, JobState))
    error = min((each for each in received if each is not state), key=str, default=None)
    if state.job:
        executor = ThreadExecutor() if is_last and not error else _Replay(error)
        with collected_notes() as notes, on_behalf_of(state.boot):
            try:
                state = replace(state, job=None, result=state.job(executor))
            except UserError as refusal:
                state = replace(state, job=None, error=refusal)
            except _Unfinished as phase:
                label, call, tasks = phase.args
                groups = range(min(len(tasks), _MOST_GROUPS))
                yield from ((at, (label, call, tasks[at::_MOST_GROUPS])) for at in groups)
        state = replace(state, notes=tuple(dict.fromkeys([*state.notes, *notes])))
    yield 0, state


def _run_tasks(keyed: tuple[int, Iterable[Any]]) -> Iterator[Keyed]:
    for each in keyed[1]:
        if isinstance(each, JobState):
            yield 0, each
            continue
        label, call, tasks = each
        try:
            for task in tasks:
                call(task)
                Metrics.counter("nextword", f"tasks: {label}").inc()
        except UserError as error:
            yield 0, error


class RunJob(beam.PTransform):
    """Take a PCollection of one `JobState` to its end. Phases beyond `rounds` run on one worker.

    It is a chain of maps and of groupings by integer keys, which every runner supports.
    """

    def __init__(self, rounds: int = MOST_PHASES) -> None:
        super().__init__()
        self._rounds = rounds

    def expand(self, states: beam.PCollection) -> beam.PCollection:
        keyed = states | "Begin" >> beam.Map(lambda state: (0, [state]))
        for number in range(1, self._rounds + 1):
            keyed = (
                keyed
                | f"Plan {number}" >> beam.FlatMap(_drive)
                | f"Spread {number}" >> beam.GroupByKey()
                | f"Tasks {number}" >> beam.FlatMap(_run_tasks)
                | f"Wait {number}" >> beam.GroupByKey()
            )
        return keyed | "Finish" >> beam.FlatMap(_drive, is_last=True) | beam.Values()
