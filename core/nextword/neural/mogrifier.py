"""Runs a Mogrifier LSTM (Melis et al., 2020) with fused kernels, forward and backward.

Before each step, the input and the state gate each other in turn. With v[0] the input and v[1] the
state, round i computes v[i + 2] = 2 sigmoid(up[i] @ down[i] @ v[i + 1]) * v[i]. The gates read the
last two values, which lie side by side so that this takes one product. `recurrence` describes the
other tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nextword.neural.devices import kernels_for, multiply_into, step_product
from nextword.neural.recurrence import step_tensors


def fused_mogrifier(
    cell: str,
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    factors: Sequence[Tensor],
    *carried: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the outputs and the last memory.

    `weight` is the input's and the state's side by side, `factors` are each round's down and up
    matrix, and `carried` is (hidden, memory, keep, mask), which get no gradient.
    """
    return _Mogrifier.apply(cell, inputs.contiguous(), weight, bias, *carried, *factors)


def _values(inputs: Tensor, reads: Tensor, joined: Tensor, rounds: int) -> list[Tensor]:
    """Return the (time, lanes, width) tensors v, of which the last two are parts of `joined`."""
    first = [inputs, reads[:-1]]
    last = joined.split([part.shape[2] for part in first], 2)
    values = first + [torch.empty_like(first[at % 2]) for at in range(2, rounds)]
    return values + [last[at % 2] for at in range(len(values), rounds + 2)]


class _Mogrifier(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, cell: str, inputs: Tensor, weight: Tensor, bias: Tensor,
        hidden: Tensor, memory: Tensor, keep: Tensor, mask: Tensor, *factors: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        (steps, lanes, width), rounds = inputs.shape, len(factors) // 2
        outputs, reads, memories = step_tensors(inputs, hidden, memory, keep, mask)
        gates, joined = (inputs.new_empty(steps, lanes, size) for size in weight.shape)
        values = _values(inputs, reads, joined, rounds)
        chances = [inputs.new_empty(value.shape) for value in values[2:]]  # the sigmoids' values
        mogrify = kernels_for(inputs, "rounds").bind_forward(factors, values, chances)
        advance = kernels_for(inputs, "cells").bind(
            f"{cell}_forward", gates, memories, keep, mask, outputs, reads
        )
        product = step_product(weight, steps, lanes, bias)
        for step in range(steps):
            mogrify(step)
            if rounds == 1:  # no round has written the state
                joined[step, :, width:] = reads[step]
            product(joined[step], gates[step])
            advance(step)
        ctx.save_for_backward(
            weight, gates, joined, memories, keep, mask, *values, *chances, *factors
        )
        ctx.cell, ctx.rounds = cell, rounds
        ctx.mark_non_differentiable(last_memory := memories[-1].clone())
        return outputs, last_memory

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        weight, gates, joined, memories, keep, mask, *rest = ctx.saved_tensors
        rounds, (steps, lanes, _) = ctx.rounds, gates.shape
        values, chances = rest[: rounds + 2], rest[rounds + 2 : -2 * rounds]
        factors = rest[-2 * rounds :]
        d_gates, d_inputs = torch.empty_like(gates), torch.empty_like(values[0])
        d_logits, d_joined = [torch.empty_like(c) for c in chances], torch.empty_like(joined[0])
        d_read, d_memory = torch.zeros_like(values[1][0]), torch.zeros_like(memories[0])
        gradients = (d_outputs.contiguous(), d_read, d_memory, d_gates)
        retreat = kernels_for(gates, "cells").bind(
            f"{ctx.cell}_backward", gates, memories, keep, mask, *gradients
        )
        unmogrify = kernels_for(gates, "rounds").bind_backward(
            factors, values, chances, d_logits, d_joined, d_inputs, d_read
        )
        product = step_product(weight.T, steps, lanes)
        for step in reversed(range(steps)):
            retreat(step)
            product(d_gates[step], d_joined)
            unmogrify(step)
        d_gates, d_factors = d_gates.flatten(0, 1), []
        for down, up, source, d_logit in zip(
            factors[::2], factors[1::2], values[1:], d_logits, strict=False
        ):
            source, d_logit = source.flatten(0, 1), d_logit.flatten(0, 1)
            d_factors += [(d_logit @ up).T @ source, d_logit.T @ (source @ down.T)]
        d_weight = multiply_into(torch.empty_like(weight), d_gates.T, joined.flatten(0, 1))
        return None, d_inputs, d_weight, d_gates.sum(0), None, None, None, None, *d_factors
