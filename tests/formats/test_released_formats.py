"""Folders as each released format version wrote them, from made-up text. Never write them again."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nextword
from nextword.kinds import KINDS
from nextword.personal import history_file
from nextword.storage.dataset import Dataset
from nextword.storage.lineage import read_lineage, source_files
from nextword.storage.manifest import _NEWEST_VERSIONS, FORMAT_VERSION, open_stored
from nextword.storage.weight_blocks import BLOCKS_FILE, Blocks
from nextword.text.reading import all_lines
from nextword_training.settings import TrainSettings
from nextword_training.train import train

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text(encoding="utf-8"))
FOLDERS = sorted(path.parent for path in V1.parent.glob("v*/**/manifest.json"))


def assert_scores(model, name):
    scores = nextword.load(model).score(EXPECTED["lines"])
    np.testing.assert_allclose(scores, EXPECTED["scores"][name], atol=1e-3)


def test_every_kind_has_a_fixture_of_each_of_its_versions():
    manifests = [open_stored(folder).manifest for folder in FOLDERS]
    histories = [json.loads(path.read_bytes()) for path in V1.parent.glob("v*/history")]

    assert {(manifest.kind, manifest.format_version) for manifest in manifests} == {
        (kind, 1 + earlier)
        for kind in KINDS
        for earlier in range(_NEWEST_VERSIONS.get(kind, FORMAT_VERSION))
    }
    assert {history["version"] for history in histories} == {*range(1, history_file._VERSION + 1)}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(V1.parent)))
def test_a_fixture_opens_whole(folder):
    stored = open_stored(folder)
    stored.check(checksums=True)

    assert nextword.describe(folder, verify=True)[0].facts["kind"] == stored.manifest.kind
    if KINDS[stored.manifest.kind].opener:
        assert nextword.load(folder).distribution("w1").sum() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "name", ["ngram", "quantized", "lstm", "gru", "elman", "window", "mixture"]
)
def test_a_model_gives_the_scores_that_it_gave_when_written(name):
    assert_scores(V1 / name, name)


@pytest.mark.parametrize("name", ["lstm", "mixture"])
def test_a_quantised_neural_model_scores_nearly_as_the_model_that_it_was_made_from(name):
    scores = nextword.load(V1 / f"{name}-quantized").score(EXPECTED["lines"])
    np.testing.assert_allclose(scores, EXPECTED["scores"][name], rtol=0.005)


@pytest.mark.parametrize("name", ["mogrifier", "mogrifier-quantized"])
def test_a_mogrifier_gives_the_scores_that_it_gave_when_written(name):
    stored = open_stored(V1.with_name("v2") / name)
    stored.check(checksums=True)
    scores = nextword.load(stored).score(EXPECTED["lines"])
    expected = [-9.25479, -26.93667, -2.11892]
    np.testing.assert_allclose(scores, expected, rtol=0.005 if "quantized" in name else 1e-4)


def test_a_folder_with_a_probing_file_scores_as_the_model_that_it_was_made_from():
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


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_the_loader_inside_a_registered_model_runs_on_todays_library(release):
    """MLflow runs it against this library, and not the bundled one, once a program imported it."""
    loader = runpy.run_path(str(V1.with_name(release) / "nextword_pyfunc.py.txt"))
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


def test_the_index_of_a_weighted_dataset_agrees_with_its_runs():
    dataset = Dataset.open(V1.with_name("v2") / "indexed-dataset")

    assert BLOCKS_FILE in dataset.stored.manifest.files
    assert [column[-1] for column in Blocks.of(dataset, 1024)] == [6, 2, 30]


@pytest.mark.parametrize("name", ["ngram", "quantized", "lstm", "model.arpa"])
def test_support_and_blocked_words_still_withhold(name):
    model = nextword.load(V1 / "support" / name)
    raw, safe = (dict(model.suggest("john has", 20, raw=raw)) for raw in (True, False))

    assert safe["cancer"] < raw["cancer"] / 3
    assert {"zq", "darn"} <= raw.keys() - safe.keys()
    assert dict(model.suggest("mary has"))["keys"] == pytest.approx(
        model.suggest("mary has", raw=True)[0][1]
    )


def test_count_tables_still_tell_what_one_sentence_repeats():
    """`my pin zq` occurs three times in one sentence, and `my pin changed` in two sentences."""
    model = nextword.build_ngram(V1 / "repeats", "model")
    raw, safe = (dict(model.suggest("my pin", 20, raw=raw)) for raw in (True, False))

    assert "zq" in raw.keys() - safe.keys()
    assert safe["changed"] == pytest.approx(raw["changed"])


def test_a_tokenizer_keeps_its_case_alphabet_replacements_and_sentences():
    model = nextword.load(V1 / "rewritten")
    tokens = model.codec.tokenizer.tokenize("Tom & Ann, they’re 4")

    assert tokens == ["TOM", "AND", "ANN", "THEY'RE", "<unk>"]
    assert model.distribution("Tom left. Ann") == pytest.approx(model.distribution("Ann"))
    assert model.score("Tom left. Ann sat.") == pytest.approx(
        model.score(["Tom left.", "Ann sat."]).sum()
    )


def test_a_folders_lineage_leads_to_its_source_files():
    files = source_files(read_lineage(open_stored(V1 / "selected")))
    assert {Path(file["uri"]).name for file in files} >= {"domain.txt", "pool.txt"}


def test_a_selection_is_a_corpus_and_its_cutoffs_apply_to_other_text():
    selected = V1 / "selected"
    Path("more.txt").write_text("prices fell today\nthe cat ran\n")
    chosen = {"against": selected / "general", "cutoffs": selected, "lines": True}
    kept = nextword.filter_corpus(selected / "in-domain", "more.txt", "kept", **chosen)

    assert all_lines(selected) == ["the cat sat", "a cat ran", "stocks rose", "prices fell"]
    assert all_lines(kept) == ["the cat ran"]


def test_a_history_opens():
    assert nextword.personalize(V1 / "ngram", V1 / "history").history == ["Dinner with Siobhan."]
