import gc
import json
import os
import sys
from dataclasses import dataclass
from functools import cache

# Tests run side by side, where threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from nextword_cli.compiling import NOTICE
from nextword_cli.main import main

gc.set_threshold(20_000)  # as in the commands


def pytest_collection_modifyitems(config, items):
    """The library's many quick files come last, so that all workers end at about the same time."""
    items.sort(key=lambda item: item.path.is_relative_to(config.rootpath / "tests/core"))
    gc.freeze()  # or each full collection would go through all the libraries' objects


@pytest.fixture(scope="session", autouse=True)
def compiling_once(tmp_path_factory):
    """A worker waits for a kernel that another is compiling, and then finds it in the cache."""
    folder, compile_kernel = tmp_path_factory.getbasetemp().parent, Dispatcher.compile
    lock_of = cache(lambda name: FileLock(folder / f"{name}.lock"))

    def in_turn(kernel, signature):
        if kernel.stats.cache_path is None:
            return compile_kernel(kernel, signature)
        with global_compiler_lock, lock_of(f"{kernel.__module__}.{kernel.__qualname__}"):
            return compile_kernel(kernel, signature)

    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr(Dispatcher, "compile", in_turn)
        yield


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
    caches = tmp_path_factory.getbasetemp() / "caches"
    (own := caches / tmp_path.name).mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(own))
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


@pytest.fixture(scope="session")
def preloaded_python():
    from preloaded import stand_in

    with stand_in() as program:
        yield program


@pytest.fixture
def preloaded(preloaded_python, monkeypatch):
    """Each Python process that the test starts has already imported torch, Lightning and MLflow."""
    monkeypatch.setattr(sys, "executable", preloaded_python)


@pytest.fixture
def threads():
    """Sets torch's number of threads, for this test alone."""
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def without_charts(monkeypatch):
    """Drawing the log's chart takes longer than training a small model."""
    monkeypatch.setattr("nextword_training.train.chart", lambda curves: b"")


@pytest.fixture
def small_chunks(monkeypatch):
    from nextword_pipelines.corpus import CheckedFiles

    plan = CheckedFiles.plan
    monkeypatch.setattr(CheckedFiles, "plan", lambda s, e, _=None, **k: plan(s, e, 4000, **k))
