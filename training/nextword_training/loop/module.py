"""The Lightning module of `train`. A batch is one truncated-BPTT window.

Ranks meet about once a second. Only then does the host wait for the device, and every decision
that depends on the clock or on a signal is taken there, from figures that all ranks share.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from nextword.errors import UserError
from nextword_training.distributed.signals import StopRequest
from nextword_training.logs.report import Report
from nextword_training.loop import schedule
from nextword_training.loop.averaging import add_to_mean, copy_of
from nextword_training.loop.batches import Batches
from nextword_training.loop.checkpoint import Checkpoint
from nextword_training.loop.observers import Observers
from nextword_training.loop.pace import Pace
from nextword_training.loop.validation import Validation
from nextword_training.step import Step
from nextword_training.step.objective import dropout_seed

_WARM_STEPS = 3  # these compile kernels and capture graphs, so they are not timed


class _Epochs:
    """Lightning iterates over this once for each epoch."""

    def __init__(self, epoch: Callable[[], Iterator[Tensor]]) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Tensor]:
        return self._epoch()


class TrainingLoop(pl.LightningModule):
    def __init__(
        self,
        *,
        step: Step,
        batches: Batches,
        validation: Validation | None,
        at: schedule.Position,
        pace: Pace,
        report: Report,
        seed: int,
        checkpoint_seconds: float,
        save: Callable[[Checkpoint], None],
        stop: StopRequest,
        observers: Observers,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False  # the step is one piece, to be replayed as a graph
        self.step, self.batches, self.validation = step, batches, validation
        self.at, self.pace, self.report, self.seed = at, pace, report, seed
        self.checkpoint_seconds, self.save, self.stop = checkpoint_seconds, save, stop
        self.observers, self.network = observers, step.network
        self.recipe, self.ranks, self.weights = step.recipe, step.ranks, step.network.weights()
        self.kept: dict[str, dict[str, Tensor]] = {}  # "average" and "best" weights, once there
        self.stop_signal = 0  # the one that ended the run, as all ranks agreed
        self.is_stopping = self._is_asked_to_stop = False
        self._wild_steps = 0
        self._rate = 0.0
        self._validated_at_step: int | None = None
        self._ends_on_whole_text = False

    def configure_optimizers(self) -> None:
        return None

    def cpu(self) -> "TrainingLoop":
        """Stay on the device when Lightning is done, as the step's graphs point to the weights."""
        return self

    def train_dataloader(self) -> Iterable[Tensor]:
        return _Epochs(lambda: self.step.feed(self.batches.rest_of_epoch(self.at.step)))

    def on_train_start(self) -> None:
        self._first_step = self._met_at_step = self.at.step
        self._next_meeting, self._saved_at = self.at.step + 1, self.at.seconds
        self._origin = time.monotonic() - self.at.seconds
        if self.validation and self.recipe.sampled_words:  # which validation does not sample
            seconds = self.validation.likely_seconds()
            (self.pace.likely_validation_seconds,) = self._from_first_rank(seconds)
            cost = self.validation.whole_cost
            self._ends_on_whole_text = cost > 1 and self.pace.reserve(cost)
        self._resumed_at = time.monotonic()
        device = self.ranks.device
        on_gpu = device.type == "cuda"
        self._noise = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )

    def training_step(self, batch: Tensor) -> Tensor | None:
        at, recipe, totals = self.at, self.recipe, self.step.totals
        self._noise.manual_seed(dropout_seed(self.seed, self.ranks.rank, at.step))
        self._rate = schedule.learning_rate(recipe, at, self.batches.steps_per_epoch)
        before = totals[:2].clone() if self.observers.callbacks else None
        self.step(batch, self._rate, schedule.teacher_forcing(recipe, at))
        sums = None if before is None else totals[:2] - before
        at.step += 1
        self.observers.count_steps(self.trainer, at.step)
        if schedule.is_averaging(recipe, at):
            self.kept["average"] = add_to_mean(self.kept.get("average"), self.weights, at)
        is_validating = at.step % self.pace.validate_every == 0
        if is_validating or at.step >= min(self._next_meeting, at.last_step):
            self._meet(is_validating)
        return None if sums is None else (sums[0] / sums[1].clamp(min=1)).float()

    def ask_to_stop(self) -> None:
        """One rank stops at once, and several at their next meeting."""
        self._is_asked_to_stop = True
        self.is_stopping |= not self.ranks.is_group

    def on_train_end(self) -> None:
        """If a callback has stopped the run, its present step becomes the last."""
        if self.stop_signal or self.at.step >= self.at.last_step:
            return
        self.at.last_step = self.at.step
        if self.at.step > self._met_at_step:
            self._meet(is_validating=True)
        elif self.validation and self._validated_at_step != self.at.step:
            self._validate(self.validation)

    def _from_first_rank(self, *values: float) -> list[float]:
        shared = torch.tensor(values, dtype=torch.float64, device=self.ranks.device)
        return self.ranks.add_up(shared * (self.ranks.rank == 0)).tolist()

    def _meet(self, is_validating: bool) -> None:
        """Add up the ranks' figures and report them; then validate, save or stop, as is due."""
        at, pace, totals = self.at, self.pace, self.step.totals
        signals = self.ranks.gather(totals.new_tensor([self.stop.number]))
        loss, tokens, norms, clipped = self.ranks.add_up(totals).tolist()
        totals.zero_()
        tokens = max(tokens, 1)  # all the text of a few steps may have been left out
        now = time.monotonic()
        at.seconds, seconds = self._from_first_rank(now - self._origin, now - self._resumed_at)
        steps, self._met_at_step = at.step - self._met_at_step, at.step
        if at.step - steps - self._first_step >= _WARM_STEPS:
            pace.add(steps, seconds)
        if at.step < at.last_step:
            pace.fit(at)
        is_last = at.step >= at.last_step
        self._check_health(loss / tokens, norms, steps, is_last)
        sums = [loss, tokens, norms / self.ranks.count, clipped / self.ranks.count, steps, seconds]
        metrics = self.report.steps(at, np.array(sums), self._rate, is_validating or is_last)
        self.observers.log(self, metrics)
        if at.is_planned and pace.is_measured:
            self.report.announce(at, pace.seconds_left(at))

        if self.validation and (is_validating or is_last):
            self._validate(self.validation)
        if self.observers:
            is_asked = totals.new_tensor([self._is_asked_to_stop])
            self.is_stopping |= bool(self.ranks.anywhere(is_asked))
        if at.step >= at.last_step:
            self.is_stopping = True
        elif signals.any() or at.seconds - self._saved_at >= self.checkpoint_seconds:
            if not self._wild_steps:
                self._checkpoint()
            self.stop_signal = int(signals.max())
            self.is_stopping |= bool(self.stop_signal)
        interval = min(1.0, self.checkpoint_seconds) * pace.steps_per_second
        self._next_meeting = at.step + max(1, min(int(interval), 4 * pace.steps))
        self._resumed_at = time.monotonic()

    def _check_health(self, loss: float, norms: float, steps: int, is_last: bool) -> None:
        """A loss far above that of guessing is given some steps to recover."""
        is_wild = loss > max(20, 2.5 * math.log(len(self.weights["embedding"])))
        self._wild_steps = self._wild_steps + steps if is_wild else 0
        is_finite = math.isfinite(loss + norms)
        if not is_finite or self._wild_steps > 50 or (is_wild and is_last):
            self._diverged(f"its loss is {loss:.3g}" if is_finite else "it is no longer finite")

    def _diverged(self, sign: str) -> None:
        clipping = "clip_norm" if self.recipe.clip_norm else "set clip_norm"
        raise UserError(
            f"Training diverged by step {self.at.step:,}: {sign}. The last good checkpoint, if "
            f"one was made, is kept. Lower learning_rate (now {self.recipe.peak_rate:g}) or "
            f"{clipping}, and run with --restart."
        )

    def _validate(self, validation: Validation) -> None:
        at, recipe, began = self.at, self.recipe, time.monotonic()
        self.observers.before_validation(self)
        candidate = copy_of(self.weights)
        if "average" in self.kept:
            latest, candidate = candidate, copy_of(self.kept["average"])
            self.step.network.take_weights(candidate)
        loss = validation.loss()
        if not math.isfinite(loss):
            self._diverged("its validation loss is not finite")
        if at.add_validation(loss, recipe):
            at.last_step = at.step
        if not at.stalls:
            self.kept["best"] = candidate
        self._validated_at_step = at.step
        self.observers.after_validation(self, self.report.validation(at, loss))
        if "average" in self.kept:
            self.step.network.take_weights(latest)
        (seconds,) = self._from_first_rank(time.monotonic() - began)
        self.pace.validation_seconds = min(seconds, self.pace.validation_seconds or seconds)

    def _checkpoint(self) -> None:
        if not all(weight.isfinite().all() for weight in self.weights.values()):
            self._diverged("its weights are no longer finite")
        lanes = [self.ranks.gather(part)[: self.recipe.lanes] for part in self.step.carried]
        groups = {
            "weights": self.weights,
            "optimizer": self.step.optimizers.tensors(),
            "carried": {str(index): part for index, part in enumerate(lanes)},
            **self.kept,
        }
        self.save(Checkpoint({"position": asdict(self.at)} | self.observers.state(), groups))
        (self._saved_at,) = self._from_first_rank(time.monotonic() - self._origin)

    def restore(self, groups: dict[str, dict[str, Any]]) -> None:
        """Carried states are stored by global lane, so the number of ranks may have changed."""
        self.step.network.take_weights(groups["weights"])
        self.step.optimizers.restore(groups.get("optimizer", {}))
        own = self.batches.own_lanes(self.recipe.lanes).clip(max=self.recipe.lanes - 1)
        for index, part in enumerate(self.step.carried):
            part.copy_(groups["carried"][str(index)][own])
        for name in groups.keys() & {"average", "best"}:
            self.kept[name] = {key: w.to(self.ranks.device) for key, w in groups[name].items()}

    def finish(self) -> float | None:
        """Leave the best weights in the network, and return their validation loss."""
        self.step.network.take_weights(
            self.kept.get("best") or self.kept.get("average") or self.weights
        )
        if self.validation is None:
            return None
        loss = min(self.at.valid_losses)
        if self.recipe.calibrate:
            loss = self.validation.calibrate(loss)
        return self.validation.loss(whole=True) if self._ends_on_whole_text else loss
