"""Runs each phase of a job as one Beam pipeline: `Create(tasks)`, a map, and nothing else.

That much of Beam behaves alike on every runner. The default runner is threads of this process,
which opens no port and downloads nothing.
"""

import logging
import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from nextword.executor import Executor, RecordedCall


@dataclass
class _Phase:
    """What the embedded runner's threads share with the driver."""

    call: RecordedCall
    tasks: list[tuple[int, Any]]  # the next one last
    stopped: threading.Event = field(default_factory=threading.Event)
    lock: threading.Lock = field(default_factory=threading.Lock)
    error: BaseException | None = None


_embedded_phases: dict[str, _Phase] = {}


def _run_next_task(_: int, phase_id: str) -> None:
    """Beam deals elements out in advance; taking the next task on arrival keeps the load even."""
    phase = _embedded_phases[phase_id]
    while not phase.stopped.is_set():
        with phase.lock:
            if not phase.tasks:
                return
            task = phase.tasks.pop()
        try:
            phase.call(task)
        except BaseException as error:  # kept as it is: Beam would add its own words and logs
            phase.error = phase.error or error
            phase.stopped.set()


@contextmanager
def _without_beam_logs() -> Iterator[None]:
    """Beam warns on the root logger as it is imported, which would also configure that logger."""
    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    silence = logging.NullHandler()
    logging.root.addHandler(silence)
    try:
        yield
    finally:
        logging.root.removeHandler(silence)


class BeamExecutor(Executor):
    """`beam_options` are pipeline options, such as `--runner=DaskRunner`."""

    def __init__(self, workers: int | None = None, beam_options: Sequence[str] = ()) -> None:
        super().__init__(workers)
        self.beam_options = list(beam_options)

    @property
    def is_embedded(self) -> bool:
        return not any(option.split("=")[0] == "--runner" for option in self.beam_options)

    def _run(
        self, label: str, call: RecordedCall, tasks: list[tuple[int, Any]]
    ) -> Generator[int, None, None]:
        phase_id, seen = uuid.uuid4().hex, set(call.results.names())
        phase = _embedded_phases[phase_id] = _Phase(call, tasks[::-1])
        with ThreadPoolExecutor(1) as driver:
            try:
                pipeline = driver.submit(self._run_pipeline, label, phase_id)
                while not wait([pipeline], timeout=0.5).done:
                    ended = {name for name in call.results.names() if name.endswith(".json")} - seen
                    seen |= ended
                    yield from (int(name.removesuffix(".json")) for name in ended)
            finally:
                phase.stopped.set()
                driver.shutdown()
                del _embedded_phases[phase_id]
        if phase.error:
            raise phase.error
        pipeline.result()

    def _run_pipeline(self, label: str, phase_id: str) -> None:
        with _without_beam_logs():
            import apache_beam as beam
            from apache_beam.options.pipeline_options import PipelineOptions

        phase = _embedded_phases[phase_id]
        if self.is_embedded:
            workers = min(self.workers, len(phase.tasks))
            options = [
                "--runner=FnApiRunner",
                "--direct_running_mode=in_memory",
                f"--direct_num_workers={workers}",
            ]
            elements: list[Any] = list(range(workers))
            step = beam.Map(_run_next_task, phase_id)
        else:
            options, elements, step = [], phase.tasks[::-1], beam.Map(phase.call)
        with beam.Pipeline(options=PipelineOptions([*options, *self.beam_options])) as pipeline:
            pipeline | "Tasks" >> beam.Create(elements) | label >> step
