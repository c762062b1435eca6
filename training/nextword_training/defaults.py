"""The default recipe: a model and a schedule that suit the corpus, the hardware and the budget.

The choice rests on nominal speeds, not on a timing, so one command always trains one model.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextword.settings import from_dict
from nextword_training.recipe import DEFAULT_RATES, Recipe

_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1536, 2048)
_MOST_EPOCHS = 150
_ADAPTIVE_ABOVE = 100_000  # words


@dataclass(frozen=True, kw_only=True)
class Workload:
    tokens: int
    vocab_size: int
    on_gpu: bool
    flops: float  # a second, as training sustains them on all devices together
    seconds: float | None
    max_steps: int | None
    is_fine_tuning: bool = False


def choose(fixed: dict[str, Any], work: Workload) -> Recipe:
    """The recipe that has the `fixed` values, with the others chosen around them."""
    seconds = work.seconds or min(max(work.tokens / (10_000 if work.on_gpu else 1_500), 5), 3600)
    if work.vocab_size > _ADAPTIVE_ABOVE and not fixed.get("tied"):
        fixed = {"softmax": "adaptive"} | fixed
    is_adaptive = fixed.get("softmax") == "adaptive"
    outputs = min(work.vocab_size, 12_000) if is_adaptive else work.vocab_size

    def layers(width: int) -> int:
        return fixed.get("layers", 2 if width > 640 else 1)

    def weights(width: int) -> int:
        return width * (outputs + 8 * width * layers(width))

    def tokens_seen(width: int) -> float:
        return work.flops * seconds / (6 * weights(width))

    # The widest model that the text can fill and that the budget can feed.
    fitting = [w for w in _WIDTHS if weights(w) <= min(25 * work.tokens, tokens_seen(w) / 2)]
    floor = 128 if work.tokens > 50_000 else _WIDTHS[0]
    width = fixed.get("hidden_dim", max([floor, *fitting]))
    most_epochs = 4 if work.is_fine_tuning else _MOST_EPOCHS
    epochs = min(tokens_seen(width) / work.tokens, most_epochs)
    epochs = fixed.get("epochs") or (epochs if work.seconds else max(1, round(epochs)))

    bptt = fixed.get("bptt_steps", 64 if work.on_gpu else 32)
    lanes = 2 ** round(math.log2(max(1, math.sqrt(epochs * work.tokens) / 2 / bptt)))
    lanes = min(max(lanes, 32 if work.on_gpu else 16), 512, max(1, work.tokens // (8 * bptt)))
    step_tokens = fixed.get("batch_size", lanes) * fixed.get("accumulate", 1) * bptt
    planned: float | None = max(epochs, most_epochs) if work.seconds else epochs
    if work.max_steps and "epochs" not in fixed:
        capped = work.max_steps * step_tokens / work.tokens
        epochs, planned = min(epochs, capped) if work.seconds else capped, None

    def by_epochs(*values: float) -> float:
        """Text that is seen more often needs more noise."""
        return round(float(np.interp(math.log(epochs), np.log([1, 4, 16, 64]), values)), 2)

    optimizer = fixed.get("optimizer", "muon")
    chosen: dict[str, Any] = {
        "hidden_dim": width,
        "layers": layers(width),
        "tied": not is_adaptive,
        "dropout": by_epochs(0, 0.15, 0.4, 0.6),
        "unigram_bias": True,
        "batch_size": lanes,
        "bptt_steps": bptt,
        "reset_share": 0.25,
        "optimizer": optimizer,
        "learning_rate": DEFAULT_RATES[optimizer] / (5 if work.is_fine_tuning else 1),
        "weight_decay": 0.1 if optimizer in ("adamw", "muon") else 0.0,
        "epochs": planned,
        "schedule": "linear",
        "warmup_steps": 50,
        "calibrate": True,
    }
    if work.seconds and "epochs" not in fixed and planned:
        chosen["epochs"] = min(most_epochs, max(2, 2 * epochs))  # beyond it, the noise is too weak
    return from_dict(Recipe, chosen | fixed)
