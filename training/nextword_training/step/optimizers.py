"""The recipe's optimiser, in a form whose rate can change inside a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nextword.neural.layers import LAYER_MATRICES
from nextword.neural.network import Network
from nextword.neural.private_torch import for_each
from nextword_training.recipes.settings import Recipe
from nextword_training.step import update_cpu


class Muon(Optimizer):
    """Nesterov momentum whose update is orthogonalised (Jordan et al., 2024).

    The update is scaled to AdamW's usual size, so that both take one rate. PyTorch's Muon takes
    neither gate-shaped weights nor float32 products, which processors without bf16 need.
    """

    def __init__(self, weights: list[nn.Parameter], decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate = torch.as_tensor(group["lr"])
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 0.05)
                ahead = weight.grad.lerp_(state["momentum"], 0.95)
                matrix = max(ahead.flatten(0, -2), ahead.flatten(1), key=lambda m: min(m.shape))
                update = _orthogonalised(matrix.to(self.dtype)).reshape(weight.shape)
                weight.mul_(1 - rate * group["weight_decay"])
                weight.addcmul_(update, rate, value=-0.2 * max(matrix.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by a quintic Newton-Schulz iteration."""
    if len(matrix) < matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (torch.linalg.vector_norm(matrix) + 1e-12)
    for _ in range(5):
        gram = matrix.T @ matrix
        series = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, matrix, series, beta=3.4445)
    return matrix


def make_optimizers(network: Network, recipe: Recipe, *, fused: bool) -> list[Optimizer]:
    """Return the recipe's optimiser, or for Muon two. `fused` ones can be part of a CUDA graph."""
    named, kind = dict(network.named_parameters()), recipe.optimizer
    parts: list[Optimizer] = []
    if kind == "muon":
        matrices = [name for name in named if name.split(".", 2)[-1] in LAYER_MATRICES]
        weights = [named.pop(name) for name in matrices]
        parts.append(Muon(weights, recipe.weight_decay, network.compute_dtype or torch.float32))
    groups = [
        {"params": [p for name, p in named.items() if name.endswith("bias") == is_bias]}
        | {"weight_decay": 0.0 if is_bias else recipe.weight_decay}
        for is_bias in (False, True)
    ]
    if kind == "sgd":
        return [torch.optim.SGD(groups, fused=fused or None)]
    if kind in ("adagrad", "rmsprop"):
        return [(torch.optim.Adagrad if kind == "adagrad" else torch.optim.RMSprop)(groups)]
    adam = torch.optim.Adam if kind == "adam" else torch.optim.AdamW
    is_captured = fused and network.embedding.is_cuda
    return [*parts, adam(groups, betas=(0.9, 0.99), fused=fused or None, capturable=is_captured)]


class Optimizers:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        device, kind = network.embedding.device, recipe.optimizer
        self.is_capturable = kind in ("sgd", "adam", "adamw", "muon")
        self.has_cpu_kernel = device.type == "cpu" and kind in ("sgd", "adam", "adamw")
        self._weights = list(network.parameters())
        self._is_linear = kind == "sgd" and not recipe.weight_decay  # clip by scaling the rate
        self._rate = torch.zeros((), device=device)
        self._parts = make_optimizers(network, recipe, fused=True)

    def set_rate(self, rate: float) -> None:
        self._rate.fill_(rate)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = self._rate if self.is_capturable else rate

    def norm(self, gradients: list[Tensor]) -> Tensor:
        if self.has_cpu_kernel:
            return update_cpu.total_norm(gradients)
        return torch.nn.utils.get_total_norm(gradients)

    def step(
        self, gradients: list[Tensor], clip_factor: Tensor, copies: dict[Tensor, Tensor]
    ) -> None:
        """Apply `gradients`, given in the weights' order. Only the CPU kernel updates `copies`."""
        if self.has_cpu_kernel:
            by_weight: dict[Tensor, Tensor] = dict(zip(self._weights, gradients, strict=True))
            return update_cpu.update(self._parts[0], by_weight, copies, float(clip_factor))
        if self._is_linear:
            self._rate.mul_(clip_factor)
        elif clip_factor.is_cuda or clip_factor < 1:  # on a GPU, comparing would force a sync
            for_each("mul_", gradients, clip_factor)
        for part in self._parts:
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{key}": value
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        saved: list[dict[str, Any]] = [part.state_dict() | {"state": {}} for part in self._parts]
        for name, value in tensors.items():
            number, index, key = name.split(".")
            saved[int(number)]["state"].setdefault(int(index), {})[key] = value
        for part, state in zip(self._parts, saved, strict=True):
            part.load_state_dict(state)
