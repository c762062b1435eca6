"""Dynamic evaluation (Krause et al., 2018): score a segment, then take a step on its loss.

A row's step is its gradient over the root mean square length of its recent gradients, so no
training text is needed. Of a matrix with a row for each word, a step moves only a few rows.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from nextword.errors import UserError
from nextword.neural.cpu.numerics import F32, as_array, kernel, share_count
from nextword.neural.cpu.softmax import gradient_in_place
from nextword.neural.devices import has_onednn
from nextword.neural.network import Network
from nextword.neural.private_torch import in_parallel, onednn_linear
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import AdaptSettings

_SURE_MASS = 0.02  # a word whose probabilities in a segment add up to this is always updated
_KEPT = 0.998  # of the squared gradients at each step, so a long text adapts as a short one does


class DynamicScorer:
    """Scores a text in order, with a copy of the network that learns from what it has scored."""

    @torch.inference_mode(False)
    def __init__(self, network: Network, settings: AdaptSettings, is_stream: bool) -> None:
        self._network = deepcopy(network).requires_grad_()
        self._settings, self._is_stream, stored = settings, is_stream, network.weights()
        self._weights = [
            _Moving(name, weight, stored[name]) for name, weight in self._network.named_parameters()
        ]
        self._hidden, self._random = network.blank_state(1), np.random.default_rng(0)
        # The token before the current segment, and those of its tokens that have been scored.
        self._held = np.array([network.eos_id])

    @torch.inference_mode(False)
    def __call__(self, ids: Ids, _: NDArray[np.int64]) -> Logprobs:
        """Segments run on from one call to the next, so it does not matter how a text is cut."""
        size, scored = self._settings.dynamic_segment, len(self._held) - 1
        text = np.concatenate([self._held, ids])
        tokens = torch.from_numpy(text).to(self._network.embedding.device)[:, None]
        losses = tokens.new_empty(len(text) - 1, dtype=torch.float32)
        for start in range(0, len(losses), size):
            with torch.set_grad_enabled(start + size <= len(losses)):
                losses[start : start + size] = self._segment(tokens[start : start + size + 1])
        self._held = text[len(losses) // size * size :]
        if not losses.isfinite().all():
            rate = self._settings.dynamic_rate
            raise UserError(f"The weights diverged at dynamic_rate={rate}; give a lower rate.")
        return -losses[scored:].cpu().numpy()

    def _segment(self, tokens: Tensor) -> Tensor:
        """Return the losses of all tokens but the first. With gradients on, then learn them."""
        network, inputs, targets = self._network, tokens[:-1], tokens[1:, 0]
        keep = None if self._is_stream else (inputs != network.eos_id).float()
        features, hidden = network(inputs, self._hidden, keep)
        losses, pulls = features.new_zeros(len(targets)), []
        for places, *layer in network.output.layers_for(features[:, 0], targets):
            own, pull = self._cross_entropy(*layer)
            losses[places] += own
            pulls += [pair for pair in pull if pair[0].requires_grad]
        if torch.is_grad_enabled():
            tensors, gradients = zip(*pulls, strict=True)
            torch.autograd.backward(tensors, gradients)
            self._hidden = tuple(part.detach() for part in hidden)
            for weight in self._weights:
                weight.step(self._settings.dynamic_rate, self._settings.dynamic_decay)
        return losses

    def _cross_entropy(
        self, inputs: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the losses, and tensors paired with the gradients of the losses' sum.

        Only the rows of the targets, of likely words, and of a sample of the others get one, which
        spares two of the three large products. The inputs' gradient is an unbiased estimate.
        """
        with torch.no_grad():
            losses, errors, masses = _softmax_errors(inputs, weight, bias, targets)
        if not torch.is_grad_enabled():
            return losses, []
        chances = (masses / _SURE_MASS).clamp_(max=1).index_fill_(0, targets, 1)
        uniforms = torch.from_numpy(self._random.random(len(chances), np.float32))
        rows = (uniforms.to(chances.device) < chances).nonzero()[:, 0]
        vectors, errors = embedding(rows, weight, sparse=True), errors[:, rows]
        d_inputs, d_vectors = errors / chances[rows] @ vectors.detach(), errors.T @ inputs.detach()
        return losses, [(inputs, d_inputs), (vectors, d_vectors), (bias, masses)]


def _softmax_errors(
    inputs: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each token's loss, (probabilities - one-hot), and that matrix's sum over tokens."""
    if has_onednn(inputs):
        errors, losses = onednn_linear(inputs, weight, None), torch.empty(len(inputs))
        sums = gradient_in_place(errors, bias, targets, torch.ones(len(inputs)), losses)
        return losses, errors, sums
    logprobs = torch.addmm(bias, inputs, weight.T).log_softmax(1)
    wanted, errors = (torch.arange(len(targets), device=targets.device), targets), logprobs.exp()
    errors[wanted] -= 1
    return -logprobs[wanted], errors, errors.sum(0)


def pace_of(name: str, stored: Tensor) -> tuple[float, float]:
    """Return the length of a row's usual step, and the share of the mean gradient that damps it.

    The length is in the parameter's own units, so that one rate suits models of any scale.
    """
    if name.startswith("output.") and stored.dim() == 1:
        return 0.08, 0.2  # a word's bias is in nats
    size = float(torch.linalg.vector_norm(stored)) / stored.numel() ** 0.5
    return (0.4 if name.startswith(("embedding", "output.")) else 0.1) * size, 1.0


class _Moving:
    """A parameter, its stored value, and a decaying sum of each row's squared gradients."""

    def __init__(self, name: str, weight: Tensor, origin: Tensor) -> None:
        self._weight, (self._pace, self._damping) = weight, pace_of(name, origin)
        self._origin = origin.view(-1, origin.shape[-1] if origin.dim() > 1 else 1)
        self._squares, self._steps = origin.new_zeros(len(self._origin)), 0.0
        self._all_rows = torch.arange(len(self._origin), device=origin.device)

    def step(self, rate: float, decay: float) -> None:
        """Step against the gradient, which is used up, and towards the stored value."""
        gradient, self._weight.grad = self._weight.grad, None
        squares, self._steps = self._squares.mul_(_KEPT), self._steps * _KEPT + 1
        if gradient is None:
            return
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, gradient = gradient.indices()[0], gradient.values()
            lengths = squares.index_add_(0, rows, _squared_lengths(gradient))[rows].sqrt_()
        else:
            rows, gradient = self._all_rows, gradient.reshape(self._origin.shape).contiguous()
            lengths = squares.add_(_squared_lengths(gradient)).sqrt()
        lengths += self._damping * squares.mean().sqrt() + 1e-20
        factors = lengths.reciprocal_().mul_(rate * self._pace * self._steps**0.5)
        weight = self._weight.data.view(self._origin.shape)
        if weight.is_cpu:
            arrays = [as_array(each) for each in (weight, self._origin, gradient, rows, factors)]
            shares = share_count(gradient.numel())
            in_parallel(lambda share: _step(*arrays, F32(decay), shares, share), shares)
        else:
            pulled = weight[rows].lerp_(self._origin[rows], decay)
            weight[rows] = pulled.addcmul_(gradient, factors[:, None], value=-1)


def _squared_lengths(rows: Tensor) -> Tensor:
    return (torch.linalg.vector_norm(rows, dim=1) if rows.shape[1] > 1 else rows[:, 0]).square()


@kernel
def _step(
    weights: Any,
    origins: Any,
    gradients: Any,
    rows: Any,
    factors: Any,
    decay: Any,
    shares: int,
    share: int,
) -> None:
    for at in range(share * len(rows) // shares, (share + 1) * len(rows) // shares):
        weight, origin, gradient = weights[rows[at]], origins[rows[at]], gradients[at]
        factor = factors[at]
        for column in range(len(gradient)):
            weight[column] += decay * (origin[column] - weight[column]) - factor * gradient[column]
