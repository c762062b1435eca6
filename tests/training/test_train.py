import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import nextword
from neural_support import (
    FAMILIES,
    MOGRIFIER,
    chain_dataset,
    chain_text,
    metrics_of,
    on_each_device,
    run_of,
    train_small,
    weights_of,
)
from nextword import UserError
from nextword.neural import model as neural_model
from nextword.neural.model import NeuralModel
from nextword_training.loop.validation import Validation
from nextword_training.step import Step

pytestmark = pytest.mark.usefixtures("without_charts")

LINES = chain_text(40, seed=9).splitlines()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chain_dataset(tmp_path_factory.mktemp("chain"))


@pytest.mark.parametrize(
    "values",
    [
        *({"family": family} for family in FAMILIES),
        {"batching": "sentence", "layers": 2, "optimizer": "adamw"},
        {"precision": "bf16", "weight_dropout": 0.2, "average_from": 0.8},
        MOGRIFIER | {"dropout": 0.1, "dropout_samples": 2},
        {"softmax": "adaptive", "cutoffs": "6,12"},
        {"sampled_words": 3, "tied": False},
    ],
    ids=str,
)
@on_each_device
def test_a_trained_model_has_learnt_and_scores_alike_in_any_batch_and_on_any_device(
    dataset, device, values, monkeypatch
):
    monkeypatch.setattr("nextword.neural.softmax.sampled._SIZE_STEP", 1)  # there are few words
    stored = train_small(dataset, "m", 120, hidden_dim=20, learning_rate=0.04, **values)
    model = nextword.load("m")
    scores = model.score(LINES)
    assert math.exp(-scores.sum() / sum(len(line.split()) + 1 for line in LINES)) < 6  # chance: 22
    assert model.distribution("w1 w2").sum() == pytest.approx(1, abs=1e-5)

    ids, state, stepwise = model.codec.encode(LINES[:2]).ids, model.start(), []
    for index in range(len(ids)):
        stepwise.append(model.next_logprobs([state])[0, ids[index]])
        _, state = model.advance([model.start(), state], ids[[0, index]])
    monkeypatch.setattr(neural_model, "_BATCH_TOKENS", 5)
    assert scores[0] == pytest.approx(sum(stepwise[: len(LINES[0].split()) + 1]), abs=1e-4)
    other = NeuralModel.open(stored, device)
    np.testing.assert_allclose([other.score([x])[0] for x in LINES[:9]], scores[:9], atol=1e-3)
    np.testing.assert_allclose(other.score_stream(ids, other.start())[0], stepwise, atol=1e-4)


def test_the_log_holds_the_metrics_and_a_rerun_trains_nothing(dataset, capfd, monkeypatch):
    first = train_small(dataset, "m", clip_norm=1e-3, calibrate=False)
    run, printed = run_of("m"), capfd.readouterr()
    assert (run["status"], run["settings"]["hidden_dim"]) == ("finished", 12)
    assert set(metrics_of("m", "clipped_share")) == {1}
    assert min(metrics_of("m", "gradient_norm")) > 0.01
    assert metrics_of("m", "valid_perplexity") == [first.manifest.info["valid_perplexity"]]
    assert not printed.out
    assert all(line.startswith("Train") or "to go" in line for line in printed.err.splitlines())
    monkeypatch.delattr(Step, "__call__")
    assert train_small(dataset, "m", clip_norm=1e-3, calibrate=False) == first
    assert run_of("m") == run


def test_a_sampled_run_watches_part_of_the_validation_text_and_reports_the_whole(
    dataset, monkeypatch
):
    monkeypatch.setattr("nextword_training.loop.validation._LEAST_TOKENS", 200)
    monkeypatch.setattr("nextword_training.loop.validation._MOST_LOGITS", 1)
    stored = train_small(dataset, "m", sampled_words=3, calibrate=False)
    total = nextword.load("m").score(dataset.held_out_lines("valid")).sum()
    expected = pytest.approx(math.exp(-total / dataset.tokens("valid")), rel=2e-3)
    assert stored.manifest.info["valid_perplexity"] == expected
    assert metrics_of("m", "valid_perplexity")[-1] != expected


def test_the_validation_loss_is_that_of_the_stored_model(tmp_path):
    dataset = chain_dataset(tmp_path)
    stored = train_small(dataset, "m", 60, learning_rate=0.03)
    total = nextword.load("m").score(dataset.held_out_lines("valid")).sum()
    expected = math.exp(-total / dataset.tokens("valid"))
    assert stored.manifest.info["valid_perplexity"] == pytest.approx(expected, rel=2e-3)
    assert expected < min(metrics_of("m", "valid_perplexity"))  # what calibration gained


def test_averaged_weights_are_the_mean_of_the_last_steps(dataset):
    fixed = {"schedule": "constant", "warmup_steps": 0, "calibrate": False, "optimizer": "sgd"}
    fixed |= {"learning_rate": 1, "weight_dropout": 0, "state_dropout": 0}
    last = [weights_of(train_small(dataset, "m", steps, **fixed)) for steps in (6, 7, 8)]
    averaged = weights_of(train_small(dataset, "m", 8, average_from=5 / 8, **fixed))
    assert_close(averaged, {name: sum(w[name] for w in last) / 3 for name in averaged})


def test_a_stalled_run_lowers_its_rate_stops_early_and_keeps_its_best_weights(tmp_path):
    watching = {"schedule": "plateau", "patience": 3, "validate_every": 10, "calibrate": False}
    dataset = chain_dataset(tmp_path, lines=8)
    stored = train_small(dataset, "m", 2000, learning_rate=0.05, warmup_steps=0, **watching)
    curve, rates = metrics_of("m", "valid_perplexity"), metrics_of("m", "learning_rate")
    assert stored.manifest.info["steps"] == 10 * len(curve) < 2000
    assert stored.manifest.info["valid_perplexity"] == min(curve) == curve[-4]
    assert rates[-1] <= rates[0] / 4


@pytest.mark.parametrize("step_seconds", [0.02, 0.05])
def test_a_time_budget_becomes_a_whole_schedule(dataset, monkeypatch, step_seconds):
    """Only steps and validations advance the clock, so the machine's own speed plays no part."""
    clock = SimpleNamespace(now=1.0)
    clock.time = clock.monotonic = lambda: clock.now

    def taking(seconds, function):
        def timed(*arguments):
            clock.now += seconds
            return function(*arguments)

        return timed

    monkeypatch.setattr(Step, "__call__", taking(step_seconds, Step.__call__))
    monkeypatch.setattr(Validation, "loss", taking(step_seconds, Validation.loss))
    for module in ("train", "loop.module"):
        monkeypatch.setattr(f"nextword_training.{module}.time", clock)
    options = {"max_minutes": 0.2, "max_steps": None}
    stored = train_small(
        dataset,
        "m",
        options=options,
        epochs=1e6,
        schedule="linear",
        validate_every=10,
        calibrate=False,
    )

    rates = metrics_of("m", "learning_rate")
    assert 7.5 < clock.now - 1 <= 8  # 4 of the 12 s are for saving
    assert stored.manifest.info["steps"] > 6.5 / step_seconds
    assert rates[-1] < max(rates) / 50


def test_a_sampled_run_sets_time_aside_for_validations_before_it_has_made_one(dataset, monkeypatch):
    monkeypatch.setattr(Validation, "likely_seconds", lambda _: 1000.0)
    options = {"max_minutes": 1, "max_steps": None}
    stored = train_small(dataset, "m", options=options, sampled_words=3)
    assert stored.manifest.info["steps"] < 20


@pytest.mark.parametrize(
    "values",
    [
        {"optimizer": "adamw", "learning_rate": 30, "weight_decay": 0},
        {"family": "elman", "nonlinearity": "relu", "optimizer": "sgd", "learning_rate": 1e9},
    ],
)
def test_a_diverging_run_stops_with_a_message_and_a_finite_checkpoint(dataset, values):
    from nextword.storage.folder import Folder
    from nextword_training.loop.checkpoint import Checkpoint

    with pytest.raises(UserError, match=r"diverged.*Lower learning_rate"):
        train_small(dataset, "m", 300, {"checkpoint_seconds": 0}, **values)
    saved = Checkpoint.read(Folder.at(next(Path("m").glob("work-*"))))
    assert all(weight.isfinite().all() for weight in saved.groups["weights"].values())
    assert run_of("m")["status"] == "failed"


def test_training_goes_on_from_a_model_with_its_shape_and_words(dataset, tmp_path):
    parent = train_small(dataset, "parent", 60, family="gru", learning_rate=0.04, calibrate=False)
    other = chain_dataset(tmp_path / "other", lines=30, seed=5)
    assert list(other.codec.vocabulary) != list(dataset.codec.vocabulary)
    child = train_small(other, "child", 3, {"init": "parent"}, learning_rate=1e-6, calibrate=False)
    assert_close(weights_of(child), weights_of(parent), atol=1e-4, rtol=0)
    assert child.manifest.info["valid_perplexity"] < 10
    with pytest.raises(UserError, match="keeps the model's hidden_dim=12"):
        train_small(other, "child", 3, {"init": "parent"}, hidden_dim=30)


def test_rare_words_become_unknown_unless_the_vocabulary_was_supplied(tmp_path):
    train_small(chain_dataset(tmp_path / "a"), "capped", 1, {"vocab_size": 10})
    assert len(nextword.load("capped").vocabulary) == 10
    few = chain_dataset(tmp_path / "b", lines=2)
    train_small(few, "few", 1)
    assert len(nextword.load("few").vocabulary) < len(few.codec.vocabulary)
    Path("words.txt").write_text("never\nw1\nw2\n")
    train_small(chain_dataset(tmp_path / "c", vocabulary="words.txt"), "supplied", 1)
    assert nextword.load("supplied").vocabulary[0] == "never"


def test_a_finished_model_and_its_log_outlast_a_refused_run_and_a_replacement_is_announced(
    dataset, capfd
):
    train_small(dataset, "m", 2)
    run = run_of("m")
    with pytest.raises(UserError, match="cutoffs"):
        train_small(dataset, "m", 2, softmax="adaptive")
    with pytest.raises(UserError, match="--devices 100000 is too many"):
        train_small(dataset, "m", 2, {"devices": 100_000})
    assert run_of("m") == run
    assert "replaced" not in capfd.readouterr().err
    train_small(dataset, "m", 3)
    assert "replaced when this run ends, as max_steps was 2 and is now 3." in capfd.readouterr().err


def test_running_out_of_memory_names_what_to_lower(dataset):
    if torch.cuda.is_available():
        values = {"embed_dim": 2**18, "batch_size": 1024, "bptt_steps": 1024}
    else:
        values = {"hidden_dim": 2**24, "embed_dim": 1, "tied": False}
    with pytest.raises(UserError, match=r"out of memory.*batch_size"):
        train_small(dataset, "m", 2, **values)


def test_weights_that_do_not_fit_the_manifest_are_refused(dataset):
    train_small(dataset, "m", 1)
    manifest = Path("m/manifest.json")
    altered = manifest.read_text().replace('"hidden_dim": 12', '"hidden_dim": 1000000')
    manifest.write_text(json.dumps(json.loads(altered) | {"checksum": None}))
    with pytest.raises(UserError, match="damaged"):
        nextword.load("m")


@pytest.mark.parametrize(("values", "version"), [({}, 1), (MOGRIFIER, 2)])
def test_a_model_keeps_its_cell_and_its_format_version_in_all_that_is_made_from_it(
    dataset, values, version
):
    parent = train_small(dataset, "parent", 2, {"recipe": "zaremba-small"}, **values)
    child = train_small(dataset, "child", 2, {"init": "parent", "recipe": "mogrifier"})
    small = nextword.convert("child", "small", quantize=True).stored
    copies = nextword.convert("child", "copy").stored, nextword.block("small", "b", ["x"]).stored
    for stored in (parent, child, small, *copies):
        assert stored.manifest.format_version == version
        assert stored.manifest.settings["mogrifier_rounds"] == values.get("mogrifier_rounds", 0)
