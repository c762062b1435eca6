import math
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from neural_support import chain_dataset, random_network
from nextword import UserError
from nextword.neural.network import Network
from nextword.storage.manifest import open_stored
from nextword_training.loop import schedule
from nextword_training.loop.pace import Pace
from nextword_training.loop.schedule import Position
from nextword_training.recipes.defaults import Workload, choose
from nextword_training.recipes.named import RECIPES, requested_values
from nextword_training.recipes.settings import DEFAULT_RATES, Recipe

pytestmark = pytest.mark.usefixtures("without_charts")


def resolved(name="default", *changes, **work):
    usual = {"tokens": 930_000, "vocab_size": 10_001, "on_gpu": False, "flops": 5e11}
    workload = Workload(**usual | {"seconds": None, "max_steps": None} | work)
    return choose(requested_values(name, changes), workload)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("zaremba-small", 4.7),
        ("zaremba-medium", 19.8),
        ("zaremba-large", 66),
        ("awd-lstm", 24.2),
        ("mogrifier", 23.6),
        ("mogrifier-wikitext", 34.9),
    ],
)
def test_published_recipes_have_the_published_sizes(name, millions):
    with torch.device("meta"):
        network = Network(resolved(name), 33_279 if "wikitext" in name else 10_001, 1, 2)
    assert sum(w.numel() for w in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.1)


def test_a_file_builds_on_a_recipe_and_set_overrides_it():
    Path("r.toml").write_bytes(b'\xef\xbb\xbfbase = "zaremba-small"\r\nlayers = 3\r\nepochs = 2')
    recipe = resolved("r.toml", "epochs=5", "clip-norm = none", "cutoffs=5,9")
    assert (recipe.hidden_dim, recipe.layers, recipe.epochs) == (200, 3, 5)
    assert (recipe.clip_norm, recipe.cutoffs) == (None, (5, 9))


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop", "adam", "adamw", "muon"])
def test_another_optimizer_brings_its_own_rate(optimizer):
    assert resolved("awd-lstm", f"optimizer={optimizer}").peak_rate == DEFAULT_RATES[optimizer]
    assert resolved("awd-lstm", f"optimizer={optimizer}", "learning_rate=1").peak_rate == 1


def test_a_decoupled_weight_decay_never_becomes_an_l2_penalty():
    assert resolved("elman", "optimizer=sgd").weight_decay == 0
    assert resolved("elman", "optimizer=muon").weight_decay == 0.1
    assert resolved("elman", "optimizer=sgd", "weight_decay=1e-5").weight_decay == 1e-5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["default", "drpout=0.1"], "did you mean 'dropout'"),
        (["zaremba-smal"], "did you mean 'zaremba-small'"),
        (["default", "optimizer=adamv"], "did you mean 'adam"),
        (["default", "max_steps=3"], "give --max-steps"),
        (["default", "layers"], "KEY=VALUE"),
        (["default", "layers=1.5"], "whole number"),
        (["default", "dropout=1"], "0 or more and less than 1"),
        (["default", "hidden_dim=0"], "1 or more"),
        (["default", "epochs=-1"], "more than 0"),
        (["default", "bptt_steps=0"], "1 or more"),
        (["default", "learning_rate=nan"], "finite"),
        (["mogrifier", "family=gru"], "set family=lstm"),
        (["default", "nonlinearity=relu"], "no choice"),
        (["default", "softmax=adaptive", "tied=true"], "tied=false"),
        (["default", "softmax=adaptive", "sampled_words=9"], "sampled_words=none"),
        (["default", "batch_size=100000000"], "limit"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(words, message):
    with pytest.raises(UserError, match=message):
        resolved(*words)


def test_the_default_grows_with_the_budget_and_shrinks_with_the_text():
    short, long = (resolved(seconds=seconds) for seconds in (120, 1800))
    assert short.hidden_dim < long.hidden_dim
    assert short.dropout < long.dropout
    assert resolved(tokens=500, vocab_size=90).hidden_dim < short.hidden_dim
    large = resolved(tokens=40_000_000, vocab_size=590_000)
    assert (large.softmax, large.tied, large.dropout, large.epochs) == ("adaptive", False, 0, 1)


@pytest.mark.parametrize(
    ("values", "rates"),
    [
        ({"schedule": "constant", "warmup_steps": 3}, {0: 0.25, 2: 0.75, 3: 1, 99: 1}),
        ({"schedule": "linear"}, {0: 1, 25: 0.75, 99: 0.01}),
        ({"schedule": "linear", "decay_after": 5}, {49: 1, 75: 0.5}),
        ({"schedule": "cosine"}, {0: 1, 25: (2 + math.sqrt(2)) / 4, 50: 0.5}),
        ({"schedule": "step", "decay_after": 4}, {39: 1, 40: 0.5, 49: 0.5, 50: 0.25}),
    ],
)
def test_schedules(values, rates):
    recipe = Recipe(learning_rate=1, epochs=10, **values)
    for step, rate in rates.items():
        at = Position(step=step, last_step=100, is_planned=True)
        assert schedule.learning_rate(recipe, at, 10) == pytest.approx(rate)


def test_scheduled_sampling_moves_from_the_first_share_to_the_last():
    recipe = Recipe(teacher_forcing_end=0.2)
    places = [Position(step=step, last_step=11, is_planned=True) for step in (0, 5, 10)]
    assert [schedule.teacher_forcing(recipe, at) for at in places] == pytest.approx([1, 0.6, 0.2])


@pytest.mark.parametrize(("losses", "begins"), [([5, 4, 4.5, 4.4], False), ([4, 5, 5, 4.1], True)])
def test_averaging_begins_when_validation_stalls(losses, begins):
    at = Position(last_step=9, is_planned=True, valid_losses=losses)
    assert schedule.is_averaging(Recipe(average_patience=2), at) == begins


@pytest.mark.parametrize(("early", "late"), [(10, 10), (4, 10), (10, 4)])
@pytest.mark.parametrize("most_steps", [200, 10**9])
def test_a_run_fills_its_budget_as_the_speed_changes_and_keeps_to_its_steps(
    early, late, most_steps
):
    pace = Pace(
        budget_seconds=100,
        validate_every=10**9,
        validation_steps=0,
        closing_validations=0,
        most_steps=most_steps,
    )
    at = Position(last_step=most_steps, is_planned=False, seconds=5)
    while at.step < at.last_step:
        speed = early if at.seconds < 30 else late
        steps = min(speed, at.last_step - at.step)
        at.step, at.seconds = at.step + steps, at.seconds + steps / speed
        pace.add(steps, steps / speed)
        pace.fit(at)
    assert at.step == 200 if most_steps == 200 else 94 < at.seconds <= 96  # 4 s are for saving


@pytest.mark.parametrize(("budget", "closing"), [(None, 11), (1000, 11), (100, 1)])
def test_extra_closing_work_is_taken_on_only_where_the_budget_hardly_feels_it(budget, closing):
    fixed = {"validate_every": 1, "validation_steps": 0, "most_steps": 1, "closing_validations": 1}
    pace = Pace(budget_seconds=budget, likely_validation_seconds=1.0, **fixed)
    assert pace.reserve(10) == (closing > 1)
    assert pace.closing_validations == closing


def test_only_the_default_samples_the_softmax_and_only_of_many_words_on_a_cpu():
    assert resolved().sampled_words
    assert resolved("default", "sampled_words=7", on_gpu=True).sampled_words == 7
    assert resolved("default", "sampled_words=7", vocab_size=200_000).softmax == "full"
    exact = [
        resolved("default", "softmax=full"),
        resolved("default", "sampled_words=none"),
        resolved("elman"),
        resolved(on_gpu=True),
        resolved(vocab_size=2_000),
        resolved(vocab_size=200_000),
    ]
    assert [recipe.sampled_words for recipe in exact] == [None] * 6


def test_the_default_is_a_mogrifier_only_in_a_long_cpu_run_whose_shape_is_left_open():
    long = resolved(seconds=1800)
    assert (long.mogrifier_rounds, long.capped_input_gate) == (4, True)
    assert resolved("default", "dropout=0.3", seconds=1800).mogrifier_rounds == 4
    one_minute, two_minutes = resolved(seconds=55), resolved(seconds=115)
    assert (one_minute.hidden_dim, two_minutes.hidden_dim) == (320, 384)
    assert two_minutes.mogrifier_rounds == 4
    plain = [
        resolved(seconds=20),
        one_minute,
        resolved(seconds=1800, on_gpu=True),
        *(
            resolved("default", change, seconds=1800)
            for change in ("family=lstm", "family=gru", "hidden_dim=650", "mogrifier_rounds=0")
        ),
    ]
    assert {(each.mogrifier_rounds, each.capped_input_gate) for each in plain} == {(0, False)}


def test_the_default_averages_a_long_run_unless_a_setting_stands_in_the_way():
    long = resolved(seconds=1800)
    assert (long.schedule, long.average_from) == ("constant", 0.6)
    assert resolved("default", "average_from=0.8", seconds=1800).schedule == "constant"
    decaying = [
        resolved(seconds=20),
        *(
            resolved("default", change, seconds=1800)
            for change in ("schedule=linear", "average_from=none", "patience=2", "decay_after=3")
        ),
    ]
    assert {(each.schedule, each.average_from) for each in decaying} == {("linear", None)}


def test_the_default_halves_the_embeddings_of_many_words_unless_a_shape_is_given():
    chosen = resolved(seconds=600)
    assert (chosen.embed_dim, chosen.tied) == (chosen.hidden_dim // 2, True)
    assert resolved(seconds=600, vocab_size=200).embed_dim is None
    assert resolved("default", "hidden_dim=512", seconds=600).embed_dim is None


def test_the_default_batch_and_rate_grow_with_the_gpus_while_enough_steps_remain():
    def chosen(gpus, tokens=10**10, **fixed):
        shared = {"vocab_size": 50_000, "on_gpu": True, "seconds": None, "max_steps": None}
        work = Workload(tokens=tokens, devices=gpus, flops=1e14 * gpus, **shared)
        return choose({"hidden_dim": 1024, "epochs": 1} | fixed, work)

    one, four, many = chosen(1), chosen(4), chosen(64)
    assert [each.batch_size for each in (one, four, many)] == [512, 4 * 512, 64 * 512]
    assert four.learning_rate == pytest.approx(2 * one.learning_rate)
    assert many.learning_rate == pytest.approx(3 * one.learning_rate, rel=0.05)
    assert chosen(64, batch_size=512).learning_rate == one.learning_rate
    assert 4000 <= 10**9 / (chosen(64, 10**9).batch_size * many.bptt_steps) < 5000


def test_initialisations():
    def gate(**values):
        return random_network(hidden_dim=60, **values).layers[0].hidden_weight[1].detach()

    assert gate(init_range=0.05).abs().max() == pytest.approx(0.05, rel=0.01)
    assert gate(init_range=None).abs().max() == pytest.approx(60**-0.5, rel=0.01)
    assert gate(initialisation="xavier").var() == pytest.approx(1 / 60, rel=0.1)
    square = gate(initialisation="orthogonal")
    torch.testing.assert_close(square @ square.T, torch.eye(60))
    assert random_network(unigram_bias=True).output.bias[3:].diff().max() < 0
    assert not random_network().output.bias[3:].any()


@pytest.mark.parametrize("name", RECIPES)
def test_the_command_trains_each_recipe(name, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nextword_training.logs.tracking.is_installed", lambda: False)
    dataset = chain_dataset(tmp_path / "data").stored.root
    small = ["--set", "hidden_dim=8", "--set", "embed_dim=8", "--set", "batch_size=2"]
    cli("train", dataset, "--out", "m", "--recipe", name, *small, "--max-steps", 2, "--seed", 3)
    manifest = open_stored("m").manifest
    assert (manifest.info["steps"], manifest.settings["seed"]) == (2, 3)
    assert (
        manifest.settings["optimizer"] == RECIPES[name].get("optimizer", "sgd") or name == "default"
    )


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/reference/recipes.md").read_text()
    assert [field.name for field in fields(Recipe) if f"`{field.name}`" not in manual] == []
