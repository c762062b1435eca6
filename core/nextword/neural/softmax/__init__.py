"""Output layers: from (tokens, width) features to probabilities over the vocabulary."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from nextword.errors import UserError
from nextword.neural.softmax.losses import cross_entropy, sample_weights, target_losses

NEVER = -1e4  # a word with this bias has a probability, and so a gradient, of exactly 0
# The rows of the tokens that a layer serves, their inputs, its weight and bias, and their classes.
Layer = tuple[slice | Tensor, Tensor, Tensor, Tensor, Tensor]


class Softmax(nn.Module):
    """`scale` is the inverse temperature, set after training."""

    scale: Tensor
    is_sparse = True  # whether looking up the output's rows gives a sparse gradient

    def __init__(self, vocab_size: int, bos_id: int) -> None:
        super().__init__()
        self.vocab_size, self.bos_id = vocab_size, bos_id
        self.register_buffer("scale", torch.ones(()))

    def start_from(self, counts: Tensor, *, unigram_bias: bool) -> None:
        """Initialise a new layer from the training text's word counts."""
        raise NotImplementedError

    def logprobs(self, features: Tensor) -> Tensor:
        """Return (tokens, vocabulary) log-probabilities, in float32 or wider."""
        raise NotImplementedError

    def target_logprobs(self, features: Tensor, targets: Tensor) -> Tensor:
        logprobs = self.scale.new_zeros(len(targets))
        for rows, inputs, weight, bias, classes in self.layers_for(features, targets):
            logprobs[rows] -= target_losses(inputs.to(features.dtype), weight, bias, classes)
        return logprobs

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `cross_entropy` does, for this layer."""
        raise NotImplementedError

    def layers_for(self, features: Tensor, targets: Tensor) -> Iterator[Layer]:
        """Yield the plain softmax layers whose losses add up to those of the targets."""
        raise NotImplementedError


class FullSoftmax(Softmax):
    def __init__(self, weight: nn.Parameter, bos_id: int) -> None:
        super().__init__(len(weight), bos_id)
        self.weight = weight
        self.bias = nn.Parameter(torch.full((len(weight),), NEVER))

    @torch.no_grad()
    def start_from(self, counts: Tensor, *, unigram_bias: bool) -> None:
        logs = (counts + 0.5).log()
        self.bias.copy_(logs - logs.mean() if unigram_bias else torch.zeros_like(logs))
        self.bias[self.bos_id] = NEVER

    def logprobs(self, features: Tensor) -> Tensor:
        dtype = features.dtype
        bias, weight = (self.bias * self.scale).to(dtype), self.weight.to(dtype)
        logits = torch.addmm(bias, features * self.scale, weight.T)
        return logits.log_softmax(1, dtype=self.bias.dtype)

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return cross_entropy(features, self.weight, self.bias, targets, weights)

    def layers_for(self, features: Tensor, targets: Tensor) -> Iterator[Layer]:
        yield slice(None), features * self.scale, self.weight, self.bias * self.scale, targets


class AdaptiveSoftmax(Softmax):
    """Grave et al.'s (2017) clusters, over the words in falling frequency and without `<s>`."""

    ranks: Tensor
    # With these, `loss` gives each tail that many rows, so no shape depends on the targets.
    cluster_rows: tuple[int, ...] | None = None

    def __init__(self, width: int, vocab_size: int, bos_id: int, cutoffs: tuple[int, ...]) -> None:
        super().__init__(vocab_size, bos_id)
        usable = [rank for rank in cutoffs if rank < vocab_size - 1]
        if not usable:
            raise UserError(
                f"The vocabulary's {vocab_size:,} words end before the first of cutoffs="
                f"{','.join(map(str, cutoffs))}; lower it, or set softmax=full."
            )
        narrowing = min(2.0, width ** (1 / (len(usable) + 1)))  # keeps every tail's width above 0
        self.clusters = nn.AdaptiveLogSoftmaxWithLoss(
            width, vocab_size - 1, usable, div_value=narrowing, head_bias=True
        )
        self.register_buffer("ranks", torch.zeros(vocab_size, dtype=torch.int64))

    @torch.no_grad()
    def start_from(self, counts: Tensor, *, unigram_bias: bool) -> None:
        counts = counts.index_fill(0, torch.tensor(self.bos_id), -1)
        falling, ids = counts.sort(descending=True, stable=True)
        self.ranks[ids] = torch.arange(len(ids))
        self.ranks[self.bos_id] = 0
        head, *tails = (falling[:-1] + 0.5).tensor_split(self.clusters.cutoffs[:-1])
        logs = torch.cat([head, torch.stack([tail.sum() for tail in tails])]).log()
        self.clusters.head.bias.copy_((logs - logs.mean()) * unigram_bias)

    def _widen(self, features: Tensor) -> Tensor:
        return features.to(self.scale.dtype) * self.scale

    def logprobs(self, features: Tensor) -> Tensor:
        logprobs = self.clusters.log_prob(self._widen(features))[:, self.ranks]
        logprobs[:, self.bos_id] = NEVER
        return logprobs

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Every tail takes part, so that every weight has a gradient on every rank."""
        if weights.ndim == 2:  # a sample's share depends on its loss in the head and in its tail
            with torch.no_grad():
                _, losses = self.loss(features, targets, weights.flatten())
            weights = sample_weights(weights, losses)
        head, cutoffs = self.clusters.head, self.clusters.cutoffs
        ranks, flags, classes = self._split(targets)
        aligned = partial(self._aligned, features.dtype)
        loss, losses = cross_entropy(features, *aligned(head.weight, head.bias), classes, weights)
        tails: Any = self.clusters.tail
        for index, (narrow, words) in enumerate(tails):
            members, is_real = _members(
                flags[index], self.cluster_rows and self.cluster_rows[index]
            )
            weight, bias = aligned(words.weight, head.bias.new_zeros(len(words.weight)))
            part, own = cross_entropy(
                linear(features.index_select(0, members), narrow.weight.to(features.dtype)),
                weight,
                bias,
                (ranks[members] - cutoffs[index]) * is_real,
                weights[members] * is_real,
            )
            loss, losses = loss + part, losses.index_add(0, members, own * is_real)
        return loss, losses

    def layers_for(self, features: Tensor, targets: Tensor) -> Iterator[Layer]:
        features, head = self._widen(features), self.clusters.head
        ranks, flags, classes = self._split(targets)
        yield slice(None), features, head.weight, head.bias, classes
        tails: Any = self.clusters.tail
        for (narrow, words), is_member, first in zip(
            tails, flags, self.clusters.cutoffs, strict=False
        ):
            if len(members := is_member.nonzero()[:, 0]):
                bias = features.new_zeros(len(words.weight))
                yield members, narrow(features[members]), words.weight, bias, ranks[members] - first

    def _split(self, targets: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """Return the targets' ranks, which of them each tail has, and their classes in the head."""
        cutoffs, ranks = self.clusters.cutoffs, self.ranks[targets]
        flags, classes = [(ranks >= low) & (ranks < high) for low, high in pairwise(cutoffs)], ranks
        for index, is_member in enumerate(flags):
            classes = classes.masked_fill(is_member, cutoffs[0] + index)
        return ranks, flags, classes

    def _aligned(self, dtype: torch.dtype, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Pad the classes to a multiple of 16 for a GPU, whose fastest products need that."""
        if not self.cluster_rows or not (extra := -len(weight) % 16):
            return weight, bias
        return pad(weight.to(dtype), (0, 0, 0, extra)), pad(bias, (0, extra), value=NEVER)


def _members(flags: Tensor, rows: Any) -> tuple[Tensor, Tensor]:
    """Return the flagged places, padded with zeros to `rows`, and which of them are real.

    Without `rows` it waits for the device to count them. It then rounds the count up, as oneDNN
    compiles a kernel for each.
    """
    count, places = flags.sum(), torch.arange(len(flags), device=flags.device)
    rows = rows or 32 * max(1, -(-int(count) // 32))
    slots = (flags.cumsum(0) - 1).masked_fill(~flags, rows)  # the others share a spare slot
    members = places.new_zeros(rows + 1).scatter_(0, slots, places)[:rows]
    return members, torch.arange(rows, device=flags.device) < count
