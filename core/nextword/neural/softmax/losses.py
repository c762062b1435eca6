"""An output layer's loss and its gradients, without ever holding all of a batch's logits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from nextword.neural.cpu import softmax
from nextword.neural.devices import has_triton, multiply_into


def row_blocks(features: Tensor, vocab_size: int) -> Iterator[slice]:
    """Split the rows into blocks of about equal size, whose logits take bounded memory."""
    most = max(64, (2**29 if features.is_cuda else 2**24) // vocab_size)
    blocks = max(1, -(-len(features) // most))
    rows = max(1, -(-len(features) // (8 * blocks))) * 8
    return (slice(start, start + rows) for start in range(0, len(features), rows))


def has_cpu_kernel(features: Tensor) -> bool:
    return features.is_cpu and features.dtype in (torch.float32, torch.bfloat16)


def target_losses(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Return each token's loss, in the bias's type. It is differentiable unless under `no_grad`."""
    weight, targets, losses = weight.to(features.dtype), targets.contiguous(), []
    for rows in row_blocks(features, len(weight)):
        if has_cpu_kernel(features) and not torch.is_grad_enabled():
            logits = features.new_empty(len(features[rows]), len(weight))
            multiply_into(logits, features[rows], weight.T)
            losses.append(softmax.target_losses(logits, bias, targets[rows]))
        else:
            logits = torch.addmm(bias.to(features.dtype), features[rows], weight.T)
            logprobs = logits.log_softmax(1, dtype=bias.dtype)
            losses.append(-logprobs.gather(1, targets[rows, None])[:, 0])
    return torch.cat(losses)


def cross_entropy(
    features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of the rows' losses, and each row's loss, detached.

    `weights` of (tokens, samples) say that adjacent rows are samples of one token. They are then
    replaced by `sample_weights`.
    """
    by_token = weights.view(len(weights), -1)
    return _CrossEntropy.apply(features, weight, bias, targets, by_token, torch.is_grad_enabled())


def sample_weights(weights: Tensor, losses: Tensor) -> Tensor:
    """Divide each token's weight among its samples by their probabilities, and flatten the result.

    The weighted losses then have the gradient of -log of the samples' mean probability.
    """
    return (weights.sum(1, keepdim=True) * losses.view_as(weights).neg().softmax(1)).flatten()


class _CrossEntropy(torch.autograd.Function):
    """Computes the gradients in the forward pass, reusing one block of logits in place.

    The logits' gradient is (probabilities - one-hot) * weights. The token weights multiply the
    features, which are narrower, so the softmax is the only element-wise pass over the block.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor,
        targets: Tensor, by_token: Tensor, needs_gradients: bool,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        on_cpu, samples = has_cpu_kernel(features), by_token.shape[1]
        weight, bias = weight.to(features.dtype), bias if on_cpu else bias.to(features.dtype)
        d_features, d_weight, d_bias = map(torch.empty_like, (features, weight, bias))
        weights = by_token.flatten().clone()
        losses, block = torch.empty_like(weights), None
        for tokens in row_blocks(by_token, samples * len(weight)):
            rows = slice(samples * tokens.start, samples * tokens.stop)
            part, is_first = features[rows], block is None
            block = part.new_empty(len(part), len(weight)) if block is None else block[: len(part)]
            multiply_into(block, part, weight.T, None if on_cpu else bias)
            if on_cpu:
                sums = softmax.gradient_in_place(
                    block, bias, targets[rows], weights[rows], losses[rows]
                )
            else:
                _gradient_in_place(block, targets[rows], losses[rows])
            if samples > 1:
                weights[rows] = sample_weights(by_token[tokens], losses[rows])
            if not needs_gradients:
                continue
            narrow = weights[rows, None].to(features.dtype)
            if samples > 1 or not on_cpu:
                sums = (narrow.T @ block)[0].to(bias.dtype)
            d_bias = sums if is_first else d_bias + sums
            multiply_into(d_features[rows], block, weight).mul_(narrow)
            multiply_into(d_weight, block.T, part * narrow, None if is_first else d_weight)
        ctx.save_for_backward(d_features, d_weight, d_bias)
        ctx.mark_non_differentiable(losses)
        return losses @ weights, losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        d_features, d_weight, d_bias = ctx.saved_tensors
        if d_loss.is_cpu and d_loss == 1:  # on a GPU, the comparison would force a sync
            return d_features, d_weight, d_bias, None, None, None
        factor = d_loss[None]  # unlike a scalar, a vector promotes the product to its dtype
        return d_features * d_loss, d_weight * factor, d_bias * factor, None, None, None


def _gradient_in_place(logits: Tensor, targets: Tensor, losses: Tensor) -> None:
    """Replace `logits` by (probabilities - one-hot), and fill `losses`."""
    if has_triton(logits):
        from nextword.neural.cuda.softmax import gradient_in_place

        return gradient_in_place(logits, targets, losses)
    wanted = torch.arange(len(targets), device=targets.device), targets
    chances = torch.softmax(logits, 1, out=logits)[wanted]
    logits[wanted] = chances - 1
    losses.copy_(chances).clamp_(min=1e-37).log_().neg_()
