"""The LSTM's recurrence as one matrix product and one kernel per step, each way.

Unlike cuDNN's and oneDNN's, it can zero a lane's state in mid-window and mask the state that the
weights read. The memory cell stays in float32 whatever the type of the products.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from nextword.neural.devices import PackedProduct, has_onednn, has_triton, multiply_into

_CELL_MODULES = {"cpu": "nextword.neural.lstm_cell_cpu", "cuda": "nextword.neural.lstm_cell_cuda"}


def can_fuse(driven: Tensor) -> bool:
    return driven.dtype in (torch.float32, torch.bfloat16) and (driven.is_cpu or has_triton(driven))


def _bind(kernel: str, *tensors: Tensor) -> Callable[[int], None]:
    """The device's kernel over `tensors`, as a function of the time step."""
    return import_module(_CELL_MODULES[tensors[0].device.type]).bind(kernel, *tensors)


def _packed(weight: Tensor, gates: Tensor) -> PackedProduct | None:
    """Laying the weight out pays over enough steps and lanes."""
    steps, lanes, _ = gates.shape
    is_worth_it = steps >= 16 and lanes >= 4 and has_onednn(weight)
    return PackedProduct(weight, rows=lanes) if is_worth_it else None


def fused_lstm(
    driven: Tensor,
    weight: Tensor,
    state: tuple[Tensor, ...],
    keep: Tensor | None,
    mask: Tensor | None,
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The outputs and the last state. `driven` is overwritten; no gradient reaches either state."""
    steps, lanes, _ = driven.shape
    hidden, memory = state
    if keep is None:
        keep = memory.new_ones(steps + 1, lanes)
    else:
        keep = torch.nn.functional.pad(keep, (0, 0, 0, 1), value=1.0)
    mask = torch.ones_like(memory) if mask is None else mask
    outputs, memory = _Recurrence.apply(driven, weight, hidden, memory, keep, mask)
    return outputs, (outputs[-1].detach().float(), memory)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        driven: Tensor,
        weight: Tensor,
        hidden: Tensor,
        memory: Tensor,
        keep: Tensor,
        mask: Tensor,
    ) -> tuple[Tensor, Tensor]:
        steps = len(driven)
        gates = driven.data  # before their nonlinearities; nothing else reads `driven` again
        outputs = driven.new_empty(steps, *memory.shape)
        reads = driven.new_empty(steps + 1, *memory.shape)  # what the weights read at each step
        memories = memory.new_empty(steps + 1, *memory.shape)
        reads[0], memories[0] = hidden * keep[0, :, None] * mask, memory
        cell = _bind("forward", gates, memories, keep, mask, outputs, reads)
        transposed, packed = weight.T, _packed(weight, gates)
        for step, (step_gates, read) in enumerate(zip(gates, reads, strict=False)):
            if packed:
                step_gates.add_(packed(read))
            else:
                step_gates.addmm_(read, transposed)
            cell(step)
        ctx.save_for_backward(gates, weight, memories, reads, keep, mask)
        last_memory = memories[-1].clone()
        ctx.mark_non_differentiable(last_memory)
        return outputs, last_memory

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, memories, reads, keep, mask = ctx.saved_tensors
        d_gates = torch.empty_like(gates)
        d_read, d_memory = torch.zeros_like(reads[0]), torch.zeros_like(memories[0])
        gradients = (d_outputs.contiguous(), d_read, d_memory, d_gates)
        cell = _bind("backward", gates, memories, keep, mask, *gradients)
        packed = _packed(weight.T, gates)
        for step, step_d_gates in reversed(list(enumerate(d_gates))):
            cell(step)
            if step and packed:
                d_read.copy_(packed(step_d_gates))
            elif step:
                torch.mm(step_d_gates, weight, out=d_read)
        d_weight = torch.empty_like(weight)
        multiply_into(d_weight, d_gates.flatten(0, 1).T, reads[:-1].flatten(0, 1))
        return d_gates, d_weight, None, None, None, None
