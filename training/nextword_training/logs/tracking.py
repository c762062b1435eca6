"""Follows a training's log folder and delivers it to MLflow, beside the training and never in it.

The run itself records how much has arrived, so delivery can stop at any point and go on later,
from any process.
"""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nextword.progress import note
from nextword.registry.lineage import record_lineage
from nextword.registry.runs import (
    MODEL_TAG,
    Runs,
    active_run_id,
    record_inputs,
    remember_experiment,
)
from nextword.registry.store import configure_environment, connect, is_installed
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import open_stored
from nextword_training.logs.run_log import METRICS, RUN, read_run

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_TRAINING_TAG = "nextword.training"
_DELIVERED_TAG = "nextword.points_delivered"
_POINTS_PER_BATCH = 900
_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}

Point = tuple[str, float, int, int]  # name, value, time in milliseconds, step


class MetricsReader:
    """Reads a growing metrics file as one sequence of points, the same for every reader."""

    def __init__(self, log: Folder) -> None:
        self.log = log
        self.first = 0  # how many points came before `pending`
        self.pending: list[Point] = []
        self._offset = 0
        self._last_step: dict[str, int] = {}

    def read(self) -> None:
        if not self.log.exists(METRICS):
            return
        fresh = self.log.read_buffer(METRICS)[self._offset :].to_pybytes()
        whole = fresh[: fresh.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in whole.splitlines():
            try:
                row = json.loads(line)
                step, time_ms = int(row.pop("step")), int(row.pop("time") * 1000)
            except (ValueError, KeyError):  # torn by a kill
                continue
            for name, value in row.items():
                if step > self._last_step.get(name, -1):  # a resume repeats steps
                    self._last_step[name] = step
                    self.pending.append((name, float(value), time_ms, step))

    def skip_to(self, delivered: int) -> None:
        count = min(max(delivered - self.first, 0), len(self.pending))
        del self.pending[:count]
        self.first += count


class Tracker:
    """Brings the MLflow run of the training in `out` up to date, each time `deliver` is called."""

    _recorded: dict[str, Any] | None  # the description whose settings MLflow has

    def __init__(self, out: PathLike | Folder) -> None:
        self.out = Folder.at(out)
        self.parent_id: str | None = None  # of the user's run, under which a new one nests
        self.log = self.out / "log"
        self.error: Exception | None = None  # why the latest `try_to_deliver` failed
        self.has_crashed = False  # the training's process died before it could log its status
        self._earlier = read_run(self.out)
        self._start_over(None)

    def deliver(self) -> str | None:
        """Send what MLflow lacks and return the run's id, or None if no training has begun."""
        training = read_run(self.out)  # first, so that a final status follows all its metrics
        if training is None:
            return None
        with connect() as client:
            runs = Runs(client, self.parent_id)
            run = runs.find(_TRAINING_TAG, training["id"], self.out) or runs.create(
                Path(self.out.uri).name, {_TRAINING_TAG: training["id"]}
            )
            if run.info.run_id != self._run_id:
                self._close_abandoned(runs, training["id"])
                remember_experiment(self.out, run)
                self._start_over(run.info.run_id)
            if training != self._recorded:
                record_inputs(client, run.info.run_id, training["settings"], training["dataset"])
                self._recorded = training
            self._send_metrics(client, run)
            self._send_files(client)
            is_dead = self.has_crashed and training["status"] == "running"
            self._send_status(runs, run, _STATUS["failed" if is_dead else training["status"]])
        return self._run_id

    def try_to_deliver(self) -> None:
        try:
            self.deliver()
        except Exception as error:  # whatever a store raises, the training must outlive it
            if self.error is None:
                note(f"Training goes on without MLflow for now: {error}")
            self.error = error
        else:
            self.error = None

    def _start_over(self, run_id: str | None) -> None:
        self._run_id = run_id
        self._recorded = None
        self._metrics = MetricsReader(self.log)
        self._uploaded: dict[str, tuple[int, int]] = {}  # name: size, time of change

    def _close_abandoned(self, runs: Runs, training_id: str) -> None:
        """A training that was killed outright, and then replaced, cannot report its own end."""
        if self._earlier and self._earlier["id"] != training_id:
            run = runs.find(_TRAINING_TAG, self._earlier["id"], self.out)
            if run and run.info.status == "RUNNING":
                last = self._earlier["status"]
                runs.client.set_terminated(
                    run.info.run_id, _STATUS["interrupted" if last == "running" else last]
                )

    def _send_metrics(self, client: MlflowClient, run: Run) -> None:
        from mlflow.entities import Metric

        reader = self._metrics
        reader.read()
        reader.skip_to(int(run.data.tags.get(_DELIVERED_TAG, 0)))
        while batch := reader.pending[:_POINTS_PER_BATCH]:
            # MLflow drops a point that it has already, so a batch may safely go twice.
            client.log_batch(self._run_id, [Metric(*point) for point in batch], synchronous=True)
            client.set_tag(self._run_id, _DELIVERED_TAG, reader.first + len(batch))
            reader.skip_to(reader.first + len(batch))

    def _send_files(self, client: MlflowClient) -> None:
        for name in self.log.names():
            info = self.log.info(name)
            if name in (RUN, METRICS) or name.startswith(".") or not info.is_file:
                continue
            if self._uploaded.get(name) != (info.size, info.mtime_ns):
                with tempfile.TemporaryDirectory() as scratch:
                    Path(scratch, name).write_bytes(self.log.read_bytes(name))
                    client.log_artifact(self._run_id, f"{scratch}/{name}")
                self._uploaded[name] = (info.size, info.mtime_ns)

    def _send_status(self, runs: Runs, run: Run, status: str) -> None:
        client = runs.client
        if status == "FINISHED" and MODEL_TAG not in run.data.tags:
            record_lineage(runs, run, stored := open_stored(self.out))
            client.set_tag(self._run_id, MODEL_TAG, stored.content_fingerprint)
        if status == run.info.status:
            return
        if status == "RUNNING":
            client.update_run(self._run_id, status)
        else:
            client.set_terminated(self._run_id, status)


@contextmanager
def tracking(out: PathLike | Folder, *, every_seconds: float = 5) -> Iterator[Tracker]:
    """Deliver from a thread while the block trains into `out`, and once more when it ends.

    No failure of MLflow's is raised; the tracker's `error` says whether everything arrived.
    """
    tracker, ended = Tracker(out), threading.Event()
    if not is_installed():
        note("MLflow is not installed, so this training is not tracked.")
        yield tracker
        return
    configure_environment()
    # MLflow keeps the active run for each thread. This also imports it, which later would slow
    # the steps that set the pace.
    tracker.parent_id = active_run_id()

    def follow() -> None:
        while not ended.wait(every_seconds):
            tracker.try_to_deliver()

    thread = threading.Thread(target=follow, name="tracking", daemon=True)
    thread.start()
    try:
        yield tracker
    except ChildProcessError:
        tracker.has_crashed = True
        raise
    finally:
        ended.set()
        thread.join()
        tracker.try_to_deliver()
        if tracker.error is not None:
            note(f"MLflow lacks part of {tracker.log}; the same command will deliver it later.")
