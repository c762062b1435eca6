"""Where a phase's tasks run, kept apart from what they do."""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from nextword.cores import usable_cores as usable_cores
from nextword.progress import Progress
from nextword.settings import check_range
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored, check_file

T = TypeVar("T")
R = TypeVar("R")
Job = Callable[["Executor"], T]  # a job's driver, which runs its phases on the executor
# What a phase's tasks mostly run: kernels that release the GIL, Python that holds it, or a library
# that has threads of its own.
Work = Literal["kernels", "python", "threads"]


@dataclass(frozen=True)
class RecordedCall:
    """Runs a numbered task and leaves its result in a file, which marks it as done."""

    function: Callable[[Any], Any]
    results: Folder
    work: Work = "kernels"
    size: float = 0  # of all the phase's tasks

    def unfinished(self, tasks: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]]:
        done = set(self.results.names())
        return [task for task in tasks if f"{task[0]}.json" not in done]

    def __call__(self, numbered: tuple[int, Any]) -> int:
        index, task = numbered
        self.results.write_bytes(f"{index}.json", json.dumps(self.function(task)).encode())
        return index


class Executor(ABC):
    is_embedded = True  # whether the tasks run on this machine

    def __init__(self, workers: int | None = None) -> None:
        check_range("workers", workers, least=1)
        self.workers = workers or usable_cores()

    def run(self, job: Job[Stored], out: Folder, work: Folder, phases: int | None = None) -> Stored:
        """Run a job that writes `out`. `work` is a scratch folder of this run's own.

        The job may be pickled, and started several times on other machines. `phases` is how
        many it may have, for a runner that must know in advance; the default suits `ngram`.
        """
        return job(self)

    def map(
        self,
        label: str,
        function: Callable[[T], Any],
        tasks: Sequence[T],
        scratch: Folder,
        *,
        sizes: Sequence[float] | None = None,
        unit: str = "tasks",
        work: Work = "kernels",
    ) -> list[Any]:
        """Each task's result as JSON gives it back, in the order of `tasks`.

        `function` is a module's function or a partial of one. A task may run twice, in any order
        and on another machine; its bulk moves as files. Results are kept in `scratch` under
        `label`, and a task whose result is there is skipped, so the tasks must follow from what
        names `scratch`, and not from the number of workers. `sizes`, in `unit`, start the large
        tasks first and drive the progress bar.
        """
        size = [1.0] * len(tasks) if sizes is None else list(sizes)
        results = scratch / f"done-{label.replace(' ', '-')}"
        call = RecordedCall(function, results, work, sum(size))
        if pending := sorted(call.unfinished(enumerate(tasks)), key=lambda task: -size[task[0]]):
            skipped = sum(size) - sum(size[index] for index, _ in pending)
            with (
                Progress(label, sum(size), unit, done=skipped) as progress,
                closing(self._run(label, call, pending)) as finishing,
            ):
                for index in finishing:
                    progress.advance(size[index])
        names = (f"{index}.json" for index in range(len(tasks)))
        return list(map(json.loads, results.for_each(results.read_bytes, names)))

    def verify(self, folders: Sequence[Stored], work: Folder) -> None:
        """Refuse altered files on a disk. On a cluster, the workers read them."""
        if self.is_embedded:
            for stored in folders:
                stored.verify()
            return
        on_disk = [stored for stored in folders if stored.root.is_local]
        files = [(each.data, *file) for each in on_disk for file in each.manifest.files.items()]
        self.map("verify", _verify_file, files, work)

    @abstractmethod
    def _run(
        self, label: str, call: RecordedCall, tasks: list[tuple[int, Any]]
    ) -> Generator[int, None, None]:
        """Run the tasks, yielding their numbers as they end. None runs on after an error."""


def _verify_file(task: tuple[Folder, str, FileEntry]) -> None:
    check_file(*task, checksum=True)


class ThreadExecutor(Executor):
    """Threads of this process, for kernels that release the GIL."""

    def _run(
        self, label: str, call: RecordedCall, tasks: list[tuple[int, Any]]
    ) -> Generator[int, None, None]:
        pool = ThreadPoolExecutor(self.workers)
        try:
            for future in as_completed([pool.submit(call, task) for task in tasks]):
                yield future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def map_in_order(
    function: Callable[[T], R], items: Iterable[T], workers: int
) -> Generator[R, None, None]:
    """The results in the order of the items, of which only a few are ever taken ahead."""
    pool, running = ThreadPoolExecutor(workers), deque[Future[R]]()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > workers + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
