"""A language model as an ordinary Lightning module, with automatic optimisation."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from nextword.arrays.memory import keep_freed_memory
from nextword.errors import UserError
from nextword.model import LanguageModel
from nextword.neural.layers import State
from nextword.settings import PathLike, from_dict, to_dict
from nextword_training.distributed.group import Ranks
from nextword_training.hardware import TYPICAL_GPU_FLOPS
from nextword_training.job import Job
from nextword_training.lightning import choices
from nextword_training.lightning.data import TokenStreams
from nextword_training.lightning.optimizers import scheduled_optimizer
from nextword_training.lightning.saving import save_model
from nextword_training.logs.report import perplexity
from nextword_training.loop import schedule
from nextword_training.loop.averaging import Weights, add_to_mean, copy_of
from nextword_training.recipes.named import RECIPES, with_recipe_keywords
from nextword_training.recipes.settings import Recipe
from nextword_training.step.objective import Objective, dropout_seed, held_out_sums

_ENDLESS = 2**62  # steps
_CHOSEN_SHAPE = (
    *("hidden_dim", "embed_dim", "layers"),
    *("capped_input_gate", "mogrifier_rounds", "mogrifier_rank", "forget_bias"),
)


class LanguageModelModule(pl.LightningModule):
    """Trains `network` on a `TokenStreams`, with the loss and the recipes of `nextword train`.

    `settings` are a recipe's, such as `hidden_dim`. The architecture is fixed here. The batch,
    dropout and schedule that the recipe leaves open are chosen when `fit` begins.
    It logs `train_loss`, `valid_loss` and `valid_perplexity`, and the same two for `test`.
    """

    def __init__(
        self,
        data: TokenStreams | Mapping[str, Any],
        recipe: PathLike = "default",
        *,
        init: PathLike | None = None,
        add_words: bool = False,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        choices.check_keywords(settings)
        if not isinstance(data, TokenStreams | Mapping):
            raise UserError(f"Give the dataset as a data module: TokenStreams({str(data)!r}).")
        self.data = data if isinstance(data, TokenStreams) else TokenStreams(**data)
        seed, init = choices.seed_or_global(seed), init and choices.lasting_address(init)
        own: dict[str, Any] = {"recipe": recipe, "init": init, "add_words": add_words, "seed": seed}
        asked = with_recipe_keywords(replace(self.data.corpus.settings, **own), settings)
        self._job = Job(self.data.corpus.datasets, asked, self.data.corpus.weights)
        self._fixed = {"calibrate": False} | self._job.fixed | {"accumulate": 1}
        # Asking a GPU about itself would start CUDA, after which a notebook cannot fork its ranks.
        device, flops = ("cuda", TYPICAL_GPU_FLOPS) if torch.cuda.device_count() else ("cpu", None)
        fixed = self._fixed | self.data.fixed
        self.recipe = self._job.recipe_for(Ranks(torch.device(device)), fixed, None, flops)
        self._fixed |= {key: getattr(self.recipe, key) for key in _CHOSEN_SHAPE}
        self.codec = self._job.corpus.words.codec
        self.network = self._job.first_network(self.recipe)
        self.network.output.is_sparse = False  # neither Adam nor DDP takes a sparse gradient
        self._start_over()
        self._record_settings()
        self.register_state_dict_post_hook(_note_progress)
        self.register_load_state_dict_pre_hook(_take_progress)

    def _start_over(self) -> None:
        self._at = schedule.Position(last_step=_ENDLESS, is_planned=True)
        self._carried: State = ()
        self._average: Weights | None = None
        self._epochs = 0.0
        self._validated = -1, 0.0  # the step of the latest validation, and its loss

    def _record_settings(self) -> None:
        """Loggers show these, and `load_from_checkpoint` passes them to the constructor."""
        asked, values = self._job.settings, to_dict(self.recipe)
        skipped = [*choices.TRAINERS_OWN, *(["cutoffs"] if asked.init else [])]
        self.hparams.clear()
        self.save_hyperparameters(
            {key: value for key, value in values.items() if key not in skipped}
            | {"recipe": asked.recipe if asked.recipe in RECIPES else "default"}
            | {key: getattr(asked, key) for key in ("init", "add_words", "seed")}
            | {"data": self.data.arguments}
        )

    def forward(self, ids: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Return (time, lanes, words) log-probabilities after (time, lanes) ids, and the state."""
        features, state = self.network(ids, state or self.network.blank_state(ids.shape[1]))
        return self.network.output.logprobs(features.flatten(0, 1)).unflatten(0, ids.shape), state

    def setup(self, stage: str) -> None:
        trainer, given = self.trainer, self.trainer.datamodule  # type: ignore[attr-defined]
        choices.check_device(trainer)
        data = given if isinstance(given, TokenStreams) else self.data
        data.trainer, self.network.compute_dtype = trainer, choices.compute_dtype(trainer)
        data.follow(self.recipe, self.codec)
        if stage == "fit":
            if self._at.step:
                choices.check_keeps_datasets(self._job.corpus, data.corpus)
            self.data, self._job.corpus = data, data.corpus
            data.recipe = self.recipe = choices.recipe_under(
                trainer, self._job, self._fixed | data.fixed
            )
            self.network.set_dropout(self.recipe)
            self._record_settings()
            if not trainer.global_step:
                self._start_over()

    def configure_optimizers(self) -> Any:
        trainer, steps = self.trainer, self.trainer.estimated_stepping_batches
        self._at.last_step = int(steps) if 0 < steps < _ENDLESS else _ENDLESS
        per_epoch = math.ceil(len(self.data.train_dataloader()) / trainer.accumulate_grad_batches)

        def rate(step: int) -> float:
            return schedule.learning_rate(self.recipe, replace(self._at, step=step), per_epoch)

        return scheduled_optimizer(self.network, self.recipe, rate)

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """The recipe's `clip_norm` applies unless the trainer has a `gradient_clip_val`."""
        limit = self.recipe.clip_norm if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def on_train_start(self) -> None:
        if self.device.type == "cpu":
            keep_freed_memory(of_any_size=True)
        counts = torch.from_numpy(self.data.corpus.words.counts)
        self._objective = Objective(self.network, self.recipe, counts)
        if self._average:  # a checkpoint is loaded on the CPU
            self._average = {name: mean.to(self.device) for name, mean in self._average.items()}

    def training_step(self, batch: Tensor, batch_idx: int) -> Tensor:
        trainer, batches = self.trainer, self.trainer.num_training_batches
        if not self._carried or len(self._carried[0]) != batch.shape[2]:
            self._carried = self.network.blank_state(batch.shape[2])
        self._objective.forcing.fill_(schedule.teacher_forcing(self.recipe, self._at))
        with self._computing(int(trainer.current_epoch * batches) + batch_idx):
            state = tuple(part.to(batch.device) for part in self._carried)
            loss, sums, state = self._objective(batch, state)
        self._carried = tuple(part.detach() for part in state)
        self._epochs = trainer.current_epoch + (batch_idx + 1) / batches
        # Each rank has its part of the step's mean, and Lightning takes the mean over the ranks.
        nats = trainer.world_size * sums[0] / batch[3].max().clamp(min=1)
        self.log("train_loss", nats, prog_bar=True, sync_dist=True, batch_size=1)
        return trainer.world_size * loss

    @contextmanager
    def _computing(self, batch_number: int = 0) -> Iterator[None]:
        """Seed dropout without touching the user's random numbers. The network does its casts."""
        seed, gpus = self._job.settings.seed, [self.device] * (self.device.type == "cuda")
        with torch.random.fork_rng(gpus), torch.autocast(self.device.type, enabled=False):
            noise = (
                torch.cuda.default_generators[gpus[0].index] if gpus else torch.default_generator
            )
            noise.manual_seed(dropout_seed(seed, self.global_rank, batch_number))
            yield

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        super().optimizer_step(*arguments, **keywords)
        self._at.step = self.trainer.global_step + 1  # Lightning counts this step afterwards
        if schedule.is_averaging(self.recipe, self._at):
            self._average = add_to_mean(self._average, self.network.weights(), self._at)

    def on_train_end(self) -> None:
        self.data.corpus.check()
        if self._average:
            self.network.take_weights(self._average)
            self._average, self._at.averaged_steps = None, 0

    def on_validation_epoch_start(self) -> None:
        self._sums = torch.zeros(2, dtype=torch.float64, device=self.device)
        self._held_out_state: State = ()
        self._latest = copy_of(self.network.weights()) if self._average else None
        if self._average:
            self.network.take_weights(self._average)

    def validation_step(self, batch: Tensor, batch_idx: int) -> None:
        with self._computing():
            state = self._held_out_state or self.network.blank_state(batch.shape[2])
            sums, self._held_out_state = held_out_sums(self.network, batch, state)
        self._sums += sums

    def on_validation_epoch_end(self) -> None:
        loss = self._log_held_out("valid")
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._validated = self._at.step, loss
            self.trainer.should_stop |= self._at.add_validation(loss, self.recipe)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._log_held_out("test")

    def _log_held_out(self, split: str) -> float:
        """Add up nats and tokens over the ranks. A mean of their means would be wrong."""
        if self._latest:
            self.network.take_weights(self._latest)
        nats, tokens = choices.ranks_of(self.trainer).add_up(self._sums).tolist()
        loss, self._latest = nats / tokens, None
        figures = {f"{split}_loss": loss, f"{split}_perplexity": perplexity(min(loss, 88))}
        self.log_dict(figures, prog_bar=True, sync_dist=True)
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """States are stored by global lane, so the number of ranks may change."""
        ranks, lanes = choices.ranks_of(self.trainer), self.recipe.lanes
        is_carried = self.recipe.batching == "stream" and self.trainer.state.status == "running"
        checkpoint["nextword"] = {
            "codec": self.codec.fingerprint,
            "position": asdict(self._at),
            "progress": (self._epochs, self._validated),
            "average": self._average,
            "carried": [ranks.gather(part)[:lanes] for part in self._carried if is_carried],
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (saved := checkpoint.get("nextword")) is None:
            return
        if saved["codec"] != self.codec.fingerprint:
            raise UserError(
                "The checkpoint has another vocabulary than this dataset gives. Load it with its "
                "own dataset, call save_model, and go on from that folder with init=."
            )
        self._at = schedule.Position(**saved["position"])
        self._epochs, self._validated = saved["progress"]
        self._average = saved["average"]
        if self._trainer and saved["carried"]:
            batches = self.data.corpus.batches(
                self.recipe, self.global_rank, self.trainer.world_size
            )
            own = batches.own_lanes(self.recipe.lanes).clip(max=len(saved["carried"][0]) - 1)
            self._carried = tuple(part[own] for part in saved["carried"])

    def save_model(self, out: PathLike) -> LanguageModel | None:
        """Store the model for `nextword.load` and the commands, and return it.

        Under DDP only rank 0 writes, and the others return None at once.
        """
        if self.global_rank:
            return None
        step, loss = self._validated
        weights, known = self._average or self.network.weights(), step == self._at.step
        progress = self._at.step, self._epochs, loss if known else None
        return save_model(self._job, self.recipe, weights, progress, out)


def _note_progress(module: LanguageModelModule, _: Any, __: str, notes: dict[str, Any]) -> None:
    """After `ddp_spawn` or `ddp_notebook`, only the state dict returns to the user's process."""
    notes["progress"] = to_dict(module.recipe), module._at.step, module._epochs, module._validated


def _take_progress(
    module: LanguageModelModule, _: Any, __: str, notes: dict[str, Any], *___: Any
) -> None:
    if "progress" in notes and not module._trainer:
        recipe, module._at.step, module._epochs, module._validated = notes["progress"]
        module.recipe = from_dict(Recipe, recipe)
