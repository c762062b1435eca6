"""One training step, the same on every device: gradients, their sum over ranks, and the update."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextword.neural.network import Network
from nextword.neural.softmax import AdaptiveSoftmax
from nextword_training.distributed.gradients import GradientSum
from nextword_training.distributed.group import Ranks
from nextword_training.recipes.settings import Recipe
from nextword_training.step.graphs import ClusterRoom, Replayed
from nextword_training.step.objective import Objective
from nextword_training.step.optimizers import Optimizers
from nextword_training.step.working_copy import WorkingCopy


def on_device(blocks: Iterator[NDArray[np.int32]], device: torch.device) -> Iterator[Tensor]:
    """Copy each block of batches to the device asynchronously, and yield its batches one by one."""
    for block in map(torch.from_numpy, blocks):
        staged = block.pin_memory() if device.type == "cuda" else block
        yield from staged.to(device, non_blocking=True)


def can_replay(recipe: Recipe) -> bool:
    """Whether a step fits a CUDA graph. A sampled softmax's shapes vary by batch."""
    return not recipe.sampled_words and (recipe.softmax == "full" or not recipe.samples_inputs)


class Step:
    """Runs a step without synchronising the device, and accumulates its metrics in `totals`."""

    def __init__(
        self, network: Network, recipe: Recipe, ranks: Ranks, own_lanes: int, counts: Tensor
    ) -> None:
        self.network, self.recipe, self.ranks = network, recipe, ranks
        self.optimizers = Optimizers(network, recipe)
        is_narrow = network.compute_dtype == torch.bfloat16 and self.optimizers.has_cpu_kernel
        is_summed = ranks.is_group or recipe.accumulate > 1  # gradients add up in float32
        self._working = WorkingCopy(network, recipe, is_narrow=is_narrow and not is_summed)
        self.objective = Objective(self._working.network, recipe, counts)
        self.room: ClusterRoom | None = None
        output = self._working.network.output
        if (
            ranks.device.type == "cuda"
            and can_replay(recipe)
            and isinstance(output, AdaptiveSoftmax)
        ):
            self.room = ClusterRoom(output, recipe.accumulate, recipe.dropout_samples)
        self.carried = network.blank_state(own_lanes) if recipe.batching == "stream" else ()
        # Sums of this rank's loss, its tokens, gradient norms before clipping, and clipped steps.
        self.totals = torch.zeros(4, dtype=torch.float64, device=ranks.device)
        self._weights = list(self._working.network.parameters())

        device, replay = ranks.device, can_replay(recipe)
        self._sum: GradientSum | None = None
        if ranks.is_group or (device.type == "cuda" and not self.optimizers.is_capturable):
            # One graph collects the gradients, the ranks add them up, and a second one updates.
            is_sampled = bool(recipe.sampled_words)
            self._sum = GradientSum(self._working.network, ranks, is_sampled=is_sampled)
            self._first = Replayed(self._collect, device, replay)
            self._second = Replayed(self._apply_sum, device, self.optimizers.is_capturable)
        else:
            self._first = Replayed(self._whole, device, replay)

    def feed(self, blocks: Iterator[NDArray[np.int32]]) -> Iterator[Tensor]:
        """Yield the batches on the device, having made room for their rare words."""
        return on_device(map(self.room.make, blocks) if self.room else blocks, self.ranks.device)

    def __call__(self, batch: Tensor, rate: float, forcing: float) -> None:
        self._working.refresh()
        self.optimizers.set_rate(rate)
        if self.recipe.samples_inputs:
            self.objective.forcing.fill_(forcing)
        self._first(batch, variant=self.room.rows if self.room else ())
        if self._sum:
            self._sum.add_up()
            self._second()

    def _own_gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights if weight.grad is not None]

    def _whole(self, batch: Tensor) -> None:
        self._backward(batch)
        self._update()

    def _collect(self, batch: Tensor) -> None:
        assert self._sum is not None
        self._backward(batch)
        self._sum.collect(self._own_gradients())
        self._working.network.zero_grad()  # which frees them

    def _apply_sum(self) -> None:
        assert self._sum is not None
        self._sum.deliver()
        self._update()

    def _backward(self, batch: Tensor) -> None:
        self._working.network.zero_grad()
        state = self.carried or self.network.blank_state(batch.shape[2])
        each = -(-batch.shape[2] // self.recipe.accumulate)
        for first in range(0, batch.shape[2], each):
            lanes = slice(first, first + each)
            before = tuple(part[lanes] for part in state)
            loss, sums, after = self.objective(batch[..., lanes].contiguous(), before)
            self.totals[:2] += sums
            loss.backward()
            for old, new in zip(before, after, strict=True):
                old.copy_(new.detach())
        for weight in self._weights:
            if weight.grad is None:  # a user's cell may leave a parameter unused
                weight.grad = torch.zeros_like(weight)
            elif weight.grad.is_sparse:
                weight.grad = weight.grad.to_dense()

    def _update(self) -> None:
        gradients = self._own_gradients()
        norm, limit = self.optimizers.norm(gradients), self.recipe.clip_norm or torch.inf
        self.totals[2:] += torch.stack([norm, norm > limit])
        self.optimizers.step(gradients, (limit / (norm + 1e-6)).clamp(max=1), self._working.copies)
