"""Starts one process per device on this machine, from an entry point that only trains.

The ranks meet at a file and talk over loopback, so no port is open to the network.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle

from nextword.errors import UserError
from nextword.executor import usable_cores
from nextword_training.distributed.group import RENDEZVOUS
from nextword_training.distributed.signals import on_stop_signals, stop_error

_GRACE_SECONDS = 10  # for the other ranks to end by themselves once one has
_RANKS_PER_CORE = 4  # each loads its own libraries, so many more would exhaust the memory


def launch(count: int, job: dict[str, Any]) -> None:
    """Call `train(**job)` in `count` processes, and wait until all have ended."""
    if count > (most := _RANKS_PER_CORE * usable_cores()):
        raise UserError(f"--devices {count} is too many for this machine; give at most {most}.")
    with tempfile.TemporaryDirectory(prefix="nextword-") as folder, ExitStack() as stack:
        Path(folder, "job.pickle").write_bytes(pickle.dumps(sys.path) + _pickled(job))
        processes = [stack.enter_context(_start(rank, count, folder)) for rank in range(count)]
        signals: list[int] = []

        def pass_on(number: int) -> None:
            signals.append(number)
            for process in processes:
                process.terminate()

        with on_stop_signals(pass_on):
            failed = _wait(processes)
        if signals:
            raise stop_error(signals[0])
        if failed is None:
            return
        if messages := sorted(Path(folder).glob("refusal-*")):
            raise UserError(messages[0].read_text())
        status = processes[failed].returncode
        if status == 128 + signal.SIGTERM:
            raise stop_error(signal.SIGTERM)
        trace = Path(folder, f"crash-{failed}")
        raise ChildProcessError(
            (trace.read_text() if trace.exists() else "")
            + f"Rank {failed} ended with status {status}; run the command again to resume."
        )


def _pickled(job: dict[str, Any]) -> bytes:
    """Classes that a script or a notebook defines travel with their code."""
    try:
        return cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(
            f"The callbacks or the logger cannot be copied to each device's process ({error}); "
            "open files and locks in a callback's `setup`, or start the script with torchrun."
        ) from None


def _start(rank: int, count: int, folder: str) -> "subprocess.Popen[bytes]":
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": max(1, usable_cores() // count),
        "TORCH_CPP_LOG_LEVEL": "ERROR",
    }
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    env = {**defaults, **os.environ, **place, RENDEZVOUS: f"{folder}/rendezvous"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "nextword_training.distributed.worker", folder],
        env={name: str(value) for name, value in env.items()},
        stdin=subprocess.PIPE,  # a rank ends when this closes, so none outlives a killed launcher
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C reaches the ranks through us alone
    )


def _wait(processes: "list[subprocess.Popen[bytes]]") -> int | None:
    """The first rank that failed, if any."""
    failed, deadline = None, float("inf")
    while True:
        statuses = [process.poll() for process in processes]
        failures = [(status, rank) for rank, status in enumerate(statuses) if status]
        if failed is None and failures:
            failed, deadline = min(failures)[1], time.monotonic() + _GRACE_SECONDS
        if None not in statuses:
            return failed
        if time.monotonic() > deadline:
            for process in processes:
                process.kill()
        time.sleep(0.05)
