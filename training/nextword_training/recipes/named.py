"""The built-in recipes, and how a name or a file and `--set` become a recipe's settings."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nextword.errors import UserError, unknown_name
from nextword.neural.config import SHAPE_KEYS
from nextword.settings import PathLike, convert_values, to_dict
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings

Values = dict[str, Any]

_DECOUPLED = ("adamw", "muon")  # their weight decay, taken as an L2 penalty, would ruin a model
# Settings that are newer than some stored runs, whose fingerprints lack them.
_LATER = (
    "capped_input_gate",
    "mogrifier_rounds",
    "mogrifier_rank",
    "dropout_samples",
    "forget_bias",
)


def _zaremba(
    width: int, span: float, bptt: int, clip: float, divisor: float, **more: Any
) -> Values:
    """Convert the paper's rate and clip, which sum the loss over time, to a mean over tokens."""
    shape = {"layers": 2, "hidden_dim": width, "tied": False, "init_range": span}
    steps = {
        "bptt_steps": bptt,
        "learning_rate": bptt,
        "clip_norm": clip / bptt,
        "shift_windows": False,
    }
    return shape | steps | {"schedule": "step", "decay_factor": 1 / divisor} | more


_SHALLOW: Values = {
    "optimizer": "adamw",
    "batch_size": 64,
    "unigram_bias": True,
    "schedule": "linear",
    "warmup_steps": 100,
    "weight_decay": 0.1,
}

# Melis et al.'s (2020) two layers under heavy dropout, in batches that keep a GPU busy.
_AVERAGED: Values = {
    "layers": 2,
    "skip": True,
    "unigram_bias": True,
    "batch_size": 128,
    "bptt_steps": 64,
    "optimizer": "adam",
    "warmup_steps": 50,
    "calibrate": True,
}
_MOGRIFIER = _AVERAGED | {
    "capped_input_gate": True,
    "forget_bias": 1,
    "average_from": 0.65,
    "validate_every": 500,
}

# Settings that a recipe leaves out are `Recipe`'s own; `default` leaves them to `defaults.choose`.
RECIPES: dict[str, Values] = {
    "default": {},
    "window": _SHALLOW | {"family": "window", "hidden_dim": 256, "dropout": 0.2, "epochs": 8},
    "elman": _SHALLOW | {"family": "elman", "hidden_dim": 256, "dropout": 0.2, "epochs": 8},
    "zaremba-small": _zaremba(200, 0.1, 20, 5, 2, decay_after=4, epochs=13),
    "zaremba-medium": _zaremba(650, 0.05, 35, 5, 1.2, decay_after=6, epochs=39, dropout=0.5),
    "zaremba-large": _zaremba(1500, 0.04, 35, 10, 1.15, decay_after=14, epochs=55, dropout=0.65),
    "awd-lstm": {
        "layers": 3,
        "hidden_dim": 1150,
        "embed_dim": 400,
        "narrow_last": True,
        "bptt_steps": 70,
        "learning_rate": 30,
        "weight_decay": 1.2e-6,
        "dropout": 0.4,
        "layer_dropout": 0.25,
        "locked_dropout": True,
        "embedding_dropout": 0.1,
        "weight_dropout": 0.5,
        "activation_penalty": 2,
        "temporal_penalty": 1,
        "average_patience": 5,
        "epochs": 500,
    },
    "averaged-lstm": {
        **_AVERAGED,
        "hidden_dim": 944,
        "learning_rate": 0.004,
        "weight_decay": 8e-6,
        "dropout": 0.68,
        "input_dropout": 0.62,
        "layer_dropout": 0.3,
        "state_dropout": 0.37,
        "average_from": 0.7,
        "validate_every": 1000,
        "epochs": 800,
    },
    "mogrifier": {  # for Penn Treebank
        **_MOGRIFIER,
        "hidden_dim": 896,
        "mogrifier_rounds": 5,
        "mogrifier_rank": 96,
        "learning_rate": 0.003,
        "weight_decay": 6e-6,
        "dropout": 0.7,
        "layer_dropout": 0.29,
        "state_dropout": 0.38,
        "epochs": 500,
    },
    "mogrifier-wikitext": {
        **_MOGRIFIER,
        "hidden_dim": 1376,
        "embed_dim": 272,
        "mogrifier_rounds": 6,
        "mogrifier_rank": 48,
        "learning_rate": 0.0033,
        "weight_decay": 3e-6,
        "dropout": 0.35,
        "input_dropout": 0.55,
        "layer_dropout": 0.2,
        "state_dropout": 0.22,
        "epochs": 200,
    },
}


def requested_values(recipe: PathLike, changes: tuple[str, ...]) -> Values:
    """Return the settings that a recipe's name or file and `KEY=VALUE` changes fix, typed."""
    recipe = os.fspath(recipe)
    values = _file_values(recipe) if recipe.lower().endswith(".toml") else _built_in(recipe)
    pairs = [change.partition("=") for change in changes]
    for key, equals, _ in pairs:
        if not equals:
            raise UserError(f"--set {key} has no value; write KEY=VALUE.")
    return _changed(values, {key.strip().replace("-", "_"): text.strip() for key, _, text in pairs})


def as_request(fixed: Values) -> Values:
    """Return `fixed` as a run's fingerprint has it, so that runs of earlier releases resume.

    A named recipe or an initial model fixes every setting of the architecture. Then the later
    settings count only where they differ from their defaults.
    """
    if not fixed.keys() >= set(SHAPE_KEYS):
        return fixed
    return {k: v for k, v in fixed.items() if k not in _LATER or v != getattr(Recipe, k)}


def with_recipe_keywords(settings: TrainSettings, keywords: Mapping[str, Any]) -> TrainSettings:
    """Add those of `keywords` that are a recipe's settings to `settings.set`."""
    names = [field.name for field in fields(Recipe) if field.name in keywords]
    values = convert_values(Recipe, {name: keywords[name] for name in names})
    shown = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in values.items()}
    return replace(settings, set=(*settings.set, *(f"{key}={v}" for key, v in shown.items())))


def _built_in(name: str) -> Values:
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    if name == "default":
        return {}
    # Listing `sampled_words` would change stored runs' fingerprints. It stays off without that,
    # because `softmax` is fixed.
    usual = {key: value for key, value in to_dict(Recipe()).items() if key != "sampled_words"}
    return convert_values(Recipe, usual | RECIPES[name])


def _file_values(path: str) -> Values:
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from None
    return _changed(_built_in(str(values.pop("base", "default"))), values)


def _changed(values: Values, changes: Values) -> Values:
    """Apply `changes`, and reset the values that only suited the old optimizer or softmax."""
    for key in changes.keys() & {field.name for field in fields(TrainSettings)}:
        raise UserError(f"{key} is not a recipe's setting; give --{key.replace('_', '-')}.")
    changes = convert_values(Recipe, changes)
    old = values.get("optimizer")
    new = changes.get("optimizer", old)
    if old and new != old:
        values = values | {"learning_rate": None}
        if (old in _DECOUPLED) != (new in _DECOUPLED):
            values["weight_decay"] = 0.0
    if changes.get("softmax") == "adaptive":
        values = values | {"tied": False}
    return values | changes
