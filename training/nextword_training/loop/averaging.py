"""The running mean of a network's weights."""

from torch import Tensor

from nextword.neural.private_torch import for_each
from nextword_training.loop.schedule import Position

Weights = dict[str, Tensor]


def copy_of(weights: Weights) -> Weights:
    return {name: weight.clone() for name, weight in weights.items()}


def add_to_mean(mean: Weights | None, weights: Weights, at: Position) -> Weights:
    """Count this step in `at`, and return the new mean, which overwrites the old one."""
    at.averaged_steps += 1
    mean = mean or copy_of(weights)
    names = [name for name, weight in weights.items() if weight.is_floating_point()]
    means, latest = ([group[name] for name in names] for group in (mean, weights))
    for_each("lerp_", means, latest, 1 / at.averaged_steps)
    return mean
