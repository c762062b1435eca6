import os
import tomllib
from pathlib import Path

import pytest

import nextword
from nextword_cli import stages
from nextword_cli.job_file import job_text
from registry_support import copy_empty_store, sentences
from text_support import write

JOB = """
corpus = "text.txt"
out = "work"

[prepare]
lowercase = true
test = "held.txt"

[ngram]
order = 3

[train]
max-steps = 5
devices = 1
hidden_dim = 12

[train.set]
batch_size = 4
precision = "fp32"
"""


@pytest.fixture
def requests(monkeypatch):
    """What each `run` is asked for. No stage runs."""
    asked = []

    def record(corpus, out, *, executor, started=None, **request):
        asked.append({"corpus": corpus, "out": out, **request})
        raise nextword.UserError("Recorded.")

    monkeypatch.setattr(stages, "run", record)
    return asked


def test_a_job_file_runs_from_any_folder_and_the_one_that_it_writes_repeats_it(
    cli, tmp_path_factory
):
    copy_empty_store(tmp_path_factory)
    Path("project").mkdir()
    write("project/text.txt", [line.upper() for line in sentences(300, seed=0)])
    write("project/held.txt", sentences(10, seed=1))
    Path("project/job.toml").write_text(JOB)

    first = cli("run", "project/job.toml", "--order=2", "--set=batch_size=3", "--json").json

    ngram, lstm = (nextword.load(row["path"]).stored.manifest.settings for row in first[:2])
    assert (ngram["order"], lstm["hidden_dim"], lstm["batch_size"]) == (2, 12, 3)
    assert (first[0]["tokens"] < 250, first[0]["oovs"]) == (True, 0)
    written = {path: path.stat().st_mtime_ns for path in Path().glob("*/work/*/manifest.json")}
    again = nextword.run("project/work/job.toml")
    assert [result.perplexity for result in again] == [row["perplexity"] for row in first]
    assert len(written) == 5
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_written_file_gives_back_every_setting(cli, requests):
    flags = ["--remove", '\\[\t"é\x7f\\]', "--source-weights=1,2.5", "--smoothing=add-delta"]
    flags += ["--delta=1e-7", "--min-counts=1,1,2", "--set=clip-norm=none", "--tokenizer=bpe"]
    cli(
        "run",
        "a",
        "s3://b/c",
        "--out=o",
        "--init=models:/m@champion",
        "--restart",
        *flags,
        status=2,
    )
    [first] = requests
    settings = [first[key] for key in ("preparing", "ngram", "training")]
    Path("sub").mkdir()
    Path("sub/job.toml").write_bytes(job_text({"corpus": first["corpus"], "out": "o"}, *settings))

    cli("run", "sub/job.toml", status=2)
    cli("run", "sub/job.toml", "other.txt", "--smoothing=katz", status=2)

    _, second, third = requests
    assert second["corpus"] == [os.path.abspath("a"), "s3://b/c"]
    assert (second["preparing"], second["ngram"]) == (first["preparing"], first["ngram"])
    training = second["training"]
    assert (training.init, training.set) == ("models:/m@champion", ("clip_norm=none",))
    assert not training.restart
    assert (third["corpus"], third["ngram"].smoothing) == (["other.txt"], "katz")
    assert tomllib.loads(Path("sub/job.toml").read_text())["train"]["seed"] == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_flags_and_keywords_switch_off_what_the_file_switches_on(cli, requests, encoding):
    text = 'name = "n"\npromote = true\n' + JOB
    Path("JOB.TOML").write_bytes(text.replace("\n", "\r\n").encode(encoding))

    cli("run", "JOB.TOML", status=2)
    cli("run", "JOB.TOML", "--no-lowercase", "--no-promote", status=2)
    with pytest.raises(nextword.UserError, match="Recorded"):
        nextword.run("JOB.TOML", lowercase=False, promote=False, hidden_dim=7)

    switches = [(each["preparing"].lowercase, each["promote"], each["name"]) for each in requests]
    assert switches == [(True, True, "n"), (False, False, "n"), (False, False, "n")]
    assert requests[2]["training"].set[-1] == "hidden_dim=7"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sources = "a"', "Give --out"),
        ("[[train]]", "write [train] once"),
        ('out = "o"', "names no text"),
        ("corpus = 3", "a list of strings"),
        ('corpus = "C:\\data"', "single quotes"),
        ("[ngram]\noder = 3", "did you mean 'order'"),
        ("[ngram]\norder = 0", "job.toml: order=0"),
        ("[ngrams]\norder = 3", "did you mean 'ngram'"),
        ("[prepare]\norder = 3", "move it to [ngram]"),
        ("[prepare]\ntest = ['a', 'b']", "one value"),
        ("[train]\nout = 'o'", "above the first table"),
        ('corpus = "data\\news.txt"', "single quotes"),
        ('corpus = "a"\nout = ""', "not a path"),
        ("hidden_dim = 2\n[train.set]\nhidden_dim = 3", "twice"),
        ("order = 2\n[ngram]\norder = 3", "twice"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, text, cause):
    Path("job.toml").write_text(text)
    assert cause in cli("run", "job.toml", status=2).err
    assert os.listdir() == ["job.toml"]
