"""How a recipe and a stock trainer divide the settings between them."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import pytorch_lightning as pl
import torch

from nextword.errors import UserError, unknown_name
from nextword.keywords import UnknownKeywordError
from nextword.registry.names import find_version
from nextword.storage.folder import Folder, PathLike
from nextword_training import hardware
from nextword_training.corpus import Corpus
from nextword_training.distributed.group import Ranks
from nextword_training.job import Job
from nextword_training.recipes.settings import Recipe

# A recipe's settings that the trainer decides, and its own names for them.
TRAINERS_OWN = {
    "epochs": "max_epochs",
    "accumulate": "accumulate_grad_batches",
    "precision": "precision",
    "validate_every": "val_check_interval",
}


def check_keywords(keywords: Mapping[str, Any]) -> None:
    names = [field.name for field in fields(Recipe)]
    for key in keywords:
        if key in TRAINERS_OWN or key in ("max_steps", "devices"):
            raise UserError(
                f"The trainer decides {key}; give Trainer({TRAINERS_OWN.get(key, key)}=…)."
            )
        if key in ("vocab_size", "vocab_min_count", "weights"):
            raise UserError(f"The data module decides {key}; give TokenStreams({key}=…).")
        if key not in names:
            raise UnknownKeywordError(*unknown_name("setting", key, names).args)


def seed_or_global(seed: int | None) -> int:
    """Without a seed of its own, a module follows `pytorch_lightning.seed_everything`."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed


def lasting_address(model: PathLike) -> str:
    """Return a version's number for an alias, which may move, and a whole path for a folder."""
    address = os.fspath(model)
    return find_version(address).uri if address.startswith("models:") else Folder.at(address).uri


def check_keeps_datasets(earlier: Corpus, later: Corpus) -> None:
    """A saved model withholds the rare phrases of its datasets, so it must know them all."""
    kept = {dataset.fingerprint for dataset in later.datasets}
    if any(dataset.fingerprint not in kept for dataset in earlier.datasets):
        raise UserError(
            "This module has been trained on another dataset, which its model would not record. "
            "Call save_model, and build a new module with init= that folder."
        )


def check_device(trainer: pl.Trainer) -> None:
    if (kind := trainer.strategy.root_device.type) not in ("cpu", "cuda"):
        raise UserError(f"nextword cannot train on {kind}; give Trainer(accelerator='cpu').")


def ranks_of(trainer: pl.Trainer) -> Ranks:
    count = trainer.world_size
    return Ranks(trainer.strategy.root_device, trainer.global_rank, count, is_group=count > 1)


def compute_dtype(trainer: pl.Trainer) -> torch.dtype | None:
    """The type of the matrix products. There are no kernels for fp16, so bf16 stands in for it."""
    precision = str(trainer.precision)
    if precision not in ("32-true", "64-true", "bf16-mixed", "16-mixed"):
        raise UserError(
            f"precision={precision!r} would round the weights themselves, which loses small "
            "updates; give 'bf16-mixed'."
        )
    can_stand_in = precision == "16-mixed" and hardware.has_fast_bf16(trainer.strategy.root_device)
    return torch.bfloat16 if precision == "bf16-mixed" or can_stand_in else None


def recipe_under(trainer: pl.Trainer, job: Job, fixed: dict[str, Any]) -> Recipe:
    """Choose what `fixed` leaves open for the trainer's devices and for the length of its run.

    A named recipe keeps its epochs, as its schedule is stretched from them to the run's length.
    """
    ranks, epochs = ranks_of(trainer), max(trainer.max_epochs or 0, 0)
    if trainer.max_steps > 0:
        recipe = job.recipe_for(ranks, fixed, trainer.max_steps * trainer.accumulate_grad_batches)
        batches = job.corpus.epoch_tokens / (recipe.lanes * recipe.bptt_steps)
        if not epochs or trainer.max_steps * trainer.accumulate_grad_batches <= epochs * batches:
            return recipe
    return job.recipe_for(ranks, ({"epochs": epochs} if epochs else {}) | fixed, None)
