import threading
from functools import partial

import pytest

from nextword import UserError
from nextword.executor import ThreadExecutor
from nextword.storage.folder import Folder
from nextword_pipelines.runner import BeamExecutor

pytestmark = pytest.mark.parametrize("executor", [ThreadExecutor, BeamExecutor])


def square(number, calls, fail_at=None):
    if number == fail_at:
        raise UserError("no good")
    calls.append(number)
    return number**2


def test_results_come_in_the_order_of_the_tasks_and_nothing_is_printed(executor, capfd):
    task = partial(square, calls=[])
    assert executor(2).map("square", task, [1, 2, 3], Folder.at("s"), sizes=[1, 9, 5]) == [1, 4, 9]
    assert capfd.readouterr() == ("", "")


def test_workers_overlap(executor):
    everyone, five = threading.Barrier(5, timeout=20), [*range(5)]
    assert sorted(executor(5).map("meet", lambda _: everyone.wait(), five, Folder.at("s"))) == five


def test_an_error_arrives_unchanged_and_a_rerun_skips_finished_tasks(executor):
    calls, scratch = [], Folder.at("s")
    with pytest.raises(UserError, match=r"^no good$"):
        executor(1).map("square", partial(square, calls=calls, fail_at=2), range(4), scratch)
    assert executor(2).map("square", partial(square, calls=calls), range(4), scratch) == [
        0,
        1,
        4,
        9,
    ]
    assert sorted(calls) == [0, 1, 2, 3]
