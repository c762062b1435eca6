"""Turns the measured speed into a step count that fits the time budget."""

from dataclasses import dataclass

from nextword_training.schedule import Position

_SAVING_SECONDS = 4.0  # kept for writing, tracking and registering the model


@dataclass(kw_only=True)
class Pace:
    """Every rank feeds it rank 0's timings, so all come to the same step counts."""

    budget_seconds: float | None
    validate_every: int
    validation_steps: float  # a guess at a validation's cost, in training steps, until one is timed
    closing_validations: int
    steps: int = 0
    step_seconds: float = 0.0  # of all `steps` together
    validation_seconds: float | None = None

    @property
    def is_measured(self) -> bool:
        enough = min(max(0.04 * (self.budget_seconds or 0), 1.0), 30.0)
        return self.step_seconds >= enough

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.step_seconds if self.steps else 1.0

    def _costs(self) -> tuple[float, float]:
        """The seconds of a step with its share of validations, and of the work after the last."""
        validation = self.validation_seconds or self.validation_steps / self.steps_per_second
        per_step = 1 / self.steps_per_second + validation / self.validate_every
        return per_step, validation * self.closing_validations + _SAVING_SECONDS

    def seconds_left(self, at: Position) -> float:
        per_step, closing = self._costs()
        return (at.last_step - at.step) * per_step + closing

    def fit(self, at: Position) -> None:
        """Fix the step count once. Only a machine that has slowed since then shortens it."""
        if self.budget_seconds is None or not self.steps:
            return
        per_step, closing = self._costs()
        spare = self.budget_seconds - at.seconds - closing
        if at.is_planned:
            if self.is_measured and (at.last_step - at.step) * per_step > spare:
                at.last_step = at.step + max(0, int(spare / per_step))
        elif self.is_measured or spare < 2:
            affordable = max(0, int((spare - 0.02 * self.budget_seconds) / per_step))
            at.last_step, at.is_planned = min(at.last_step, at.step + affordable), True
