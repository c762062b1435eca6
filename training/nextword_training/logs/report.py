"""What rank 0 tells the user and the log while training runs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextword.progress import Progress, note
from nextword_training.logs.run_log import RunLog
from nextword_training.loop.schedule import Position


def perplexity(loss_nats: float) -> float:
    return math.exp(min(loss_nats, 700))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass
class Report:
    """Shows and writes nothing without a `log`, as on the other ranks."""

    log: RunLog | None
    steps_per_epoch: int
    step_tokens: int

    def __post_init__(self) -> None:
        self._bar: Progress | None = None
        self._sums = np.zeros(6)  # loss, tokens, norms, clipped steps, steps, seconds

    def announce(self, at: Position, seconds_left: float) -> None:
        if self.log and self._bar is None:
            note(
                f"{at.last_step:,} steps ({at.last_step / self.steps_per_epoch:.3g} epochs): "
                f"about {duration(seconds_left)} to go."
            )
            total, done = at.last_step * self.step_tokens, at.step * self.step_tokens
            self._bar = Progress("train", total, "tokens", done=done)

    def steps(
        self, at: Position, sums: NDArray[np.float64], rate: float, is_due: bool
    ) -> dict[str, float]:
        """Return the row, if one is due. Rows grow sparser, so that a week's log stays small."""
        if self._bar:
            status = f"perplexity {perplexity(sums[0] / sums[1]):.1f}"
            self._bar.expect(at.last_step * self.step_tokens)
            self._bar.advance(sums[4] * self.step_tokens, status)
        self._sums += sums
        loss, tokens, norms, clipped, steps, seconds = self._sums.tolist()
        if not (is_due or seconds > at.seconds / 500 or at.step == 1):
            return {}
        self._sums[:] = 0
        metrics = {
            "epoch": at.step / self.steps_per_epoch,
            "train_loss": loss / tokens,
            "train_perplexity": perplexity(loss / tokens),
            "learning_rate": rate,
            "gradient_norm": norms / steps,
            "clipped_share": clipped / steps,
            "tokens_per_second": tokens / seconds,
        }
        return self._logged(at, metrics)

    def validation(self, at: Position, loss: float) -> dict[str, float]:
        return self._logged(at, {"valid_loss": loss, "valid_perplexity": perplexity(loss)})

    def _logged(self, at: Position, metrics: dict[str, float]) -> dict[str, float]:
        if self.log:
            self.log.add_metrics(at.step, metrics)
        return metrics

    def close(self) -> None:
        if self._bar:
            self._bar.close()
