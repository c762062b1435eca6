"""Runs a recurrent layer as one matrix product and one kernel per step, forward and backward.

Unlike cuDNN and oneDNN, it can zero a lane's state within a window, and apply dropout to the state
that the recurrent weights read. `memory` is an LSTM's cell state, and the other families' hidden
state. It stays in float32 whatever the type of the products.
"""

from typing import Any

import torch
from torch import Tensor

from nextword.neural.config import NetworkConfig
from nextword.neural.devices import has_triton, kernels_for, multiply_into, step_product


def can_fuse(config: NetworkConfig, inputs: Tensor) -> bool:
    has_cell = inputs.is_cpu or (has_triton(inputs) and config.family == "lstm")
    is_float = inputs.dtype in (torch.float32, torch.bfloat16)
    return has_cell and is_float and config.nonlinearity == "tanh"


def carried_tensors(
    state: tuple[Tensor, ...], steps: int, keep: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the hidden state, the memory, `keep` with a further row of ones, and the mask."""
    memory = state[-1].contiguous()
    if keep is None:
        keep = memory.new_ones(steps + 1, len(memory))
    else:
        keep = torch.nn.functional.pad(keep, (0, 0, 0, 1), value=1.0)
    return state[0], memory, keep, torch.ones_like(memory) if mask is None else mask


def step_tensors(
    like: Tensor, hidden: Tensor, memory: Tensor, keep: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Allocate the outputs, what the recurrent weights read at each step, and the memories."""
    steps = len(like)
    reads, memories = (part.new_empty(steps + 1, *memory.shape) for part in (like, memory))
    reads[0], memories[0] = hidden * keep[0, :, None] * mask, memory
    return like.new_empty(steps, *memory.shape), reads, memories


def fused_recurrence(
    cell: str, driven: Tensor, weight: Tensor, *carried: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs and the last memory. Overwrites `driven`; no state gets a gradient."""
    return _Recurrence.apply(driven, weight, *carried, cell)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, driven: Tensor, weight: Tensor,
        hidden: Tensor, memory: Tensor, keep: Tensor, mask: Tensor, cell: str,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        gates = driven.data  # pre-activations, summed in place: nothing else reads `driven`
        outputs, reads, memories = step_tensors(driven, hidden, memory, keep, mask)
        # A GRU's reset gate scales the recurrent product, so that is not added into the gates.
        apart = [torch.zeros_like(gates)] if cell == "gru" else []
        run = kernels_for(gates, "cells").bind(
            f"{cell}_forward", gates, memories, keep, mask, outputs, reads, *apart
        )
        add_product = step_product(weight, *gates.shape[:2], adds=True)
        for step, (sums, read) in enumerate(zip([gates, *apart][-1], reads, strict=False)):
            add_product(read, sums)
            run(step)
        ctx.save_for_backward(gates, weight, memories, reads, keep, mask, *apart)
        ctx.cell = cell
        last_memory = memories[-1].clone()
        ctx.mark_non_differentiable(last_memory)
        return outputs, last_memory

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, memories, reads, keep, mask, *apart = ctx.saved_tensors
        d_gates = d_products = torch.empty_like(gates)
        if apart:
            apart.append(d_products := torch.empty_like(gates))
        d_read, d_memory = torch.zeros_like(reads[0]), torch.zeros_like(memories[0])
        gradients = (d_outputs.contiguous(), d_read, d_memory, d_gates)
        run = kernels_for(gates, "cells").bind(
            f"{ctx.cell}_backward", gates, memories, keep, mask, *gradients, *apart
        )
        product = step_product(weight.T, *gates.shape[:2])
        for step, d_product in reversed(list(enumerate(d_products))):
            run(step)
            if step:
                product(d_product, d_read)
        d_weight = torch.empty_like(weight)
        multiply_into(d_weight, d_products.flatten(0, 1).T, reads[:-1].flatten(0, 1))
        return d_gates, d_weight, None, None, None, None, None
