import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nextword.registry import store
from nextword.registry.store import connect
from nextword_training.logs.tracking import Tracker, tracking
from registry_support import copy_empty_store


@pytest.fixture
def empty_store(tmp_path_factory):
    copy_empty_store(tmp_path_factory)


class Log:
    """Writes a log folder as a training does."""

    def __init__(self, out, training="a1"):
        self.out, self.folder, self.training = out, out / "log", training
        self.folder.mkdir(parents=True)
        self.status("running")

    def status(self, status):
        dataset = {"uri": "/data/news", "fingerprint": "0123456789abcdef"}
        settings = {"model": {"width": 8}, "rate": 0.5}
        fields = {"id": self.training, "settings": settings, "dataset": dataset, "status": status}
        (self.folder / ".new").write_text(json.dumps(fields))
        (self.folder / ".new").replace(self.folder / "run.json")

    def append(self, text):
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(text)

    def steps(self, steps):
        rows = ({"step": step, "time": time.time(), "loss": 1 / step} for step in steps)
        self.append("".join(json.dumps(row) + "\n" for row in rows))


def delivered_steps(run_id):
    with connect() as client:
        return sorted(point.step for point in client.get_metric_history(run_id, "loss"))


def test_a_resumed_training_stays_one_run_with_each_step_once(tmp_path, empty_store):
    log = Log(tmp_path / "model")
    log.steps(range(1, 1001))
    log.append('{"step": 1001, "ti')
    run_id = Tracker(log.out).deliver()
    log.append("\n")
    log.steps(range(990, 1101))

    assert Tracker(log.out).deliver() == run_id
    assert delivered_steps(run_id) == list(range(1, 1101))


def test_the_run_has_the_settings_lineage_files_and_true_status(tmp_path, empty_store):
    log = Log(tmp_path / "model")
    tracker = Tracker(log.out)
    for status, expected in [
        ("interrupted", "KILLED"),
        ("running", "RUNNING"),
        ("failed", "FAILED"),
    ]:
        log.status(status)
        (log.folder / "samples.txt").write_text(status)
        run_id = tracker.deliver()
        with connect() as client:
            run = client.get_run(run_id)
            assert Path(client.download_artifacts(run_id, "samples.txt")).read_text() == status
        assert run.info.status == expected

    assert run.data.params["model.width"] == "8"
    [lineage] = run.inputs.dataset_inputs
    assert (lineage.dataset.name, lineage.dataset.digest) == ("news", "0123456789abcdef")


def test_metrics_arrive_while_the_training_runs(tmp_path, empty_store):
    log = Log(tmp_path / "model")
    run_id = Tracker(log.out).deliver()
    with tracking(log.out, every_seconds=0.05):
        log.steps([1, 2])
        deadline = time.monotonic() + 60
        while delivered_steps(run_id) != [1, 2]:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_server_that_hangs_is_given_up_on_and_its_password_is_not_shown(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(store, "_PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:secret@{address}")
        with tracking(Log(tmp_path / "model").out) as tracker:
            pass

    assert isinstance(tracker.error, store.MlflowUnavailableError)
    message = capsys.readouterr().err
    assert f"{address} does not answer" in message
    assert "secret" not in message


def test_nothing_is_created_for_a_training_that_never_began(tmp_path):
    with pytest.raises(KeyError), tracking(tmp_path / "model"):
        raise KeyError
    assert list(tmp_path.iterdir()) == []


def test_two_processes_can_create_one_store_at_once_and_say_nothing(tmp_path):
    script = (
        "import sys, nextword_training.logs.tracking as t; print(t.Tracker(sys.argv[1]).deliver())"
    )
    outs = [Log(tmp_path / name, name).out for name in ("a", "b")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script, out], **pipes) for out in outs]
    run_ids, errors = zip(*(process.communicate() for process in processes), strict=True)

    assert errors == ("", "")
    with connect() as client:
        assert [client.get_run(run_id.strip()).info.run_name for run_id in run_ids] == ["a", "b"]


def status_of(run_id):
    with connect() as client:
        return client.get_run(run_id).info.status


def test_a_training_that_died_without_a_word_does_not_stay_running(tmp_path, empty_store):
    log = Log(tmp_path / "model")
    first = Tracker(log.out).deliver()
    with tracking(log.out):  # killed outright, and then begun again with other settings
        log.training = "b2"
        log.status("running")
    second = Tracker(log.out).deliver()
    assert (status_of(first), status_of(second)) == ("KILLED", "RUNNING")

    with pytest.raises(ChildProcessError), tracking(log.out):
        raise ChildProcessError("Rank 0 ended with status -9")
    assert status_of(second) == "FAILED"
