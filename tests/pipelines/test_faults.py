import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from batch_jobs import STAGES, commands, content, leftovers, run_undisturbed
from nextword.errors import UserError
from nextword.executor import RecordedCall, ThreadExecutor
from nextword.storage.dataset import Dataset
from nextword_pipelines.prepare import PrepareSettings, prepare


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A corpus, and every stage's output from an undisturbed run."""
    folder = tmp_path_factory.mktemp("whole")
    run_undisturbed(folder / "corpus.jsonl")
    return folder


def test_after_each_of_twenty_kills_a_rerun_skips_finished_work_and_gives_the_same(whole):
    shutil.copy(whole / "corpus.jsonl", ".")
    script = Path(__file__).with_name("kill_and_rerun.py")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, script, "log"], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]

    trials = json.loads(Path("log").read_text())
    assert len(trials) == 20
    assert sum(trial.pop("done") > 0 for trial in trials) >= 5
    for trial in trials:
        assert trial == trial | {"status": 0, "redone": [], "is_same": True, "leftovers": []}


@pytest.mark.parametrize("stage", STAGES)
def test_a_write_that_fails_names_its_file_and_loses_nothing(cli, whole, stage):
    words, out = commands(whole / "corpus.jsonl", whole, ".")[stage], Path(stage).absolute()
    other = {"count": "--vocab-size=99", "ngram": "--order=2"}.get(stage, "--keep-empty-lines")
    cli(*words, other)
    earlier, limits = content(out), resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # as a full disk would refuse
    try:
        error = cli(*words, status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert error.startswith(f"nextword: {out}/")
    assert error.endswith(": File too large.\n")
    assert content(out) == earlier
    cli(*words)
    assert (content(out), leftovers(out)) == (content(whole / stage), [])


@pytest.mark.parametrize("stage", ["prepare", "count", "ngram"])
def test_a_job_that_cannot_fit_says_so_before_it_starts(cli, whole, stage, monkeypatch):
    words = commands(whole / "corpus.jsonl", whole, ".")[stage]
    if stage == "prepare":
        words = ["prepare", whole / "corpus.jsonl", "--format", "text", "--out", stage]
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10_000))
    assert "needs at least" in cli(*words, status=2).err
    assert not list(Path(stage).rglob("*.arrow"))


class Stopping(ThreadExecutor):
    """Calls `hook` before the last phase of `prepare`."""

    def __init__(self, hook):
        super().__init__(1)
        self.hook = hook

    def map(self, label, *args, **options):
        if label == "write":
            self.hook()
        return super().map(label, *args, **options)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(("text", "lowercase"), [("A c", False), ("A b", True)])
def test_unfinished_work_is_not_reused_after_a_change(text, lowercase):
    Path("a.txt").write_text("A b")
    before = Path("a.txt").stat()
    with pytest.raises(KeyboardInterrupt):
        prepare("a.txt", "out", executor=Stopping(interrupt))
    with pytest.raises(UserError, match="unfinished"):
        Dataset.open("out")
    Path("a.txt").write_text(text)
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))

    dataset = prepare("a.txt", "out", PrepareSettings(lowercase=lowercase))

    assert dataset.codec.decode(dataset.shards("train")[0]) == ("a b" if lowercase else "A c")
    assert leftovers("out") == []


def test_a_second_job_on_one_folder_is_refused_and_harms_nothing(cli):
    Path("a.txt").write_text("a b")
    Path("b.txt").write_text("c d")
    errors = []

    def intrude():
        errors.append(cli("prepare", "b.txt", "--out", "out", status=2).err)

    dataset = prepare("a.txt", "out", executor=Stopping(intrude))
    assert "Another job is writing" in errors[0]
    assert dataset.codec.decode(dataset.shards("train")[0]) == "a b"


def test_data_that_vanished_before_the_commit_is_made_again():
    Path("train.txt").write_text("a b")
    Path("test.txt").write_text("b a")

    def vandalise():
        next(Path("out").glob("data-*/test-*.txt")).unlink()

    with pytest.raises(UserError, match="start afresh"):
        prepare(["train.txt", "test.txt"], "out", executor=Stopping(vandalise))
    assert prepare(["train.txt", "test.txt"], "out").held_out_lines("test") == ["b a"]


@pytest.mark.parametrize("stage", STAGES)
def test_every_task_may_run_twice_at_once(cli, whole, stage, monkeypatch):
    once = RecordedCall.__call__

    def twice(call, task):
        twin = threading.Thread(target=once, args=(call, task))
        twin.start()
        once(call, task)
        twin.join()
        return task[0]

    monkeypatch.setattr(RecordedCall, "__call__", twice)
    cli(*commands(whole / "corpus.jsonl", whole, ".")[stage])
    assert content(stage) == content(whole / stage)


@pytest.mark.parametrize("stage", ["prepare", "count", "ngram"])
def test_verify_names_any_file_that_is_altered_or_cut_short(cli, whole, stage):
    shutil.copytree(whole / stage, stage)
    for name in content(stage):
        (path,) = Path(stage).glob(f"data-*/{name}")
        sound = path.read_bytes()
        path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        assert f"{name} has changed" in cli("info", stage, "--verify", status=2).err
        path.write_bytes(sound[:-1])
        assert f"{name} has {len(sound) - 1:,} bytes" in cli("info", stage, status=2).err
        path.write_bytes(sound)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runer=DaskRunner"], "add one, as in --runner"),
        (["--runner=Nonesuch"], "cannot use the runner"),
        (["--runner", "DaskRunner"], "Name the Dask scheduler"),
    ],
)
def test_wrong_beam_options_are_explained(cli, options, message):
    Path("a.txt").write_text("a b")
    assert message in cli("prepare", "a.txt", "--out", "out", "--", *options, status=2).err


def test_what_filter_kept_is_a_corpus_and_other_output_is_not(cli, whole):
    kept = json.loads((whole / "filter/manifest.json").read_text())["info"]["kept"]
    assert cli("prepare", whole / "filter", "--out", "out", "--json").json[0]["documents"] == kept
    shutil.copytree(whole / "filter", "copy", ignore=shutil.ignore_patterns(".*"))
    tokens = cli("ngram", "copy", "--order", 1, "--out", "model", "--json").json[0]["tokens"]
    assert tokens == sum(map(Dataset.open("out").tokens, ["train", "valid", "test"]))
    assert "give text files" in cli("prepare", whole / "count", "--out", "out", status=2).err


def test_another_beam_runner_gets_the_tasks_themselves(cli, whole):
    words = commands(whole / "corpus.jsonl", whole, ".")["prepare"]
    cli(*words, "--", "--runner=BundleBasedDirectRunner")
    assert content("prepare") == content(whole / "prepare")
