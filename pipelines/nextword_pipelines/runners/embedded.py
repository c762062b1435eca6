"""The default runner: one Beam pipeline in this process, with a thread for each worker.

Beam would deal tasks out in advance. Here each thread takes the next task from a queue, which keeps
the load even and lets one pipeline serve all the phases of a job. It opens no port.
"""

import time
import uuid
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

from nextword.executor import RecordedCall
from nextword_pipelines.runners.importing import import_beam
from nextword_pipelines.runners.processes import ChildProcess

# By a phase's kind of work: how many threads can share a GIL, and the total size of its tasks from
# which the other threads hand theirs to child processes. A smaller phase ends before those start.
_SHARING = {"kernels": (2, 16 << 20), "python": (1, 1 << 20)}
_CHILD_DELAY_SECONDS = 0.2


@dataclass
class _Phase:
    call: RecordedCall
    ended: SimpleQueue[int | BaseException | None] = field(default_factory=SimpleQueue)
    started: float = field(default_factory=time.monotonic)
    is_stopped: bool = False


# Each pipeline's task queue. A `Future` in place of a task tells a thread to stop, and the thread
# resolves it as it does.
_queues: dict[str, SimpleQueue[tuple[_Phase, tuple[int, Any]] | Future[None]]] = {}


class EmbeddedPipeline:
    """Starts with the first phase, and runs until it is closed."""

    def __init__(self, workers: int, uses_beam: bool = True) -> None:
        self._workers, self._uses_beam, self._key = workers, uses_beam, ""
        self._thread = ThreadPoolExecutor(1)
        self._pipeline: Future[None] | None = None

    def run(self, call: RecordedCall, tasks: list[tuple[int, Any]]) -> Generator[int, None, None]:
        if self._pipeline is None:
            self._key = uuid.uuid4().hex
            _queues[self._key] = SimpleQueue()
            serve = partial(_serve, import_beam()) if self._uses_beam else _serve_plainly
            self._pipeline = self._thread.submit(serve, self._key, self._workers)
        phase, waiting = _Phase(call), 0
        self._pipeline.add_done_callback(lambda ended: phase.ended.put(ended.exception()))
        try:
            for task in tasks:
                _queues[self._key].put((phase, task))
                waiting += 1
            while waiting:
                outcome, waiting = phase.ended.get(), waiting - 1
                if isinstance(outcome, BaseException):
                    raise outcome
                if outcome is not None:
                    yield outcome
        except BaseException:
            phase.is_stopped = True
            self.close()  # so that no task runs on
            raise

    def close(self) -> None:
        """Wait for the threads to leave their tasks. Beam then winds up in the background."""
        if self._pipeline is not None:
            farewells = [Future[None]() for _ in range(self._workers)]
            for farewell in farewells:
                _queues[self._key].put(farewell)
            for farewell in farewells:
                wait([farewell, self._pipeline], return_when=FIRST_COMPLETED)
            self._pipeline = None
            del _queues[self._key]


def _serve(beam: Any, key: str, workers: int) -> None:
    options = beam.options.pipeline_options.PipelineOptions(
        [
            "--runner=FnApiRunner",
            "--direct_running_mode=in_memory",
            "--no_pipeline_type_check",
            f"--direct_num_workers={workers}",
        ]
    )
    with beam.Pipeline(options=options) as pipeline:
        # What `Create` does, in half the time: a grouping deals its keys out to threads.
        numbers = pipeline | beam.Impulse() | beam.FlatMap(_numbers, workers) | beam.GroupByKey()
        numbers | beam.Map(_work, key)


def _serve_plainly(key: str, workers: int) -> None:
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(_work, _numbers(b"", workers), [key] * workers))


def _numbers(_: bytes, workers: int) -> list[tuple[int, int]]:
    return [(worker, worker) for worker in range(workers)]


def _work(numbered: tuple[int, Any], key: str) -> None:
    with closing(ChildProcess()) as child:
        while not isinstance(taken := _queues[key].get(), Future):
            phase, task = taken
            try:
                phase.ended.put(None if phase.is_stopped else _run(phase, task, numbered[0], child))
            except BaseException as error:  # kept as it is: Beam would add its own words and logs
                phase.is_stopped = True
                phase.ended.put(error)
    taken.set_result(None)


def _run(phase: _Phase, task: tuple[int, Any], number: int, child: ChildProcess) -> int:
    call = phase.call
    if call.work in _SHARING:
        threads, least_size = _SHARING[call.work]
        is_long = time.monotonic() - phase.started > _CHILD_DELAY_SECONDS
        if number >= threads and call.size >= least_size and is_long:
            child.start(call)
        if child.is_ready and child.takes(call):
            return child.run(task)
    return call(task)
