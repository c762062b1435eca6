"""Adds up a step's gradients over the ranks, sending as few bytes as the model allows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nextword.neural.network import Network
from nextword.neural.private_torch import for_each
from nextword.neural.softmax import FullSoftmax
from nextword_training.distributed.group import Ranks

# Finding the touched rows makes the host wait for a GPU, which only a large matrix repays.
_LEAST_GPU_VALUES = 1 << 25


class GradientSum:
    """Call `collect`, `add_up` and `deliver` in turn. The first and last can be in CUDA graphs.

    Gradients travel in the type of the network's matrix products. Of a matrix that is read by
    rows, such as an embedding, only the rows that some rank has touched travel, which changes no
    sum. `is_sampled` says that the softmax reads only some of its rows.
    """

    def __init__(self, network: Network, ranks: Ranks, *, is_sampled: bool) -> None:
        self._ranks, self._weights = ranks, list(network.parameters())
        is_shared = ranks.count > 1
        self._dtype = (is_shared and network.compute_dtype) or torch.float32
        by_rows = _read_by_rows(network, is_sampled) if is_shared else []
        self._matrices = {weight: torch.zeros_like(weight) for weight in by_rows}
        dense = [weight for weight in self._weights if weight not in self._matrices]
        sizes = [weight.numel() for weight in dense]
        self._flat = torch.zeros(sum(sizes), dtype=self._dtype, device=ranks.device)
        views = {w: part.view_as(w) for w, part in zip(dense, self._flat.split(sizes), strict=True)}
        self._places = [(views | self._matrices)[weight] for weight in self._weights]
        self._sums = [place.float() for place in self._places]  # a copy only of a narrow one

    def collect(self, gradients: Sequence[Tensor]) -> None:
        """Take this rank's gradients, in the order of the network's parameters."""
        for_each("copy_", self._places, list(gradients))

    def add_up(self) -> None:
        self._ranks.add_up(self._flat)
        for matrix in self._matrices.values():
            is_touched = self._ranks.anywhere((matrix.amax(1) != 0) | (matrix.amin(1) != 0))
            rows = is_touched.nonzero()[:, 0]
            sums = self._ranks.add_up(matrix.index_select(0, rows).to(self._dtype))
            matrix.index_copy_(0, rows, sums.float())

    def deliver(self) -> None:
        """Make the sums the weights' gradients, in float32."""
        for weight, total, place in zip(self._weights, self._sums, self._places, strict=True):
            weight.grad = total if total is place else total.copy_(place)


def _read_by_rows(network: Network, is_sampled: bool) -> list[Tensor]:
    output = network.output
    matrices: list[Tensor] = [] if network.config.tied else [network.embedding]
    if is_sampled and isinstance(output, FullSoftmax):
        matrices.append(output.weight)
    return [m for m in matrices if not m.is_cuda or m.numel() >= _LEAST_GPU_VALUES]
