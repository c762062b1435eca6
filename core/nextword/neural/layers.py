"""Hidden layers. Inputs and outputs are (time, lanes, width); states are (lanes, width).

Weights keep gates and window positions on axes of their own, so that a network can be widened
by padding every axis. Gates are in PyTorch's order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from nextword.neural.config import NetworkConfig
from nextword.neural.devices import is_faster_by_onednn
from nextword.neural.dropout import dropout, dropout_mask
from nextword.neural.mogrifier import fused_mogrifier
from nextword.neural.recurrence import can_fuse, carried_tensors, fused_recurrence

State = tuple[Tensor, ...]
LAYER_MATRICES = ("input_weight", "hidden_weight")  # a user's cell may have further parameters
NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
}


class Dense(nn.Module):
    """A feed-forward layer over `positions` inputs side by side."""

    state_size = 0

    def __init__(self, config: NetworkConfig, inputs: int, units: int, positions: int = 1) -> None:
        super().__init__()
        self.nonlinearity = NONLINEARITIES[config.nonlinearity]
        self.input_weight = nn.Parameter(torch.zeros(units, positions, inputs))
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, inputs: Tensor, *_: Any) -> tuple[Tensor, State]:
        weight, bias = self.input_weight.flatten(1).to(inputs.dtype), self.bias.to(inputs.dtype)
        return self.nonlinearity(linear(inputs, weight, bias)), ()


class Recurrent(nn.Module):
    """A subclass supplies `gates`, `state_size` and `cell`. `families.FAMILIES` lists them."""

    gates: ClassVar[int]
    state_size: ClassVar[int] = 1  # tensors in a state; the first is the output
    kernel_name: ClassVar[str]  # names the fused kernels and ONNX operator that compute `cell`

    @property
    def fast_path(self) -> str | None:
        """`kernel_name` if this very class declares it. A subclass may compute something else."""
        return vars(type(self)).get("kernel_name")

    def __init__(self, config: NetworkConfig, inputs: int, units: int) -> None:
        super().__init__()
        self.config = config
        self.input_weight = nn.Parameter(torch.zeros(self.gates, units, inputs))
        self.hidden_weight = nn.Parameter(torch.zeros(self.gates, units, units))
        self.bias = nn.Parameter(torch.zeros(self.gates, units))
        self.factors = nn.ParameterList(map(torch.zeros, config.factor_shapes(inputs, units)))

    def cell(self, driven: Tensor, recurrent: Tensor, state: State) -> State:
        """Return the next state, output first. `driven` is W x + b, and `recurrent` is U h."""
        raise NotImplementedError

    def forward(
        self, inputs: Tensor, state: State, keep: Tensor | None, plain: bool
    ) -> tuple[Tensor, State]:
        """Run all time steps. Where `keep` (time, lanes) is 0, zero the state before that step."""
        dtype, config = inputs.dtype, self.config
        weight, bias = self.input_weight.flatten(0, 1).to(dtype), self.bias.flatten().to(dtype)
        hidden_weight, mask = self.hidden_weight.flatten(0, 1).to(dtype), None
        if self.training:
            hidden_weight = dropout(hidden_weight, config.weight_dropout)
            if config.state_dropout:
                mask = dropout_mask(state[0].shape, config.state_dropout, inputs)
        # One step of a Mogrifier does not repay laying out its weights for the fused kernels.
        is_brief = config.mogrifier_rounds and len(inputs) == 1
        if not (plain or is_brief) and self.fast_path and can_fuse(config, inputs):
            cell = "capped" if config.capped_input_gate else self.fast_path
            carried = carried_tensors(state, len(inputs), keep, mask)
            if config.mogrifier_rounds:
                joined = torch.cat([weight, hidden_weight], 1)
                factors = [factor.to(dtype) for factor in self.factors]
                outputs, memory = fused_mogrifier(cell, inputs, joined, bias, factors, *carried)
            else:
                driven = _driven(inputs, weight, bias, plain)
                outputs, memory = fused_recurrence(cell, driven, hidden_weight, *carried)
            return outputs, (outputs[-1].detach().float(), memory)[-len(state) :]

        product: Callable[[Tensor], Tensor] = partial(linear, weight=hidden_weight)
        if hidden_weight.requires_grad and torch.is_grad_enabled() and not plain:
            product = _deferring_product(hidden_weight)
        steps = inputs if config.mogrifier_rounds else _driven(inputs, weight, bias, plain)
        rows = []
        for step, driven in enumerate(steps.unbind()):
            if keep is not None:
                state = tuple(part * keep[step, :, None] for part in state)
            read = (state[0] if mask is None else state[0] * mask).to(dtype)
            if config.mogrifier_rounds:
                gated, read = self.mogrify(driven, read)
                driven = linear(gated, weight, bias)
            state = self.cell(driven.to(state[0].dtype), product(read).to(state[0].dtype), state)
            rows.append(state[0])
        return torch.stack(rows).to(dtype), state

    def mogrify(self, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return one step's input and state after they have gated each other, the input first."""
        values, factors = [inputs, hidden], [factor.to(inputs.dtype) for factor in self.factors]
        for at, (down, up) in enumerate(zip(factors[::2], factors[1::2], strict=True)):
            logits = linear(linear(values[1 - at % 2], down), up)
            values[at % 2] = 2 * logits.sigmoid() * values[at % 2]
        return values[0], values[1]


def _driven(inputs: Tensor, weight: Tensor, bias: Tensor, plain: bool) -> Tensor:
    """Return W x + b for all steps, as (time, lanes, gates * units)."""
    if not plain and is_faster_by_onednn(rows := inputs.flatten(0, 1)):
        return linear(rows.to_mkldnn(), weight, bias).to_dense().unflatten(0, inputs.shape[:2])
    return linear(inputs, weight, bias)


class Elman(Recurrent):
    gates, kernel_name = 1, "elman"

    def cell(self, driven: Tensor, recurrent: Tensor, state: State) -> State:
        return (NONLINEARITIES[self.config.nonlinearity](driven + recurrent),)


class Gru(Recurrent):
    gates, kernel_name = 3, "gru"

    def cell(self, driven: Tensor, recurrent: Tensor, state: State) -> State:
        sizes = [2 * state[0].shape[1], state[0].shape[1]]
        gates_x, candidate_x = driven.split(sizes, 1)
        gates_h, candidate_h = recurrent.split(sizes, 1)
        reset, update = torch.sigmoid(gates_x + gates_h).chunk(2, 1)
        return (torch.lerp(torch.tanh(candidate_x + reset * candidate_h), state[0], update),)


class Lstm(Recurrent):
    gates, state_size, kernel_name = 4, 2, "lstm"

    def cell(self, driven: Tensor, recurrent: Tensor, state: State) -> State:
        input_gate, forget_gate, candidate, output_gate = (driven + recurrent).chunk(4, 1)
        input_gate, forget_gate = input_gate.sigmoid(), forget_gate.sigmoid()
        if self.config.capped_input_gate:
            input_gate = torch.minimum(input_gate, 1 - forget_gate)
        memory = forget_gate * state[1] + input_gate * candidate.tanh()
        return output_gate.sigmoid() * memory.tanh(), memory


def _deferring_product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Return `x -> x @ weight.T`, whose weight gradient is one product over all time steps.

    Autograd alone would form and add up a weight-sized gradient at every step.
    """
    pairs: list[tuple[Tensor, Tensor]] = []
    shared = _CollectSteps.apply(weight, pairs)
    return lambda inputs: _StepProduct.apply(inputs, shared, pairs)


class _CollectSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.pairs = pairs
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        inputs, gradients = (torch.cat(column) for column in zip(*ctx.pairs, strict=True))
        ctx.pairs.clear()
        return gradients.T @ inputs, None


class _StepProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, pairs: list[Any]) -> Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(inputs, weight)
        return linear(inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        inputs, weight = ctx.saved_tensors
        ctx.pairs.append((inputs, gradient))
        return gradient @ weight, None, None
