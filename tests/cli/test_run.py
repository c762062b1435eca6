import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nextword
from nextword.evaluation import evaluate
from nextword.storage.dataset import Dataset
from nextword_cli import comparison, demo_corpus
from registry_support import TINY_LSTM, aliases, copy_empty_store, runs, sentences
from text_support import write

LINES = [*sentences(600, seed=0), *(f"w1 once{index} w2" for index in range(40))]

# Refuses every connection, so that telemetry or a download fails the command.
OFFLINE = """
import os, sys
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, args, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(refuse)
from nextword_cli.main import main
sys.exit(main())
"""


def times_of_change(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files if "data-" in str(path)}


def test_text_goes_in_and_registered_models_come_out_quietly_and_offline(cli):
    words = ["run", write("text.txt", LINES), "--out", "my run", "--name", "toy", *TINY_LSTM]
    # MLflow sends no telemetry from what it takes for a test or a CI job.
    kept = ("PATH", "HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "LD_LIBRARY_PATH")
    environment = {key: os.environ[key] for key in kept if key in os.environ}
    command = [sys.executable, "-c", OFFLINE, *words]
    first = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert first.returncode == 0, first.stderr
    for noise in ("warn", "info", "mlflow.", "lightning", "tip", "beam", "site-packages"):
        assert noise not in first.stderr.lower().replace(
            f"{Path.cwd()}/mlflow.db".lower(), ""
        ).replace(str(Path.cwd()).lower(), "")
    assert aliases("toy-ngram") == aliases("toy-lstm") == aliases("toy-mixture") == {"champion": 1}

    written = times_of_change(".")
    rows = cli(*words, "--json").json
    assert times_of_change(".") == written
    assert aliases("toy-ngram") == aliases("toy-lstm") == aliases("toy-mixture") == {"champion": 1}

    dataset = Dataset.open("my run/dataset")
    models = [nextword.load(row["registered"] or row["path"]) for row in rows]
    assert [row["model"] for row in rows] == ["ngram", "lstm", "mixture"]
    for row, model in zip(rows, models, strict=True):
        evaluation = evaluate(model, dataset.held_out_lines("test"))
        assert row["perplexity"] == pytest.approx(evaluation.perplexity)
        assert row["tokens"] == dataset.tokens("test")
        assert f"{evaluation.perplexity:.1f}" in first.stdout
        assert row["sample"] in first.stdout
        assert sorted(model.vocabulary) == sorted(models[1].vocabulary)
    assert len(models[0].vocabulary) == 23  # the words seen once are gone from both

    lstm_run, ngram_run, mixture_run = runs()
    members = mixture_run.data.tags["nextword.member_versions"]
    assert members == "models:/toy-ngram/1, models:/toy-lstm/1"
    for run, row in zip([ngram_run, lstm_run, mixture_run], rows, strict=True):
        assert run.info.status == "FINISHED"
        assert run.data.metrics["test_perplexity"] == row["perplexity"]
        assert run.inputs.dataset_inputs[0].dataset.digest == dataset.fingerprint
    assert (ngram_run.data.params["order"], lstm_run.data.params["hidden_dim"]) == ("5", "12")
    assert {"train_loss", "gradient_norm", "tokens_per_second"} <= set(lstm_run.data.metrics)

    advice = first.stderr.partition("Try next:")[2].replace("FILE", "text.txt").splitlines()
    queries = [
        shlex.split(line)[1:] for line in advice if "nextword" in line and "serve" not in line
    ]
    assert len(queries) == 3
    assert all(cli(*query).out for query in queries)


def test_info_describes_and_verifies_each_stage(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    corpus = write("text.txt", LINES)
    cli("run", corpus, "--out=out", "--order=3", "--vocab-size=10", *TINY_LSTM)

    facts = {row["kind"]: row for row in cli("info", "out", "--json", "--verify").json}
    assert set(facts) == {"dataset", "counts", "ngram", "neural", "mixture"}
    assert (facts["ngram"]["info"]["order"], facts["ngram"]["info"]["vocabulary_size"]) == (3, 10)
    assert "also in train" in cli("info", "out", "--plot", "ranks.png").out
    assert Path("ranks.png").read_bytes().startswith(b"\x89PNG")
    assert "not a dataset" in cli("info", "out/lstm", "--plot", "x.png", status=2).err

    [weights] = Path("out/lstm").rglob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    cli("info", "out/lstm")
    assert "weights.safetensors has changed" in cli("info", "out", "--verify", status=2).err


def test_a_corpus_too_small_to_hold_text_out_still_gives_models(cli, tmp_path_factory):
    copy_empty_store(tmp_path_factory)
    corpus = write("text.txt", ["a b c", "a b d", "b c d"])
    assert "no held-out text" in cli("run", corpus, "--out=out", "--name=t", *TINY_LSTM).out
    assert cli("score", "models:/t-lstm@champion", corpus).out.count("\n") == 3


def test_a_time_budget_bounds_the_text_that_is_scored(cli):
    cli("prepare", write("text.txt", LINES), "--out=dataset")
    dataset = Dataset.open("dataset")
    unbounded = comparison.Comparison(dataset, 10**7, None).seconds
    assert comparison.Comparison(dataset, 10**7, max_minutes=1).seconds <= 12 < unbounded


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, [], "does not exist"),
        (b"", [], "empty"),
        (b"\n \n", [], "empty"),
        (b"fine\ncaf\xe9\n", [], "line 2"),
        (b"a b\n", ["--set=hiden_dim=3"], "hidden_dim"),
        (b"a b\n", ["--name=a b"], "cannot name"),
        (b"a b\n", ["--delta=0.5"], "add-delta"),
        (b"a b\n", ["--init=model", "--lowercase"], "--init prepares the text"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing_behind(cli, content, options, cause):
    if content is not None:
        Path("text.txt").write_bytes(content)
    outcome = cli("run", "text.txt", "--out=out", *options, status=2)
    assert cause in outcome.err
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert set(os.listdir()) <= {"text.txt"}


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("ngram", [], "not a neural model"),
        ("neural", ["--set=hidden_dim=999"], "leave out --set hidden_dim"),
        ("neural", ["--vocab-size=10"], "keeps the model's vocabulary"),
    ],
)
def test_a_conflict_with_init_is_found_before_any_stage(cli, zoo, family, options, cause):
    words = ["run", write("text.txt", LINES), "--out=out", "--init", zoo.path(family), *options]
    assert cause in cli(*words, status=2).err
    assert os.listdir() == ["text.txt"]


def test_a_folder_of_other_files_is_left_alone(cli):
    Path("out").mkdir()
    Path("out/thesis.txt").write_text("mine")
    assert "thesis.txt" in cli("run", write("text.txt", LINES), "--out=out", status=2).err
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [
        ("thesis.txt", "mine")
    ]


def test_the_demo_corpus_is_large_and_repeats_no_sentence():
    lines = demo_corpus.sentences()
    assert sum(len(line.split()) for line in lines) > 200_000
    assert len(set(lines)) == len(lines)
