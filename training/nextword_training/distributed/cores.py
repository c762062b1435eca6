"""Stops torch's threads from spinning while other processes want the same cores.

Between two operations a thread of GNU OpenMP spins for milliseconds, which is quickest on an idle
machine. On a busy one it keeps the core from the very thread that it waits for. Fewer threads would
cure that too, but would change the order of sums, so that no seeded run could be repeated.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from nextword.executor import usable_cores
from nextword.neural.private_torch import in_parallel

_TASKS = "/proc/self/task"
_LOOK_SECONDS = 0.1
_CROWDED = 0.2  # seconds that our threads wait for a core in each second, added up
PAUSE_SECONDS = 2.0  # before spinning is tried again


def can_steer() -> bool:
    """Whether the system tells how long threads wait, and the user has left their waiting to us."""
    return not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys() and bool(_waits())


@contextmanager
def sharing_cores(device: torch.device) -> Iterator[None]:
    """Within the block, torch's threads spin only while they have their cores to themselves."""
    if device.type != "cpu" or torch.get_num_threads() == 1 or not can_steer():
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(ended,), name="cores", daemon=True)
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

    count = usable_cores() // (size - 1)
    teams = [
        threading.Thread(target=park, name="parked", daemon=True) for _ in range(max(count, 1))
    ]
    for team in teams:
        team.start()
    try:
        yield
    finally:
        released.set()
        for team in teams:
            team.join()


def _watch(ended: threading.Event) -> None:
    """Pause the spinning whenever two looks in a row find the cores crowded."""
    crowded_looks = 0
    while not ended.is_set():
        crowded_looks = crowded_looks + 1 if _waiting_share(ended) > _CROWDED else 0
        if crowded_looks == 2:  # one look may be a moment's work, such as a delivery to MLflow
            with without_spinning():
                ended.wait(PAUSE_SECONDS)
            crowded_looks = 1


def _waiting_share(ended: threading.Event) -> float:
    before, began = _waits(), time.monotonic()
    ended.wait(_LOOK_SECONDS)
    waited = sum(wait - before.get(thread, wait) for thread, wait in _waits().items())
    return waited / (time.monotonic() - began)


def _waits() -> dict[str, float]:
    """Return the seconds for which each thread has been ready without a core. Only Linux tells."""
    waits = {}
    for thread in os.listdir(_TASKS) if os.path.isdir(_TASKS) else ():
        with suppress(OSError), open(f"{_TASKS}/{thread}/schedstat", "rb", 0) as file:
            waits[thread] = int(file.read().split()[1]) / 1e9
    return waits
