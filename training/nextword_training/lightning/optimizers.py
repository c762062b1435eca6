"""A recipe's optimiser and schedule in the form that Lightning's automatic optimisation takes."""

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from nextword.neural.network import Network
from nextword_training.recipes.settings import Recipe
from nextword_training.step.optimizers import make_optimizers


def scheduled_optimizer(network: Network, recipe: Recipe, rate: Callable[[int], float]) -> Any:
    """`rate` gives each step's learning rate. Lightning cannot clip for a fused optimiser."""
    parts = make_optimizers(network, recipe, fused=False)
    optimizer = Joined(parts) if parts[1:] else parts[0]
    for group in optimizer.param_groups:
        group["lr"] = recipe.peak_rate
    scheduler = LambdaLR(optimizer, lambda step: rate(step) / recipe.peak_rate)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class Joined(Optimizer):
    """Several optimisers as one, which holds their groups and their state."""

    def __init__(self, parts: list[Optimizer]) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self._parts = parts

    def step(self, closure: Any = None) -> Any:
        loss, groups = closure() if closure else None, iter(self.param_groups)
        for part in self._parts:  # loading a checkpoint replaces the groups and the state
            part.param_groups, part.state = [next(groups) for _ in part.param_groups], self.state
            part.step()
        return loss
