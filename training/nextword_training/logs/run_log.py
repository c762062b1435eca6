"""The `log` folder of a run, which tracking follows; training itself never waits for MLflow."""

import json
import math
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from nextword.storage.folder import Folder, PathLike
from nextword.storage.staging import clear_abandoned

RUN, METRICS = "run.json", "metrics.jsonl"
SAMPLES, CHART = "samples.txt", "gradient-flow.png"

_REMOTE_SECONDS = 30  # between uploads of the metrics; Google's store takes one write a second


def read_run(out: PathLike | Folder) -> dict[str, Any] | None:
    """Return a training's id, settings, dataset and status, or None if it has no readable log."""
    if (log := Folder.at(out) / "log").exists(RUN):
        with suppress(ValueError):  # a damaged log must not keep the training from resuming
            return json.loads(log.read_bytes(RUN))
    return None


class RunLog:
    """Goes on with the log of the job that has this `fingerprint`, or begins a new one."""

    def __init__(self, root: Folder, fingerprint: str, *, restart: bool) -> None:
        self.folder = root / "log"
        self._run = read_run(root) or {}
        if restart or self._run.get("fingerprint") != fingerprint:
            for name in (METRICS, SAMPLES, CHART, RUN):
                self.folder.delete(name)
            self._run = {"id": uuid.uuid4().hex, "fingerprint": fingerprint}
        if self.folder.is_local:  # `flush` writes the metrics as scratch, so it clears nothing
            clear_abandoned(Path(self.folder.path(METRICS)))
        self._rows = self.folder.read_bytes(METRICS) if self.folder.exists(METRICS) else b""
        self._written_bytes, self._next_write = len(self._rows), -math.inf

    def update(self, **facts: Any) -> None:
        self.flush()  # so that a reader who sees the last status finds every metric
        self._run |= facts
        self.folder.write_bytes(RUN, json.dumps(self._run, indent=1).encode())

    def add_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._rows += json.dumps({"step": step, "time": time.time(), **metrics}).encode() + b"\n"
        if self.folder.is_local:
            self.flush()
        elif (began := time.monotonic()) >= self._next_write:
            with suppress(OSError):  # the rows go with the next upload
                self.flush()
            waited = time.monotonic() - began  # a failing store gets at most a tenth of the time
            self._next_write = began + max(_REMOTE_SECONDS, 10 * waited)

    def flush(self) -> None:
        """The file only grows, but is replaced whole, as an object store cannot append."""
        if len(self._rows) > self._written_bytes:
            Folder(self.folder.uri, "never").write_bytes(METRICS, self._rows)
            self._written_bytes = len(self._rows)
