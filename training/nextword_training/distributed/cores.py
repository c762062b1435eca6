"""Keeps training on a CPU fast while other processes want the same cores.

torch's threads meet after every operation, so one that has lost its core holds up all the others,
and they spin while they wait. Using fewer threads would change the order of sums, and no seeded
run could be repeated. So their number stays. They stop spinning, and take turns on the cores that
the other processes leave free.
"""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from nextword.neural.private_torch import in_parallel

_TASKS = Path("/proc/self/task")
_USERS_CHOICES = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY"}
_LOOK_SECONDS = 0.1
_CROWDED = 0.3  # seconds that our threads wait for a core in each second, added up
_SHARED_WORTH = 0.88  # what CPU time on shared cores is worth, as caches are lost to the others
_DISTURBED = 0.7  # below this share of the expected CPU time, another process has come to our cores
_MOST_TRIALS = 3
PAUSE_SECONDS = 2.0  # before all the cores are tried again
_MOST_PAUSES = 5  # before spinning is tried again, even if the cores still seem crowded


class _Usage(NamedTuple):
    """Our threads' seconds in each second of one look, added up."""

    waiting: float  # ready to run, but without a core
    running: float


def can_steer() -> bool:
    """Whether the system tells how long threads wait, and the user has left the threads to us."""
    return not _USERS_CHOICES & os.environ.keys() and bool(_waits())


@contextmanager
def sharing_cores(device: torch.device) -> Iterator[None]:
    """Within the block, torch's threads spin only while they have their cores to themselves."""
    if device.type != "cpu" or (threads := torch.get_num_threads()) == 1 or not can_steer():
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, ended), name="cores", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


@contextmanager
def without_spinning() -> Iterator[None]:
    """Park idle teams of OpenMP threads until the block ends.

    GNU OpenMP reads its settings only when it is loaded. But as its manual says under
    GOMP_SPINCOUNT, it all but stops spinning while it has more threads than there are cores.
    """
    released, size = threading.Event(), max(torch.get_num_threads(), 2)

    def park() -> None:
        in_parallel(lambda _: None, size)  # a team lasts as long as the thread that started it
        released.wait()

    count = max(len(os.sched_getaffinity(0)) // (size - 1), 1)
    teams = [threading.Thread(target=park, name="parked", daemon=True) for _ in range(count)]
    for team in teams:
        team.start()
    try:
        yield
    finally:
        released.set()
        for team in teams:
            team.join()


def _watch(threads: int, ended: threading.Event) -> None:
    """Give way whenever two looks in a row find the cores crowded."""
    crowded_looks = 0
    while not ended.is_set():
        crowded_looks = crowded_looks + 1 if _look(ended).waiting > _CROWDED else 0
        if crowded_looks == 2:  # one look may be a moment's work, such as a delivery to MLflow
            with without_spinning():
                _give_way(threads, ended)
            crowded_looks = 1


def _give_way(threads: int, ended: threading.Event) -> None:
    """Keep to the cores on which the threads get the most done, until all the cores are free."""
    cores = list(os.sched_getaffinity(0))
    random.Random().shuffle(cores)  # so that two trainings do not begin with the same ones
    usage = _look(ended)
    for _ in range(_MOST_PAUSES):
        try:
            best, running = _best_cores(cores, threads, usage.running, ended)
            cores.sort(key=lambda core: core not in best)
            _confine(best)
            deadline = time.monotonic() + PAUSE_SECONDS
            while not ended.is_set() and time.monotonic() < deadline:
                if _look(ended).running < _DISTURBED * running:
                    break
        finally:
            _confine(cores)
        if (usage := _look(ended)).waiting < _CROWDED or ended.is_set():
            return


def _best_cores(
    cores: list[int], threads: int, running: float, ended: threading.Event
) -> tuple[list[int], float]:
    """Try a few groups of as many cores as the threads kept `running` when they had them all.

    Threads that do not spin use CPU time only for work, so it tells which group is best.
    """
    size = max(round(running), 1)
    trials = [(_SHARED_WORTH * running, cores)]
    for start in range(0, len(cores) - size + 1, size)[:_MOST_TRIALS] if size < threads else ():
        _confine(group := cores[start : start + size])
        trials.append((got := _look(ended).running, group))
        if got > _SHARED_WORTH * size:
            break
    running, best = max(trials)
    return best, running


def _confine(cores: list[int]) -> None:
    for thread in _TASKS.iterdir():
        with suppress(OSError):  # the thread has ended, or the system does not allow it
            os.sched_setaffinity(int(thread.name), cores)


def _look(ended: threading.Event) -> _Usage:
    waits, ran, began = _waits(), time.process_time(), time.monotonic()
    ended.wait(_LOOK_SECONDS)
    waited = sum(wait - waits.get(thread, wait) for thread, wait in _waits().items())
    seconds = time.monotonic() - began
    return _Usage(waited / seconds, (time.process_time() - ran) / seconds)


def _waits() -> dict[str, float]:
    """Return the seconds for which each thread has been ready without a core. Only Linux tells."""
    waits = {}
    for thread in _TASKS.iterdir() if _TASKS.is_dir() else ():
        with suppress(OSError):
            waits[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return waits
