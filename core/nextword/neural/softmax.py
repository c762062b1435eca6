"""Output layers: from (tokens, width) features to probabilities over the vocabulary."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nextword.errors import UserError
from nextword.neural.devices import has_triton, multiply_into

NEVER = -1e4  # a bias whose word gets a probability, and so a gradient, of exactly 0


def _row_blocks(features: Tensor, vocab_size: int) -> Iterator[slice]:
    """Even blocks of rows, so that the logits of a large batch never exist all at once."""
    most = max(64, (2**29 if features.is_cuda else 2**24) // vocab_size)
    blocks = max(1, -(-len(features) // most))
    rows = max(1, -(-len(features) // (8 * blocks))) * 8
    return (slice(start, start + rows) for start in range(0, len(features), rows))


class Softmax(nn.Module):
    """`scale` is the inverse temperature, set after training."""

    scale: Tensor

    def __init__(self, vocab_size: int, bos_id: int) -> None:
        super().__init__()
        self.vocab_size, self.bos_id = vocab_size, bos_id
        self.register_buffer("scale", torch.ones(()))

    def start_from(self, counts: Tensor, *, unigram_bias: bool) -> None:
        """Take what a fresh layer needs from the training text's word counts."""
        raise NotImplementedError

    def logprobs(self, features: Tensor) -> Tensor:
        """(tokens, vocabulary), at least in float32."""
        raise NotImplementedError

    def target_logprobs(self, features: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum of the tokens' losses, and each token's own loss, detached."""
        losses = -self.target_logprobs(features, targets)
        return (losses * weights).sum(), losses.detach()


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

    def target_logprobs(self, features: Tensor, targets: Tensor) -> Tensor:
        blocks = _row_blocks(features, self.vocab_size)
        picked = [self.logprobs(features[rows]).gather(1, targets[rows, None]) for rows in blocks]
        return torch.cat(picked)[:, 0]

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return _CrossEntropy.apply(features, self.weight, self.bias, targets, weights)


class _CrossEntropy(torch.autograd.Function):
    """Takes the gradients along with the loss, in one block of logits that is reused in place.

    The logits' gradient is (probabilities - one-hot) * weights. The weights are applied to the
    narrow side of each product, so the softmax is the only element-wise pass over the block.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight, bias = weight.to(features.dtype), bias.to(features.dtype)
        narrow_weights = weights.to(features.dtype)
        weighted = features * narrow_weights[:, None]
        d_features, d_weight, d_bias = map(torch.empty_like, (features, weight, bias[None]))
        losses, block = torch.empty_like(weights), None
        for rows in _row_blocks(features, len(weight)):
            part, earlier = features[rows], 0 if block is None else 1
            block = part.new_empty(len(part), len(weight)) if block is None else block[: len(part)]
            multiply_into(block, part, weight.T, bias)
            _gradient_in_place(block, targets[rows], losses[rows])
            multiply_into(d_features[rows], block, weight)
            multiply_into(d_weight, block.T, weighted[rows], d_weight if earlier else None)
            d_bias.addmm_(narrow_weights[None, rows], block, beta=earlier)
        ctx.save_for_backward(d_features.mul_(narrow_weights[:, None]), d_weight, d_bias[0])
        ctx.mark_non_differentiable(losses)
        return losses @ weights, losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        d_features, d_weight, d_bias = ctx.saved_tensors
        return d_features * d_loss, _widened(d_weight, d_loss), _widened(d_bias, d_loss), None, None


def _widened(values: Tensor, factor: Tensor) -> Tensor:
    """The product in the factor's type. A GPU casts as it multiplies; a CPU would copy twice."""
    if values.is_cpu:
        return values.to(factor.dtype, copy=True).mul_(factor)
    return values * factor[None]


def _gradient_in_place(logits: Tensor, targets: Tensor, losses: Tensor) -> None:
    """Replace `logits` by (probabilities - one-hot), and fill `losses`."""
    if has_triton(logits):
        from nextword.neural.softmax_cuda import gradient_in_place

        return gradient_in_place(logits, targets, losses)
    wanted = torch.arange(len(targets), device=targets.device), targets
    chances = torch.softmax(logits, 1, out=logits)[wanted]
    logits[wanted] = chances - 1  # `scatter_` would copy all of a bf16 block to float32 and back
    losses.copy_(chances).clamp_(min=1e-37).log_().neg_()


class AdaptiveSoftmax(Softmax):
    """Grave et al.'s (2017) clusters, over the words in falling frequency and without `<s>`."""

    ranks: Tensor

    def __init__(self, width: int, vocab_size: int, bos_id: int, cutoffs: tuple[int, ...]) -> None:
        super().__init__(vocab_size, bos_id)
        usable = [rank for rank in cutoffs if rank < vocab_size - 1]
        if not usable:
            raise UserError(
                f"The vocabulary's {vocab_size:,} words end before the first of cutoffs="
                f"{','.join(map(str, cutoffs))}; lower it, or set softmax=full."
            )
        narrowing = min(2.0, width ** (1 / (len(usable) + 1)))  # no cluster is left without width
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

    def _autocast(self, features: Tensor) -> torch.autocast:
        is_narrow = features.dtype == torch.bfloat16
        return torch.autocast(features.device.type, torch.bfloat16, enabled=is_narrow)

    def _widen(self, features: Tensor) -> Tensor:
        return features.to(self.scale.dtype) * self.scale

    def logprobs(self, features: Tensor) -> Tensor:
        logprobs = self.clusters.log_prob(self._widen(features))[:, self.ranks]
        logprobs[:, self.bos_id] = NEVER
        return logprobs

    def target_logprobs(self, features: Tensor, targets: Tensor) -> Tensor:
        clusters, ranks, wide = self.clusters, self.ranks[targets], self.scale.dtype
        with self._autocast(features):
            features, slots = self._widen(features), ranks.clone()
            within = features.new_zeros(len(features))
            for index, tail in enumerate(clusters.tail):
                low, high = clusters.cutoffs[index : index + 2]
                members = ((ranks >= low) & (ranks < high)).nonzero()[:, 0]
                slots[members] = clusters.shortlist_size + index
                for rows in _row_blocks(members, high - low):
                    chosen = members[rows]
                    logprobs = tail(features[chosen]).log_softmax(1, dtype=wide)
                    within[chosen] = logprobs.gather(1, ranks[chosen, None] - low)[:, 0]
            head = clusters.head(features).log_softmax(1, dtype=wide)
        return head.gather(1, slots[:, None])[:, 0] + within
