"""Replays a function's GPU work as a CUDA graph, so that a step costs one launch."""

from collections.abc import Callable, Hashable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextword.neural.softmax import AdaptiveSoftmax

_ROOM_GRAIN, _SPARE_ROOM = 64, 1.125


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Replayed:
    """Calls `function`, as a CUDA graph if enabled.

    `function` must keep its results in tensors that outlive it, and never synchronise the device.
    The first call with each input shape runs eagerly, which compiles its kernels and creates the
    optimiser's state. The second call is captured. Each `variant` stands for other shapes inside
    the function, and gets a graph of its own; None stands for shapes that are not fixed.
    """

    def __init__(self, function: Callable[..., None], device: torch.device, enabled: bool) -> None:
        self._function, self._device = function, device
        self._enabled = enabled and device.type == "cuda"
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._enabled else None

    def __call__(self, *inputs: Tensor, variant: Hashable = ()) -> None:
        if not self._enabled or variant is None:
            return self._function(*inputs)
        shapes = (variant, *(tensor.shape for tensor in inputs))
        if shapes not in self._inputs:
            self._inputs[shapes] = [tensor.clone() for tensor in inputs]
            return self._warm_up(self._inputs[shapes])
        for static, tensor in zip(self._inputs[shapes], inputs, strict=True):
            static.copy_(tensor)
        if shapes not in self._graphs:
            graph, stream = torch.cuda.CUDAGraph(), _side_stream(self._device)
            # Thread-local, as NCCL's watchdog thread queries the device meanwhile.
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                self._function(*self._inputs[shapes])
            self._graphs[shapes] = graph
        return self._graphs[shapes].replay()

    def _warm_up(self, inputs: list[Tensor]) -> None:
        main, side = torch.cuda.current_stream(self._device), _side_stream(self._device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            self._function(*inputs)
        main.wait_stream(side)


class ClusterRoom:
    """Gives each cluster of an adaptive softmax a fixed number of rows, which no batch exceeds.

    The host counts each batch's rare words before the device gets it. The numbers only grow, and
    leave some room to spare, so that few graphs are captured.
    """

    def __init__(self, output: AdaptiveSoftmax, accumulate: int, samples: int = 1) -> None:
        self._output, self._accumulate, self._samples = output, accumulate, samples
        ranks, cutoffs = output.ranks.cpu().numpy(), output.clusters.cutoffs
        self._clusters = np.searchsorted(cutoffs, ranks, side="right").astype(np.uint8)  # 0: head

    @property
    def rows(self) -> tuple[int, ...] | None:
        return self._output.cluster_rows

    def make(self, block: NDArray[np.int32]) -> NDArray[np.int32]:
        """Make room for a block of batches, and return the block."""
        clusters, lanes = self._clusters[block[:, 1]], block.shape[3]  # (steps, time, lanes)
        parts = np.arange(0, lanes, -(-lanes // self._accumulate))
        needs = [
            self._samples
            * int(np.add.reduceat((clusters == tail).sum(axis=1), parts, axis=1).max())
            for tail in range(1, len(self._output.clusters.cutoffs))
        ]
        rows = self.rows or (0,) * len(needs)
        if not self.rows or any(need > had for need, had in zip(needs, rows, strict=True)):
            roomy = (_ROOM_GRAIN * (int(need * _SPARE_ROOM) // _ROOM_GRAIN + 1) for need in needs)
            self._output.cluster_rows = tuple(map(max, rows, roomy))
        return block
