"""A run's progress, and the schedules of the learning rate, teacher forcing and averaging."""

import math
from dataclasses import dataclass, field

from nextword_training.recipes.settings import Recipe


@dataclass(kw_only=True)
class Position:
    """All that a checkpoint holds besides tensors. Every rank has the same."""

    step: int = 0
    last_step: int
    is_planned: bool  # False until a time budget has been turned into `last_step`
    seconds: float = 0.0  # spent so far, counted against the time budget
    valid_losses: list[float] = field(default_factory=list)
    rate_factor: float = 1.0  # the plateau schedule's multiplier of the learning rate
    averaged_steps: int = 0

    @property
    def stalls(self) -> int:
        """Validations since the best one."""
        losses = self.valid_losses
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0

    def add_validation(self, loss: float, recipe: Recipe) -> bool:
        """Record a validation, and return whether the recipe's patience has run out."""
        self.valid_losses.append(loss)
        if self.stalls:
            self.rate_factor *= recipe.decay_factor
        return self.stalls == recipe.patience


def learning_rate(recipe: Recipe, at: Position, steps_per_epoch: int) -> float:
    """Return this step's rate. A run that a limit cuts short compresses the whole schedule."""
    epochs = recipe.epochs or at.last_step / steps_per_epoch
    epoch = at.step * epochs / at.last_step
    decayed = max(0.0, epoch - recipe.decay_after) / max(epochs - recipe.decay_after, 1e-9)
    factor = {
        "constant": 1.0,
        "linear": 1 - decayed,
        "cosine": (1 + math.cos(math.pi * decayed)) / 2,
        "step": recipe.decay_factor ** max(0, math.floor(epoch - recipe.decay_after) + 1),
        "plateau": at.rate_factor,
    }[recipe.schedule]
    warmup = min(recipe.warmup_steps, at.last_step // 10)
    return recipe.peak_rate * factor * min(1.0, (at.step + 1) / (warmup + 1))


def teacher_forcing(recipe: Recipe, at: Position) -> float:
    first, last = recipe.teacher_forcing, recipe.teacher_forcing_end
    return first if last is None else first + (last - first) * at.step / max(1, at.last_step - 1)


def is_averaging(recipe: Recipe, at: Position) -> bool:
    if at.averaged_steps:
        return True
    if recipe.average_from is not None and at.step > recipe.average_from * at.last_step:
        return True
    if recipe.average_patience is None:
        return False
    earlier = at.valid_losses[: -recipe.average_patience - 1]
    return bool(earlier) and at.valid_losses[-1] > min(earlier)
