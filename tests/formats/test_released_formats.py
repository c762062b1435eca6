"""Folders as each released format version wrote them, from made-up text. Never write them again."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nextword
from nextword.storage.dataset import Dataset
from nextword.storage.manifest import open_stored
from nextword_training.settings import TrainSettings
from nextword_training.train import train

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text(encoding="utf-8"))


def assert_scores(model, name):
    scores = nextword.load(model).score(EXPECTED["lines"])
    np.testing.assert_allclose(scores, EXPECTED["scores"][name], atol=1e-3)


@pytest.mark.parametrize(
    "name", ["ngram", "quantized", "lstm", "gru", "elman", "window", "mixture"]
)
def test_a_model_gives_the_scores_that_it_gave_when_written(name):
    open_stored(V1 / name).check(checksums=True)
    assert_scores(V1 / name, name)


def test_a_quantised_neural_model_scores_nearly_as_the_model_that_it_was_made_from():
    open_stored(V1 / "lstm-quantized").check(checksums=True)
    scores = nextword.load(V1 / "lstm-quantized").score(EXPECTED["lines"])
    np.testing.assert_allclose(scores, EXPECTED["scores"]["lstm"], rtol=0.005)


def test_a_folder_with_a_probing_file_scores_as_the_model_that_it_was_made_from():
    open_stored(V1 / "probing").check(checksums=True)
    assert_scores(V1 / "probing", "ngram")


@pytest.mark.parametrize("source", ["dataset", "counts"])
def test_a_dataset_and_its_counts_give_the_same_model_again(source, cli):
    cli("ngram", V1 / source, "--order", 3, "--out", "model")
    assert_scores("model", "ngram")


def test_a_checkpoint_resumes_to_the_model_of_an_unbroken_run(capfd):
    shutil.copytree(V1 / "unfinished", "model")
    changes = "hidden_dim=4 batch_size=4 bptt_steps=6 precision=fp32 learning_rate=0.05"
    changes += " dropout=0 epochs=1"
    train(V1 / "dataset", "model", TrainSettings(recipe="elman", set=tuple(changes.split())))
    assert "Resuming from step 5" in capfd.readouterr().err
    assert_scores("model", "unfinished")


def test_the_loader_inside_a_registered_model_runs_on_todays_library():
    """MLflow runs it against this library, and not the bundled one, once a program imported it."""
    loader = runpy.run_path(str(V1 / "nextword_pyfunc.py.txt"))
    params = {param.name: param.default for param in loader["signature"]().params}
    model, texts = (
        loader["_load_pyfunc"](str(V1 / "ngram")),
        pd.DataFrame({"text": EXPECTED["lines"]}),
    )

    scores = model.predict(texts, params)["logprob"]

    np.testing.assert_allclose(scores, EXPECTED["scores"]["ngram"], atol=1e-3)
    for task in ("suggest", "generate"):
        assert len(model.predict(texts, params | {"task": task})) == len(texts)


def test_a_dataset_with_weights_opens_with_them():
    dataset = Dataset.open(V1.with_name("v2") / "dataset")
    words = dataset.codec.vocabulary

    assert [(runs.lengths.tolist(), runs.weights.tolist()) for runs in dataset.runs()] == [
        ([3, 3], [9, 1])
    ]
    assert nextword.build_ngram(dataset, "model", order=2, smoothing="mle").suggest("a", 1) == [
        ("b", pytest.approx(0.9))
    ]
    assert dataset.word_counts[list(words).index("a")] == 10


@pytest.mark.parametrize("name", ["ngram", "quantized", "lstm", "model.arpa"])
def test_support_and_blocked_words_still_withhold(name):
    model = nextword.load(V1 / "support" / name)
    raw, safe = (dict(model.suggest("john has", 20, raw=raw)) for raw in (True, False))

    assert safe["cancer"] < raw["cancer"] / 3
    assert {"zq", "darn"} <= raw.keys() - safe.keys()
    assert dict(model.suggest("mary has"))["keys"] == pytest.approx(
        model.suggest("mary has", raw=True)[0][1]
    )


def test_a_history_opens():
    assert nextword.personalize(V1 / "ngram", V1 / "history").history == ["Dinner with Siobhan."]
