"""The embedded runner's child processes, which take over where threads would share one GIL."""

import os
import time
from functools import partial

import pytest

from batch_jobs import STAGES, commands, content, run_undisturbed
from nextword import UserError
from nextword.storage.folder import Folder
from nextword_pipelines.runner import BeamExecutor
from nextword_pipelines.runners import embedded, processes
from process_tasks import in_child, refuse


def mapped(action):
    """Run tasks until a child has done `action` in one. Return the processes that ran them."""
    task = partial(in_child, os.getpid(), os.path.abspath("seen"), action)
    return BeamExecutor(2).map(
        "work", task, range(2000), Folder.at("s"), sizes=[1 << 20] * 2000, work="python"
    )


def test_python_work_moves_to_a_child_which_ends_with_the_job():
    (child,) = set(mapped(partial(print, "noise"))) - {os.getpid()}
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@pytest.mark.parametrize(
    ("action", "message"), [(refuse, "^no good$"), (partial(os._exit, 1), "fewer --workers")]
)
def test_a_childs_error_or_death_reaches_the_user(action, message):
    with pytest.raises(UserError, match=message):
        mapped(action)


def test_children_write_what_threads_write(cli, tmp_path, monkeypatch):
    (whole := tmp_path / "whole").mkdir()
    run_undisturbed(whole / "a.jsonl")
    child, ran = processes.ChildProcess(), set()

    def run_in_child(phase, task, *_):
        child.start(phase.call)
        while not child.is_ready:
            time.sleep(0.01)
        assert child.takes(phase.call)
        ran.add(phase.call.results.uri.rpartition("done-")[2])
        return child.run(task)

    monkeypatch.setattr(embedded, "_run", run_in_child)
    try:
        for words in commands(whole / "a.jsonl", ".", ".").values():
            cli(*words, "--workers", 1)
    finally:
        child.close()
    assert [content(stage) for stage in STAGES] == [content(whole / stage) for stage in STAGES]
    assert {"tokenise", "scatter", "count", "estimate"} <= ran
