"""Every setting reaches the training. What each one does is tested where it is implemented."""

from dataclasses import fields
from functools import cache

import pytest
import torch

from neural_support import chain_dataset, metrics_of, train_small, weights_of
from nextword_training.recipes.settings import Recipe

pytestmark = pytest.mark.usefixtures("without_charts")

DEEP, LSTM = {"layers": 2}, {"family": "lstm"}
# So high a rate makes the validations go up and down.
ERRATIC = {"validate_every": 1, "learning_rate": 0.5, "schedule": "constant"}
ADAPTIVE = {"softmax": "adaptive", "cutoffs": "5"}
# For each setting: another value than the recipe's, and the settings under which it matters.
CHANGES = {
    "family": ("gru", {}),
    "layers": (2, {}),
    "hidden_dim": (8, {}),
    "embed_dim": (8, {}),
    "tied": (False, {}),
    "projection": (12, {}),
    "narrow_last": (True, {"embed_dim": 8}),
    "skip": (True, DEEP),
    "capped_input_gate": (True, LSTM),
    "mogrifier_rounds": (2, LSTM),
    "mogrifier_rank": (3, LSTM | {"mogrifier_rounds": 2}),
    "forget_bias": (1, LSTM),
    "dropout_samples": (2, {"dropout": 0.3}),
    "window": (1, {"family": "window"}),
    "nonlinearity": ("sigmoid", {}),
    "softmax": ("full", ADAPTIVE),
    "cutoffs": ("5,9", ADAPTIVE),
    "dropout": (0.3, {}),
    "input_dropout": (0.3, {}),
    "layer_dropout": (0.3, DEEP),
    "locked_dropout": (True, {"dropout": 0.3}),
    "embedding_dropout": (0.3, {}),
    "weight_dropout": (0.3, {}),
    "state_dropout": (0.3, {}),
    "initialisation": ("orthogonal", {}),
    "init_range": (0.5, {}),
    "unigram_bias": (False, {}),
    "batching": ("sentence", {}),
    "batch_size": (3, {}),
    "bptt_steps": (3, {}),
    "accumulate": (2, {}),
    "shift_windows": (False, {}),
    "reset_share": (1, {}),
    "teacher_forcing": (0, {}),
    "teacher_forcing_end": (0, {}),
    "sampled_words": (2, {}),
    "optimizer": ("muon", {}),
    "learning_rate": (0.01, {}),
    "weight_decay": (1, {}),
    "clip_norm": ("none", {}),
    "activation_penalty": (2, {}),
    "temporal_penalty": (2, {}),
    "precision": ("bf16", {}),
    "epochs": (0.01, {}),
    "schedule": ("cosine", {}),
    "warmup_steps": (0, {}),
    "decay_after": (4, {}),
    "decay_factor": (0.9, {"schedule": "step"}),
    "validate_every": (10, ERRATIC | {"schedule": "plateau"}),
    "patience": (1, ERRATIC),
    "average_from": (0.5, {}),
    "average_patience": (1, ERRATIC),
    "calibrate": (True, {}),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    dataset = chain_dataset(tmp_path_factory.mktemp("chain"))

    @cache
    def outcome(seed=0, **values):
        out, options = tmp_path_factory.mktemp("model"), {"recipe": "elman", "seed": seed}
        stored = train_small(dataset, out, 10, options, **values)
        weights = [weight.flatten() for weight in weights_of(stored).values()]
        return torch.cat([*weights, torch.tensor(metrics_of(out, "valid_loss"))])

    return outcome


def differ(ours, theirs):
    """By more than a GPU's rounding."""
    return ours.shape != theirs.shape or (ours - theirs).abs().max() > 1e-5


@pytest.mark.parametrize("key", [field.name for field in fields(Recipe)])
def test_each_setting_changes_the_weights_or_the_validation_curve(trained, key, monkeypatch):
    monkeypatch.setattr("nextword.neural.softmax.sampled._SIZE_STEP", 1)  # there are few words
    value, around = CHANGES[key]
    assert differ(trained(**around | {key: value}), trained(**around))


def test_the_seed_changes_the_weights_and_a_setting_that_does_not_apply_does_not(trained):
    assert differ(trained(seed=1), trained())
    assert not differ(trained(window=1), trained())
