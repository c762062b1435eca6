import os
import subprocess
import sys
from pathlib import Path

import pytest

import nextword
from nextword_cli.main import COMMANDS
from registry_support import aliases, copy_empty_store, dataset_of, ngram_of, sentences

HERE = Path(__file__).parent


def test_a_kill_loses_nothing_in_any_command_that_writes():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    env["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork
    command = [
        sys.executable,
        HERE / "kill_every_command.py",
        os.environ.get("NEXTWORD_KILLS", "1"),
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    survivors = {
        line.split()[1] for line in done.stdout.splitlines() if line.startswith("survived")
    }
    readers = {"eval", "score", "suggest", "generate", "decode", "serve", "info"}
    assert survivors == set(COMMANDS) - readers


@pytest.mark.parametrize("call", ["set_registered_model_alias", "set_registered_model_tag"])
def test_a_promotion_that_dies_between_its_writes_can_be_repeated_and_undone(
    tmp_path_factory, monkeypatch, call
):
    copy_empty_store(tmp_path_factory)
    dataset = dataset_of("data", sentences(200, 1), sentences(40, 2))
    for order in (1, 2):
        nextword.register(ngram_of(dataset, f"m{order}", order=order), "n")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(f"mlflow.MlflowClient.{call}", lambda *_: sys.exit())
        nextword.promote("n")

    assert aliases("n") == {"champion": 1, "challenger": 2}
    assert nextword.promote("n").outcome == "promoted"
    assert nextword.rollback("n").version == 1
    with pytest.raises(nextword.UserError, match="no promotion to undo"):
        nextword.rollback("n")
