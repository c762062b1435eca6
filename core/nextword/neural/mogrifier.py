"""Runs a Mogrifier LSTM (Melis et al., 2020) with fused kernels, forward and backward.

Before each step, the input and the state gate each other in turn. With v[0] the input and v[1] the
state, round i computes v[i + 2] = 2 sigmoid(up[i] @ down[i] @ v[i + 1]) * v[i]. The gates read the
last two values, which lie side by side so that this takes one product. `recurrence` describes the
other tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from nextword.neural.devices import kernels_for, multiply_into, step_product
from nextword.neural.recurrence import step_tensors


class Rounds(Protocol):
    """A device's rounds over one window, built from (factors, inputs, reads, joined)."""

    def forward(self, step: int) -> None:
        """Fill this step of `joined` with the last two values, from `inputs` and `reads`."""

    def bind_backward(
        self, d_joined: Tensor, d_inputs: Tensor, d_read: Tensor
    ) -> Callable[[int], None]:
        """Return a function that turns a step's `d_joined` into its `d_inputs` and `d_read`."""

    def factor_gradients(self) -> list[Tensor]:
        """Call this after every step's backward pass."""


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


class _Mogrifier(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, cell: str, inputs: Tensor, weight: Tensor, bias: Tensor,
        hidden: Tensor, memory: Tensor, keep: Tensor, mask: Tensor, *factors: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        steps, lanes, _ = inputs.shape
        outputs, reads, memories = step_tensors(inputs, hidden, memory, keep, mask)
        gates, joined = (inputs.new_empty(steps, lanes, size) for size in weight.shape)
        rounds: Rounds = kernels_for(inputs, "rounds").Rounds(factors, inputs, reads, joined)
        advance = kernels_for(inputs, "cells").bind(
            f"{cell}_forward", gates, memories, keep, mask, outputs, reads
        )
        product = step_product(weight, steps, lanes, bias)
        for step in range(steps):
            rounds.forward(step)
            product(joined[step], gates[step])
            advance(step)
        ctx.save_for_backward(inputs, weight, gates, joined, memories, keep, mask)
        ctx.cell, ctx.rounds = cell, rounds
        ctx.mark_non_differentiable(last_memory := memories[-1].clone())
        return outputs, last_memory

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, gates, joined, memories, keep, mask = ctx.saved_tensors
        d_gates, d_joined, d_inputs = map(torch.empty_like, (gates, joined[0], inputs))
        d_read, d_memory = gates.new_zeros(mask.shape), torch.zeros_like(memories[0])
        gradients = (d_outputs.contiguous(), d_read, d_memory, d_gates)
        retreat = kernels_for(gates, "cells").bind(
            f"{ctx.cell}_backward", gates, memories, keep, mask, *gradients
        )
        undo_rounds = ctx.rounds.bind_backward(d_joined, d_inputs, d_read)
        product = step_product(weight.T, *gates.shape[:2])
        for step in reversed(range(len(gates))):
            retreat(step)
            product(d_gates[step], d_joined)
            undo_rounds(step)
        d_gates, d_factors = d_gates.flatten(0, 1), ctx.rounds.factor_gradients()
        d_weight = multiply_into(torch.empty_like(weight), d_gates.T, joined.flatten(0, 1))
        return None, d_inputs, d_weight, d_gates.sum(0), None, None, None, None, *d_factors
