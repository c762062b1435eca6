"""Beam's portable job service, which is how Flink, Spark and Prism take a pipeline.

Its workers listen on every interface, so it runs in a network namespace of its own.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from batch_jobs import commands, content, leftovers, run_undisturbed

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-c"]
ISOLATED += ['ip link set lo up && exec "$@"', "-"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The folder, and by name each command's status and messages and its job's last state."""
    if subprocess.run(["env", *ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, ip, and leave to make a network namespace")
    place = tmp_path_factory.mktemp("portable")
    run_undisturbed(place / "a.jsonl")
    (place / "bad.txt").write_bytes(b"a\n\xff\n")
    stages = commands(place / "a.jsonl", place, place / "out")
    jobs = {"ngram": stages["text-to-ngram"], "interrupted": stages["prepare"]}
    jobs["bad"] = ["prepare", "bad.txt", "--out", "bad"]
    script = Path(__file__).with_name("on_job_service.py")
    run = subprocess.run(
        [*ISOLATED, sys.executable, script, json.dumps(jobs)],
        cwd=place,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr
    return place, json.loads((place / "outcomes.json").read_text())


def test_text_becomes_the_same_model_in_one_pipeline(outcomes):
    place, ended = outcomes
    assert (ended["ngram"]["status"], ended["ngram"]["jobs"]) == (0, ["DONE"])
    assert content(place / "out/text-to-ngram") == content(place / "text-to-ngram")
    assert leftovers(place / "out/text-to-ngram") == []


def test_a_bad_file_is_named_in_one_line(outcomes):
    place, ended = outcomes
    assert ended["bad"]["status"] == 2
    assert ended["bad"]["err"].startswith(f"nextword: {place}/bad.txt, line 2:")
    assert ended["bad"]["err"].count("\n") == 1 and not (place / "bad").exists()


def test_ctrl_c_cancels_the_job(outcomes):
    ended = outcomes[1]["interrupted"]
    assert (ended["status"], ended["cancels"]) == (130, 1)
