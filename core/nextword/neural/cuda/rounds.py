# mypy: disable-error-code="no-untyped-def"
"""A Mogrifier's rounds in Triton; `mogrifier` gives the formula.

A step is bound by the number of its kernels. So each round's two matrices are multiplied out once
for all steps, and one kernel computes both a round's product and its gate. Every tensor that a
kernel gets is (lanes, width), with a stride of its own where it may be part of a wider one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


class Rounds:
    def __init__(
        self, factors: Sequence[Tensor], inputs: Tensor, reads: Tensor, joined: Tensor
    ) -> None:
        self._pairs = list(zip(factors[::2], factors[1::2], strict=True))
        self._transposed = [down.T @ up.T for down, up in self._pairs]
        first, rounds = [inputs, reads[:-1]], len(self._pairs)
        self._last = joined.split([part.shape[2] for part in first], 2)
        self._values = first + [torch.empty_like(first[at % 2]) for at in range(2, rounds)]
        self._values += [self._last[at % 2] for at in range(len(self._values), rounds + 2)]
        self._chances = [inputs.new_empty(value.shape) for value in self._values[2:]]

    def forward(self, step: int) -> None:
        for at, matrix in enumerate(self._transposed):
            before, source, after = (value[step] for value in self._values[at : at + 3])
            _launch(_gate, source, matrix, len(matrix), before, after, self._chances[at][step])
        if len(self._pairs) == 1:  # no round has written the state
            self._last[1][step] = self._values[1][step]

    def bind_backward(
        self, d_joined: Tensor, d_inputs: Tensor, d_read: Tensor
    ) -> Callable[[int], None]:
        """One kernel adds what the next round passes back to a value, and undoes its gate."""
        matrices = [up @ down for down, up in self._pairs]
        d_values = d_joined.split([d_inputs.shape[2], d_read.shape[1]], 1)
        self._d_logits = d_logits = [torch.empty_like(chance) for chance in self._chances]

        def run(step: int) -> None:
            passed = d_logits[-1][step], matrices[-1], 0  # nothing, as no round follows the last
            for at in reversed(range(len(matrices))):
                d_after, d_logit = d_values[at % 2], d_logits[at][step]
                d_before = d_after if at else d_inputs[step]
                gate = self._values[at + 2][step], self._chances[at][step], d_logit
                _launch(_ungate, *passed, d_after, d_before, *gate)
                passed = d_logit, matrices[at], len(matrices[at])
            _launch(_add_product, *passed, d_values[1], d_read)

        return run

    def factor_gradients(self) -> list[Tensor]:
        gradients = []
        for at, (down, up) in enumerate(self._pairs):
            source, d_logit = self._values[at + 1].flatten(0, 1), self._d_logits[at].flatten(0, 1)
            gradients += [(d_logit @ up).T @ source, d_logit.T @ (source @ down.T)]
        return gradients


def _launch(kernel: Any, source: Tensor, matrix: Tensor, depth: int, *tensors: Tensor) -> None:
    """Run `kernel` over the tiles of `tensors`, each of which it gets as a pointer and a stride."""
    lanes, width = tensors[0].shape
    # Small tiles spread a small step over the whole GPU. Either size fits 64 KB of shared memory.
    tile = 32 if lanes * width < 2**18 else 64
    strided = [part for tensor in (source, *tensors) for part in (tensor, tensor.stride(0))]
    with torch.cuda.device_of(source):
        kernel[triton.cdiv(lanes, tile), triton.cdiv(width, tile)](
            matrix, depth, lanes, width, *strided,
            TILE=tile, DEPTH=8192 // (tile * source.element_size()), num_warps=4, num_stages=4,
        )  # fmt: skip


@triton.jit
def _tile_product(
    source, stride, matrix, depth, lanes, width, TILE: tl.constexpr, DEPTH: tl.constexpr
):
    """Return this program's tile of source @ matrix, its lanes, its units and their bounds mask."""
    lane = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    unit = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(source + lane * stride + across, (lane < lanes) & (across < depth), 0.0)
        right = tl.load(matrix + down * width + unit, (down < depth) & (unit < width), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")  # float32 stays exact
    return total, lane, unit, (lane < lanes) & (unit < width)


@triton.jit(do_not_specialize=["lanes"])
def _gate(
    matrix, depth, lanes, width, source, source_stride, before, before_stride,
    after, after_stride, chances, chances_stride, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    logits, lane, unit, inside = _tile_product(
        source, source_stride, matrix, depth, lanes, width, TILE, DEPTH
    )
    chance = tl.sigmoid(logits)
    old = tl.load(before + lane * before_stride + unit, inside).to(tl.float32)
    tl.store(chances + lane * chances_stride + unit, chance, inside)
    tl.store(after + lane * after_stride + unit, 2 * chance * old, inside)


@triton.jit(do_not_specialize=["lanes"])
def _ungate(
    matrix, depth, lanes, width, source, source_stride, d_after, d_after_stride,
    d_before, d_before_stride, after, after_stride, chances, chances_stride,
    d_logits, d_logits_stride, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    d_new, lane, unit, inside = _tile_product(
        source, source_stride, matrix, depth, lanes, width, TILE, DEPTH
    )
    d_new += tl.load(d_after + lane * d_after_stride + unit, inside).to(tl.float32)
    new = tl.load(after + lane * after_stride + unit, inside).to(tl.float32)
    chance = tl.load(chances + lane * chances_stride + unit, inside).to(tl.float32)
    tl.store(d_logits + lane * d_logits_stride + unit, d_new * new * (1 - chance), inside)
    tl.debug_barrier()  # `d_before` may be `d_after`, which every thread must have read
    tl.store(d_before + lane * d_before_stride + unit, 2 * d_new * chance, inside)


@triton.jit(do_not_specialize=["lanes"])
def _add_product(
    matrix, depth, lanes, width, source, source_stride, start, start_stride, out, out_stride,
    TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    total, lane, unit, inside = _tile_product(
        source, source_stride, matrix, depth, lanes, width, TILE, DEPTH
    )
    total += tl.load(start + lane * start_stride + unit, inside).to(tl.float32)
    tl.store(out + lane * out_stride + unit, total, inside)
