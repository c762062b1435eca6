"""What training minimises: a batch's cross-entropy and the recipe's penalties."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nextword.neural.layers import State
from nextword.neural.network import Network
from nextword.neural.softmax import FullSoftmax, Softmax
from nextword.neural.softmax.sampled import SampledSoftmax
from nextword_training.recipes.settings import Recipe


def unpack(batch: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the inputs, targets, keep flags and loss weights, each (time, lanes)."""
    (inputs, targets), (keep, divisors) = batch[:2].long(), batch[2:].float()
    return inputs, targets, keep, divisors.reciprocal().nan_to_num(posinf=0.0)


def dropout_seed(seed: int, rank: int, step: int) -> int:
    """Dropout follows from the step's number, so a checkpoint needs no random state."""
    return hash((seed, rank, step)) % 2**63


class Loss(NamedTuple):
    value: Tensor  # this rank's part of the step's mean loss, with penalties
    sums: Tensor  # (2,): the nats of this rank's real tokens, and their number; detached
    state: State


class Objective:
    """Never synchronises the device. `counts` are the words' counts in the training text."""

    def __init__(self, network: Network, recipe: Recipe, counts: Tensor) -> None:
        self.network, self.recipe = network, recipe
        self._output: Softmax | SampledSoftmax = network.output
        if recipe.sampled_words and isinstance(self._output, FullSoftmax):
            self._output = SampledSoftmax(self._output, counts, recipe.sampled_words)
        self.forcing = torch.ones((), device=network.embedding.device)  # the share of true inputs

    def __call__(self, batch: Tensor, state: State) -> Loss:
        recipe, samples = self.recipe, self.recipe.dropout_samples
        if samples > 1:  # a lane's copies lie side by side, and begin from one state
            batch = _repeated(batch, samples, 2)
            state = tuple(_repeated(part, samples, 0) for part in state)
        inputs, targets, keep, weights = unpack(batch)
        if recipe.samples_inputs:
            inputs = self.sampled(inputs, keep, state)
        features, state, hidden, dropped = self.network.activations(inputs, state, keep)
        weights = weights.flatten().to(self.network.output.scale) / samples
        loss, losses = self._cross_entropy(features.flatten(0, 1), targets.flatten(), weights)
        state, is_real = tuple(part[::samples] for part in state), weights[::samples] > 0
        shares = weights.view_as(keep) / recipe.layer_dims[-1]
        if recipe.activation_penalty:
            loss = loss + recipe.activation_penalty * _weighted_squares(dropped, shares)
        if recipe.temporal_penalty:
            change = _weighted_squares(hidden.diff(dim=0), (shares * keep)[1:])
            loss = loss + recipe.temporal_penalty * change
        return Loss(loss, torch.stack([losses * is_real, is_real]).sum(1), state)

    def _cross_entropy(
        self, features: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the weighted sum and each token's loss, -log of its samples' mean probability."""
        if (samples := self.recipe.dropout_samples) == 1:
            return self._output.loss(features, targets, weights)
        weights = weights.view(-1, samples)
        stand_in, losses = self._output.loss(features, targets, weights)  # has the right gradient
        losses = math.log(samples) - losses.view_as(weights).neg().logsumexp(1)
        return stand_in - stand_in.detach() + losses @ weights.sum(1), losses

    @torch.no_grad()
    def sampled(self, inputs: Tensor, keep: Tensor, state: State) -> Tensor:
        """Return the inputs with some replaced by the model's own samples (scheduled sampling).

        A window's first token and sentence boundaries are kept, so the targets stay aligned.
        """
        network, inputs = self.network, inputs.clone()
        is_forced = (torch.rand_like(keep) < self.forcing) | (inputs == network.eos_id)
        for step in range(1, len(inputs)):
            features, state = network(inputs[step - 1 : step], state, keep[step - 1 : step])
            cdf = network.output.logprobs(features[0]).exp_().cumsum_(1)
            points = torch.rand_like(cdf[:, -1:]) * cdf[:, -1:]  # one random number per lane
            samples = torch.searchsorted(cdf, points, right=True)[:, 0].clamp(max=len(cdf.T) - 1)
            inputs[step] = torch.where(is_forced[step], inputs[step], samples)
        return inputs


def held_out_sums(network: Network, batch: Tensor, state: State) -> tuple[Tensor, State]:
    """Return a batch's nats under the whole softmax and its tokens, in float64, and the state."""
    inputs, targets, keep, weights = unpack(batch)
    features, state = network(inputs, state, keep)
    logprobs = network.output.target_logprobs(features.flatten(0, 1), targets.flatten())
    is_real = weights.flatten() > 0
    return torch.stack([-logprobs * is_real, is_real]).sum(1, dtype=torch.float64), state


def _repeated(values: Tensor, times: int, axis: int) -> Tensor:
    return torch.stack([values] * times, axis + 1).flatten(axis, axis + 1)


def _weighted_squares(values: Tensor, weights: Tensor) -> Tensor:
    return (values.float().square().sum(2) * weights).sum()
