"""Prepared datasets as a Lightning data module."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from torch import Tensor

from nextword.settings import from_dict
from nextword.text.codec import Codec
from nextword_training.corpus import Corpus, Datasets, open_datasets
from nextword_training.lightning.choices import seed_or_global
from nextword_training.loop.batches import Batches
from nextword_training.loop.validation import held_out_batches
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings


class TokenStreams(pl.LightningDataModule):
    """Yields the batches of `nextword train`, and gives each rank its own lanes of them.

    A batch is an int32 tensor (4, time, lanes) of inputs, targets, keep flags and divisors. A keep
    flag of 0 resets the lane's state first. A token's divisor is the number of real tokens in the
    step over all ranks, or 0 for padding. `batch_size` counts the lanes of all ranks together.
    What is None here comes from the recipe of the `LanguageModelModule` that is trained.
    """

    def __init__(
        self,
        dataset: Datasets,
        *,
        weights: Sequence[float] = (),
        batch_size: int | None = None,
        bptt_steps: int | None = None,
        batching: Literal["stream", "sentence"] | None = None,
        reset_share: float | None = None,
        shift_windows: bool | None = None,
        vocab_size: int | None = None,
        vocab_min_count: int | None = None,
        seed: int | None = None,
        cache_gb: float = TrainSettings.cache_gb,
    ) -> None:
        super().__init__()
        shape = {"batch_size": batch_size, "bptt_steps": bptt_steps, "batching": batching}
        shape |= {"reset_share": reset_share, "shift_windows": shift_windows}  # type: ignore[dict-item]
        limits = {"vocab_size": vocab_size, "vocab_min_count": vocab_min_count}
        reading = limits | {"seed": seed_or_global(seed), "cache_gb": cache_gb}
        self.fixed = {key: value for key, value in shape.items() if value is not None}
        self.recipe = from_dict(Recipe, self.fixed)
        self.corpus = Corpus(open_datasets(dataset), weights, from_dict(TrainSettings, reading))
        places = [lineage["uri"] for lineage in self.corpus.lineages]
        # With these, a checkpoint can build the same object again.
        self.arguments: dict[str, Any] = {"dataset": places, "weights": list(map(float, weights))}
        self.arguments |= {key: getattr(self.recipe, key) for key in self.fixed}
        self.arguments |= {key: getattr(self.corpus.settings, key) for key in reading}

    @property
    def codec(self) -> Codec:
        """The tokenizer, and the vocabulary whose ids the batches hold."""
        return self.corpus.words.codec

    def follow(self, recipe: Recipe, codec: Codec) -> None:
        """Cut batches as `recipe` says from now on, in the ids of `codec`."""
        self.recipe = recipe
        if codec.fingerprint != self.codec.fingerprint:
            self.corpus = replace(self.corpus, inherited=codec)

    def train_dataloader(self) -> "Windows":
        return Windows(self, "train")

    def val_dataloader(self) -> "Windows | list[Windows]":
        return Windows(self, "valid") if self.corpus.has("valid") else []

    def test_dataloader(self) -> "Windows | list[Windows]":
        return Windows(self, "test") if self.corpus.has("test") else []


class Windows:
    """One rank's batches of a split. All ranks have as many, since short lanes are padded.

    A batch follows from the trainer's epoch and its place in it, so a run resumes at any step.
    """

    def __init__(self, data: TokenStreams, split: str) -> None:
        self._data, self._split = data, split
        self._made: tuple[object, Batches, int] | None = None

    def _batches(self) -> tuple[Batches, int]:
        """Return the batches and their number, for the ranks and the recipe as they are by now."""
        data, trainer = self._data, self._data.trainer
        place = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        key = (place, data.recipe, id(data.corpus))
        if not self._made or self._made[0] != key:
            if self._split == "train":
                batches = data.corpus.batches(data.recipe, *place)
            else:
                stream, eos_id = data.corpus.stream(self._split), data.codec.vocabulary.eos_id
                batches, watched = held_out_batches(stream, data.recipe, eos_id, *place)
            steps = watched if self._split == "valid" else batches.steps_per_epoch
            self._made = key, batches, steps
        return self._made[1:]

    def __len__(self) -> int:
        return self._batches()[1]

    def __iter__(self) -> Iterator[Tensor]:
        (batches, steps), trainer, epoch, done = self._batches(), self._data.trainer, 0, 0
        if self._split == "train" and trainer and trainer.training:
            epoch, done = trainer.current_epoch, trainer.fit_loop.epoch_loop.batch_idx + 1
        blocks = map(torch.from_numpy, batches.rest_of_epoch(epoch * steps + done))
        yield from islice(chain.from_iterable(blocks), max(0, steps - done))

    def state_dict(self) -> dict[str, Any]:
        """Tell Lightning that this loader resumes. The trainer's own counters are its state."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
