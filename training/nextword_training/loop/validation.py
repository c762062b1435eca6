"""The loss on held-out text during training, and the softmax temperature that minimises it."""

import time
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from nextword.neural.network import Network
from nextword_training.distributed.group import Ranks
from nextword_training.loop.batches import StreamBatches
from nextword_training.loop.streams import Stream
from nextword_training.recipes.settings import Recipe
from nextword_training.step import on_device
from nextword_training.step.graphs import Replayed
from nextword_training.step.objective import held_out_sums

_MOST_TOKENS = 2**18
_WINDOW = 32
_MOST_LOGITS = 2**28  # applies with a sampled softmax, whose steps cost far less than validation's
_LEAST_TOKENS = 2**14


def held_out_batches(
    stream: Stream, recipe: Recipe, eos_id: int, rank: int, ranks: int
) -> tuple[StreamBatches, int]:
    """Return a rank's batches of held-out text, and how many of them a validation reads."""
    batches = StreamBatches(
        stream=stream,
        eos_id=eos_id,
        lanes=min(64, max(1, len(stream) // 1000)),
        bptt_steps=_WINDOW,
        seed=0,
        shift=False,
        reset_share=float(recipe.context != "stream"),
        rank=rank,
        ranks=ranks,
    )
    return batches, min(batches.steps_per_epoch, _MOST_TOKENS // (batches.lanes * _WINDOW))


class Validation:
    """Reads the text in the same lanes for any number of ranks, so the loss is the same too.

    A lane's first words lack their context, so the loss is a little above `nextword eval`'s.
    """

    def __init__(self, network: Network, recipe: Recipe, stream: Stream, ranks: Ranks) -> None:
        self.network, self.ranks = network, ranks
        batches, steps = held_out_batches(stream, recipe, network.eos_id, ranks.rank, ranks.count)
        self._batches = list(islice(on_device(batches.rest_of_epoch(0), ranks.device), steps))
        if recipe.sampled_words:
            tokens = max(_LEAST_TOKENS, _MOST_LOGITS // network.output.vocab_size)
            steps = min(steps, tokens // (batches.lanes * _WINDOW))
        self._steps, self.tokens = steps, steps * batches.lanes * _WINDOW
        self.whole_cost = len(self._batches) / steps  # of the whole text, in usual validations
        self._state = network.blank_state(self._batches[0].shape[2])
        self._totals = torch.zeros(2, dtype=torch.float64, device=ranks.device)
        is_replayed = recipe.softmax == "full" and not recipe.sampled_words
        self._add = Replayed(self._add_batch, ranks.device, is_replayed)

    def loss(self, *, whole: bool = False) -> float:
        """Return nats per token. `whole` lifts the shorter limit that a sampled softmax sets."""
        return self._loss(self._batches if whole else self._batches[: self._steps])

    def likely_seconds(self) -> float:
        """Estimate a validation's duration by timing one batch, after one warm-up batch."""
        self._loss(self._batches[:1])
        began = time.monotonic()
        self._loss(self._batches[:1])
        return (time.monotonic() - began) * self._steps

    @torch.no_grad()
    def _loss(self, batches: list[Tensor]) -> float:
        self.network.eval()
        self._totals.zero_()
        for batch in batches:
            self._add(batch)
        self.network.train()
        loss, tokens = self.ranks.add_up(self._totals).tolist()
        return loss / tokens

    def _add_batch(self, batch: Tensor) -> None:
        sums, state = held_out_sums(self.network, batch, self._state)
        for old, new in zip(self._state, state, strict=True):
            old.copy_(new)
        self._totals += sums

    def calibrate(self, loss: float) -> float:
        """Fit the softmax's scale, given the `loss` at scale 1, and return the new loss.

        The loss is convex in the scale, so a parabola through three points estimates its minimum.
        """
        losses = {1.0: loss}

        def measure(scale: float) -> None:
            self.network.output.scale.fill_(scale)
            losses[scale] = self.loss()

        measure(0.94)
        measure(0.88 if losses[0.94] < loss else 1.06)
        curvature, slope, _ = np.polyfit(list(losses), list(losses.values()), 2)
        if curvature > 0:
            measure(round(float(np.clip(-slope / (2 * curvature), 0.7, 1.3)), 3))
        best = min(losses, key=losses.__getitem__)
        self.network.output.scale.fill_(best)
        return losses[best]
