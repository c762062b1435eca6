import json
import os
from dataclasses import dataclass

import pytest

from nextword_cli.compiling import NOTICE
from nextword_cli.main import main

# Tests run side by side, where threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """No test reads or writes the user's working folder, cache or tracking server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def cli(capfd):
    """Runs `nextword WORDS...` in this process and checks its exit status, unless None."""

    def run(*words, status=0):
        capfd.readouterr()
        try:
            actual = main([str(word) for word in words])
        except SystemExit as stop:
            actual = stop.code
        out, err = capfd.readouterr()
        outcome = Outcome(actual, out, err.replace(f"{NOTICE}\n", ""))  # which depends on a cache
        assert status in (None, outcome.status), outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """Small stored models of every family, each built when first asked for."""
    from small_models import Zoo

    return Zoo(tmp_path_factory.mktemp("zoo"))


@pytest.fixture
def threads():
    """Sets torch's number of threads, for this test alone."""
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def small_chunks(monkeypatch):
    from nextword_pipelines.corpus import CheckedFiles

    plan = CheckedFiles.plan
    monkeypatch.setattr(CheckedFiles, "plan", lambda s, e, _=None, **k: plan(s, e, 4000, **k))
