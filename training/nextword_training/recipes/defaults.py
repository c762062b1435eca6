"""The default recipe: a model and a schedule that suit the corpus, the hardware and the budget.

It uses nominal speeds and not a timing, so the same command always trains the same model.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextword.neural.config import SHAPE_KEYS
from nextword.settings import from_dict
from nextword_training.recipes.settings import DEFAULT_RATES, Recipe

_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1536, 2048)
_MOST_EPOCHS = 150
_FEWEST_STEPS, _MOST_STEP_TOKENS = 4_000, 2**21  # limits on a batch that grows with the GPUs
_MOST_SPEED_UP = 3.0  # of the rate, for such a batch
_ADAPTIVE_ABOVE = 100_000  # words
_SAMPLED_ABOVE = 3_000  # words, on a CPU; a GPU gains more from a CUDA graph of fixed shapes
_HALF_EMBEDDINGS_FROM = 256  # units
_MOGRIFIER_ABOVE = 320  # units; in a run too short for more, its rounds cost more than they gain
_DROPOUT_BY_LOG_EXPOSURE = np.log([1.5, 6, 12, 25, 60]), [0, 0.15, 0.22, 0.4, 0.65]
_AVERAGED_FROM = 8  # epochs of exposure; then averaged weights beat a decaying rate


@dataclass(frozen=True, kw_only=True)
class Workload:
    tokens: int
    vocab_size: int
    on_gpu: bool
    devices: int = 1
    flops: float  # per second, as sustained in training by all devices together
    seconds: float | None
    max_steps: int | None
    is_fine_tuning: bool = False


def choose(fixed: dict[str, Any], work: Workload) -> Recipe:
    """Return a recipe with the `fixed` values, and the other values chosen to suit them."""
    from_dict(Recipe, {"tied": False} | fixed)  # validates `fixed` before it is used below
    is_shape_open = fixed.keys().isdisjoint(SHAPE_KEYS) and not work.on_gpu
    if work.vocab_size > _ADAPTIVE_ABOVE and not (fixed.get("tied") or fixed.get("sampled_words")):
        fixed = {"softmax": "adaptive"} | fixed
    values, epochs, weights, growth = _size_and_length(fixed, work, is_shape_open)
    values |= fixed
    # More epochs need more dropout, but only as far as the model is large enough to memorise.
    exposure = min(epochs, 4 * weights / work.tokens)
    dropout = round(float(np.interp(math.log(exposure), *_DROPOUT_BY_LOG_EXPOSURE)), 2)
    dropout = fixed.get("dropout", dropout)
    optimizer = fixed.get("optimizer", "adam")
    rate = DEFAULT_RATES[optimizer]
    if optimizer in ("adam", "adamw"):
        rate = _rounded(min(0.01, 0.14 / math.sqrt(values["hidden_dim"])))
    # A batch k times as large has 1 / √k of the noise. Plain SGD's rate is at its limit already.
    speed_up = 1.0 if optimizer == "sgd" else min(math.sqrt(growth), _MOST_SPEED_UP)
    rate = _rounded(rate * speed_up)
    is_averaged = exposure >= _AVERAGED_FROM and _allows_averaging(fixed)
    # Adam's L2 penalty is a fixed prior on the weights, so it must shrink as the text grows.
    penalty = (5.5 if is_averaged else 8) / work.tokens
    decay = {"adam": _rounded(min(penalty, 1e-4)), "adamw": 0.1, "muon": 0.05}
    chosen = {
        "dropout": dropout,
        "layer_dropout": round(0.45 * dropout, 2),
        "state_dropout": 0 if fixed.get("family") == "window" else round(0.8 * dropout**2, 2),
        "skip": values["layers"] > 1 and not fixed.get("narrow_last"),
        "tied": fixed.get("softmax") != "adaptive" and not fixed.get("projection"),
        "unigram_bias": True,
        "reset_share": 0.25,
        "optimizer": optimizer,
        "learning_rate": rate / 5 if work.is_fine_tuning else rate,
        "weight_decay": 0 if work.is_fine_tuning else decay.get(optimizer, 0),
        "schedule": "constant" if is_averaged else "linear",
        "average_from": 0.6 if is_averaged else None,
        "warmup_steps": round(50 * speed_up**2),
        "calibrate": True,
    }
    if is_shape_open and values["hidden_dim"] > _MOGRIFIER_ABOVE:
        rank = 8 * round(values["hidden_dim"] / 100)
        chosen |= {"mogrifier_rounds": 4, "mogrifier_rank": rank}
        chosen |= {"capped_input_gate": True, "forget_bias": 1.0}
    return from_dict(Recipe, chosen | values)


def _allows_averaging(fixed: dict[str, Any]) -> bool:
    """A constant rate ends badly unless the run goes on long enough to average its weights."""
    is_constant = fixed.get("schedule", "constant") == "constant" and "decay_after" not in fixed
    return is_constant and fixed.get("average_from", 0) is not None and not fixed.get("patience")


def _size_and_length(
    fixed: dict[str, Any], work: Workload, is_shape_open: bool
) -> tuple[dict[str, Any], float, int, float]:
    """Return the settings for size and length, the expected epochs and the number of weights.

    `is_shape_open` allows the shapes that have been measured to win on a CPU. The last value is
    the batch's size over that which one device would get.
    """
    seconds = work.seconds or min(max(work.tokens / (10_000 if work.on_gpu else 1_500), 5), 3600)
    is_adaptive = fixed.get("softmax") == "adaptive"
    outputs = min(work.vocab_size, 12_000) if is_adaptive else work.vocab_size
    is_sampling = "softmax" not in fixed and not work.on_gpu and outputs > _SAMPLED_ABOVE

    def sampled_words(width: int) -> int | None:
        """Draw enough words to cost about a quarter as much as the hidden layers."""
        return fixed.get("sampled_words", max(512, 2 * width) if is_sampling else None)

    def layers(width: int) -> int:
        return fixed.get("layers", 2 if width > 640 else 1)

    def embed_dim(width: int) -> int | None:
        """With many words, narrower embeddings save more time than they cost in quality."""
        is_halved = is_shape_open and is_sampling and width >= _HALF_EMBEDDINGS_FROM
        return width // 2 if is_halved else fixed.get("embed_dim")

    def weights(width: int) -> int:
        embedded = embed_dim(width) or width
        projection = width * embedded if embedded != width else 0
        hidden = 4 * width * (embedded + (2 * layers(width) - 1) * width)
        return embedded * outputs + projection + hidden

    def weights_read(width: int) -> int:
        """Count the weights used per token. A sampled softmax reads only some output rows."""
        drawn = sampled_words(width)
        # A batch has about 700 distinct targets, and the update still passes over every row.
        skipped = outputs - (drawn + 700 + outputs // 20) if drawn else 0
        return weights(width) - (embed_dim(width) or width) * max(0, skipped)

    def tokens_seen(width: int) -> float:
        rate = work.flops / (6 * weights_read(width))
        return seconds * min(rate, work.flops / (6e7 if work.on_gpu else 4e6))  # capped by overhead

    def fits(width: int) -> bool:
        """Whether the text and the budget suffice. Up to 256, width beats reading more tokens."""
        tokens_per_weight = (2 if width > 256 else 0.7) * (2 if sampled_words(width) else 1)
        is_fed = tokens_seen(width) >= tokens_per_weight * weights_read(width)
        return is_fed and weights(width) <= 30 * work.tokens

    fitting = filter(fits, _WIDTHS)
    width = fixed.get("hidden_dim", max([128 if work.tokens > 50_000 else _WIDTHS[0], *fitting]))
    most_epochs = 4 if work.is_fine_tuning else _MOST_EPOCHS
    epochs = min(tokens_seen(width) / work.tokens, most_epochs)
    epochs = fixed.get("epochs") or (epochs if work.seconds else max(1, round(epochs)))

    bptt = fixed.get("bptt_steps", 64 if work.on_gpu else 32)
    step_tokens = math.sqrt(epochs * work.tokens) / (2 if work.on_gpu else 1.5)
    alone = min(max(2 ** round(math.log2(max(1, step_tokens / bptt))), 16), 512)
    most_lanes = max(1, work.tokens // (32 * bptt))  # an epoch has at least 32 steps
    lanes = alone = min(alone, most_lanes)
    if work.on_gpu and "batch_size" not in fixed:
        lanes = min(_lanes_over_gpus(alone, epochs * work.tokens, bptt, work.devices), most_lanes)
    # Let a faster machine run more epochs, but not so many that the dropout no longer suits.
    allowed: float | None = min(most_epochs, max(2, 2 * epochs)) if work.seconds else epochs
    if work.max_steps and "epochs" not in fixed:
        step_tokens = fixed.get("batch_size", lanes) * fixed.get("accumulate", 1) * bptt
        stepped = work.max_steps * step_tokens / work.tokens
        epochs, allowed = min(epochs, stepped) if work.seconds else stepped, None
    shape = {"hidden_dim": width, "embed_dim": embed_dim(width), "layers": layers(width)}
    batch = {"batch_size": lanes, "bptt_steps": bptt}
    length = {"epochs": allowed and round(allowed, 2), "sampled_words": sampled_words(width)}
    return shape | batch | length, epochs, weights(width), lanes / alone


def _lanes_over_gpus(alone: int, read: float, bptt: int, gpus: int) -> int:
    """Give each GPU the lanes that one gets alone, as far as the `read` tokens leave steps."""
    most = int(min(read / _FEWEST_STEPS, _MOST_STEP_TOKENS) / bptt) // (8 * gpus) * 8
    return max(alone, gpus * min(alone, most))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
