"""Training, the registry and the MLflow model against a real `mlflow server`."""

import os
import runpy
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pandas as pd
import pytest
import requests

import nextword
from nextword.mixture import mix
from nextword.registry.store import connect
from nextword.suggestion import complete
from nextword_serving.mlflow_model.packaging import requirements
from nextword_serving.registration import register
from nextword_training.logs.run_log import RunLog
from nextword_training.logs.tracking import Tracker
from registry_support import (
    TINY_LSTM,
    aliases,
    copy_empty_store,
    dataset_of,
    ngram_of,
    runs,
    sentences,
)
from small_models import for_each_family

TRAIN, HELD = sentences(200, seed=0), sentences(20, seed=1)
STACK = runpy.run_path(str(Path(__file__).parents[2] / "infra/stack.py"))


@pytest.fixture
def stack(tmp_path):
    stack = STACK["Stack"](tmp_path / "stack")
    stack.folder.mkdir()
    yield stack
    stack.stop()


def test_training_outlives_the_server_and_the_same_command_delivers_the_rest(
    cli, stack, monkeypatch, tmp_path_factory
):
    copy_empty_store(tmp_path_factory)
    Path("mlflow.db").rename(stack.folder / "mlflow.db")

    def start_server():
        stack.start(["mlflow"])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", stack.variables["MLFLOW_TRACKING_URI"])

    dataset = dataset_of("data", TRAIN, HELD)
    command = ["train", "data/dataset", "--out=lstm", "--name=m", *TINY_LSTM]
    command += ["--set=validate_every=10"]
    start_server()
    add_metrics, early = RunLog.add_metrics, []

    def add_metrics_then_kill_the_server(log, step, metrics):
        add_metrics(log, step, metrics)
        if not early:
            early.append(Tracker("lstm").deliver())
            stack.stop()

    monkeypatch.setattr(RunLog, "add_metrics", add_metrics_then_kill_the_server)
    assert "saved but not registered" in cli(*command, status=2).err
    expected = nextword.load("lstm").score(HELD).tolist()
    assert "does not answer" in cli("generate", "models:/m@champion", status=2).err

    start_server()
    assert [run.info.status for run in runs()] == ["RUNNING"]
    assert "already trained" in cli(*command).err
    [run] = runs()
    assert (run.info.run_id, run.info.status) == (early[0], "FINISHED")
    with connect() as client:
        steps = [point.step for point in client.get_metric_history(early[0], "train_loss")]
        assert "samples.txt" in [file.path for file in client.list_artifacts(early[0])]
    logged = Path("lstm/log/metrics.jsonl").read_text().count('"train_loss"')
    assert (len(set(steps)), len(steps), max(steps)) == (logged, logged, 30)
    assert nextword.load("models:/m@champion").score(HELD).tolist() == expected

    cli("register", ngram_of(dataset, "bigram", order=2), "--name=m", "--promote")
    assert aliases("m") == {"champion": 2}
    cli("rollback", "m")
    assert aliases("m") == {"champion": 1}
    assert not Path("mlflow.db").exists()


@pytest.fixture
def python_without_nextword(tmp_path):
    """The same libraries. The checkout gets in by a .pth file, which is not read from here."""
    folder = tmp_path / "bare"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python, uvicorn = folder / "bin/python", folder / "bin/uvicorn"
    uvicorn.write_text(f'#!/bin/sh\nexec "{python}" -m uvicorn "$@"\n')
    uvicorn.chmod(0o755)
    assert subprocess.run([python, "-c", "import nextword"], capture_output=True).returncode == 1
    return python


def test_mlflow_serves_all_three_tasks_where_nextword_is_not_installed(
    cli, tmp_path_factory, stack, python_without_nextword
):
    copy_empty_store(tmp_path_factory)
    dataset = dataset_of("data", TRAIN, HELD, tokenizer="whitespace")
    cli("train", "data/dataset", "--out=lstm", *TINY_LSTM)
    members = [nextword.load(ngram_of(dataset, "ngram", order=2)), nextword.load("lstm")]
    model = mix(members, "mixture", weights=[0.5, 0.5])
    register("mixture", "m")
    [port] = STACK["free_ports"](1)
    stack.launch(
        "model",
        f"{python_without_nextword} -m mlflow models serve --env-manager=local "
        f"--model-uri=models:/m@champion --host=127.0.0.1 --port={port}",
        PATH=f"{python_without_nextword.parent}{os.pathsep}{os.environ['PATH']}",
        MLFLOW_TRACKING_URI=f"sqlite:///{Path.cwd()}/mlflow.db",
    )

    def ask(texts, **params):
        body = {"inputs": {"text": texts}, "params": params}
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)

    deadline = time.monotonic() + 120
    while "Uvicorn running" not in (log := (stack.folder / "model.log").read_text()):
        assert stack.processes() and time.monotonic() < deadline, log
        time.sleep(0.1)
    scores = ask(["w1 w2", "007"]).json()["predictions"]
    [suggested] = ask(["w1"], task="suggest", k=2, prefix="w").json()["predictions"]
    [generated] = ask(["w1"], task="generate", seed=3, top_p=0.9).json()["predictions"]
    mistake = ask(["w1"], task="sugest")

    assert [row["logprob"] for row in scores] == pytest.approx(model.score(["w1 w2", "007"]))
    assert [row["tokens"] for row in scores] == [3, 2]
    words, probabilities = zip(*model.suggest("w1", k=2, prefix="w"), strict=True)
    assert suggested["suggestions"] == list(words)
    assert suggested["probabilities"] == pytest.approx(probabilities)
    assert generated == {"generated": model.generate("w1", seed=3, top_p=0.9)}
    assert (mistake.status_code, "did you mean 'suggest'" in mistake.text) == (400, True)


@for_each_family
def test_loading_the_mlflow_model_runs_every_kernel_that_its_tasks_need(zoo, family, preloaded):
    script = f"""
import pandas as pd
from numba.core import event
from nextword_serving.mlflow_model.nextword_pyfunc import _load_pyfunc, signature
model = _load_pyfunc({str(zoo.path(family))!r})
texts = pd.DataFrame(dict(text={[*HELD, "the students opened their " * 9, "é", ""]}))
defaults = dict((param.name, param.default) for param in signature().params)
with event.install_recorder("numba:compiler_lock") as recorder:  # held to load from the cache too
    for params in (
        dict(), dict(context="the students", eos=False),
        dict(task="suggest"), dict(task="suggest", prefix="b"), dict(task="suggest", words=3),
        dict(task="generate"), dict(task="generate", top_p=0.5), dict(task="generate", greedy=True),
    ):
        model.predict(texts, defaults | params)
        assert not recorder.buffer, params
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_mlflow_model_has_a_signature_its_requirements_and_no_pickle(
    tmp_path_factory, monkeypatch
):
    copy_empty_store(tmp_path_factory)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading adds the bundled code to it
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///" + os.path.abspath("mlflow.db"))
    Path("uv.lock").touch()
    Path("pyproject.toml").write_text("[project]\nname = 'private'\n")
    dataset = dataset_of("data", TRAIN, HELD, tokenizer="bpe", subwords=40)
    model = nextword.load(ngram_of(dataset, "ngram", order=2))
    register("ngram", "m")
    import mlflow.pyfunc

    loaded = mlflow.pyfunc.load_model("models:/m/1")
    scores = loaded.predict(pd.DataFrame({"text": [*HELD, ""]}))["logprob"].tolist()

    assert scores == pytest.approx(model.score([*HELD, ""]))
    contexts, prefixes, boxes = ["w1", "w2 w3", ""], ["w1", "", "w"], ["w1 w", "w2 ", ""]
    asked = {"task": "suggest", "k": 2}
    offers = loaded.predict({"text": contexts, "prefix": prefixes}, asked)["suggestions"]
    assert offers.tolist() == [
        [word for word, _ in model.suggest(context, 2, prefix)]
        for context, prefix in zip(contexts, prefixes, strict=True)
    ]
    rows = loaded.predict([{"text": "w1", "prefix": "w1"}, *({"typed": t} for t in boxes)], asked)
    assert rows["suggestions"][0] == offers[0]
    for typed, row in zip(boxes, rows[1:].itertuples(), strict=True):
        replaced, completions = complete(model, typed, 2)
        assert (row.prefix, row.inserts) == (replaced, [each[2] for each in completions])
    for mistake, params, cause in [
        ({"typed": ["w1"]}, {}, "set `task` to suggest"),
        ({"text": contexts, "prefix": ["w"]}, asked, "differ in length"),
        ({"text": "w1", "typed": "w2"}, asked, "just one"),
        (["w1"], asked, "name its columns"),
    ]:
        with pytest.raises(mlflow.MlflowException, match=cause):
            loaded.predict(mistake, params)
    assert loaded.metadata.signature.inputs.input_names() == ["text", "prefix", "typed"]
    [package] = Path("mlruns").glob("*/artifacts/model")
    stored = {path.suffix for path in package.rglob("*") if "__pycache__" not in path.parts}
    assert stored <= {"", ".arrow", ".json", ".py", ".txt", ".typed", ".yaml"}
    listed = (package / "requirements.txt").read_text().split()
    assert set(listed) > set(requirements(model))
    names = {line.split("==")[0] for line in listed}
    assert {"mlflow", "numba", "sentencepiece"} <= names
    assert not names & {"nextword", "torch"}
