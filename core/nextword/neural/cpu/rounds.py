"""A Mogrifier's rounds in Numba; `mogrifier` gives the formula.

The products are so thin that calling a library would cost more than their arithmetic. Lanes are
independent, so in one call each thread takes its lanes through all the rounds of a step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextword.neural.cpu.cells import store_all
from nextword.neural.cpu.numerics import (
    F32,
    as_array,
    kernel,
    load,
    share_count,
    sigmoid,
    store,
    summing_kernel,
)
from nextword.neural.private_torch import in_parallel

_GROUP = 8  # rows of a factor that one pass over a lane uses


class Rounds:
    """What is kept of each round is (rounds, time, lanes, width), padded to the widest."""

    def __init__(
        self, factors: Sequence[Tensor], inputs: Tensor, reads: Tensor, joined: Tensor
    ) -> None:
        self._shapes, self._reads = [factor.shape for factor in factors], reads[:-1]
        rounds, rank, widest = (
            len(factors) // 2,
            len(factors[0]),
            max(inputs.shape[2], reads.shape[2]),
        )
        padded = torch.zeros(len(factors), rank + -rank % _GROUP, widest)  # up ones are transposed
        for at, factor in enumerate(factors):
            rows = factor.T if at % 2 else factor
            padded[at, :rank, : rows.shape[1]] = rows
        self._values, chances, self._narrow = (
            inputs.new_empty(rounds, *inputs.shape[:2], size) for size in (widest, widest, rank)
        )
        self._kept = padded, self._values, chances
        self.forward = _bind(_forward, *self._kept, self._narrow, inputs, reads, joined)

    def bind_backward(
        self, d_joined: Tensor, d_inputs: Tensor, d_read: Tensor
    ) -> Callable[[int], None]:
        self._d_logits, self._d_narrow = map(torch.empty_like, (self._values, self._narrow))
        gradients = self._d_logits, self._d_narrow, d_joined, d_inputs, d_read
        return _bind(_backward, *self._kept, *gradients)

    def factor_gradients(self) -> list[Tensor]:
        sources, gradients = [self._reads, *self._values], []
        for at, (down, up) in enumerate(zip(self._shapes[::2], self._shapes[1::2], strict=True)):
            source, narrow, d_narrow, d_logits = (
                each[at].flatten(0, 1)
                for each in (sources, self._narrow, self._d_narrow, self._d_logits)
            )
            gradients += [d_narrow.T @ source[:, : down[1]], d_logits[:, : up[0]].T @ narrow]
        return gradients


def _bind(function: Any, factors: Tensor, values: Tensor, *more: Tensor) -> Callable[[int], None]:
    arrays, lanes = list(map(as_array, (factors, values, *more))), values.shape[2]
    shares = min(lanes, share_count(lanes * factors.numel() // 16))

    def run(step: int) -> None:
        def work(share: int) -> None:
            function(*arrays, step, share * lanes // shares, (share + 1) * lanes // shares)

        in_parallel(work, shares) if shares > 1 else work(0)

    return run


@summing_kernel
def _narrow(wide: Any, matrix: Any, width: int, narrow: Any) -> None:
    """Set `narrow` to wide @ matrix.T, over the first `width` columns."""
    for first in range(0, len(matrix), _GROUP):
        rows = matrix[first:]
        for lane in range(len(wide)):
            a = b = c = d = e = f = g = h = F32(0)
            for unit in range(width):
                x = wide[lane, unit]
                a, b = a + x * rows[0, unit], b + x * rows[1, unit]
                c, d = c + x * rows[2, unit], d + x * rows[3, unit]
                e, f = e + x * rows[4, unit], f + x * rows[5, unit]
                g, h = g + x * rows[6, unit], h + x * rows[7, unit]
            for at, total in enumerate((a, b, c, d, e, f, g, h)):
                narrow[lane, first + at] = total


@kernel
def _add_widened(narrow: Any, matrix: Any, width: int, wide: Any) -> None:
    """Add narrow @ matrix to the first `width` columns of `wide`."""
    for first in range(0, len(matrix), _GROUP):
        rows = matrix[first:]
        for lane in range(len(wide)):
            a, b, c, d, e, f, g, h = narrow[lane, first : first + _GROUP]
            for unit in range(width):
                low = a * rows[0, unit] + b * rows[1, unit] + c * rows[2, unit] + d * rows[3, unit]
                top = e * rows[4, unit] + f * rows[5, unit] + g * rows[6, unit] + h * rows[7, unit]
                wide[lane, unit] += low + top


@kernel
def _load_all(target: Any, source: Any) -> None:
    for index in range(len(source)):
        target[index] = load(source, index)


@kernel
def _forward(
    factors: Any, values: Any, chances: Any, narrows: Any,
    inputs: Any, reads: Any, joined: Any, step: int, first: int, end: int,
) -> None:  # fmt: skip
    widths, lanes = (inputs.shape[2], reads.shape[2]), end - first
    pair, narrow = np.empty((2, lanes, max(widths)), F32), np.empty((lanes, factors.shape[1]), F32)
    for lane in range(lanes):
        _load_all(pair[0, lane], inputs[step, first + lane])
        _load_all(pair[1, lane], reads[step, first + lane])
    for at in range(len(values)):
        gated, width, logits = pair[at % 2], widths[at % 2], np.zeros_like(pair[0])
        _narrow(pair[1 - at % 2], factors[2 * at], widths[1 - at % 2], narrow)
        _add_widened(narrow, factors[2 * at + 1], width, logits)
        for lane in range(lanes):
            logit, value, chance = logits[lane], gated[lane], chances[at, step, first + lane]
            for unit in range(width):
                share = sigmoid(logit[unit])
                store(chance, unit, share)
                value[unit] *= F32(2) * share
            store_all(values[at, step, first + lane, :width], value)
            store_all(narrows[at, step, first + lane], narrow[lane])
    for lane in range(lanes):
        store_all(joined[step, first + lane, : widths[0]], pair[0, lane])
        store_all(joined[step, first + lane, widths[0] :], pair[1, lane])


@kernel
def _backward(
    factors: Any, values: Any, chances: Any, d_logits: Any, d_narrows: Any,
    d_joined: Any, d_inputs: Any, d_read: Any, step: int, first: int, end: int,
) -> None:  # fmt: skip
    widths, lanes = (d_inputs.shape[2], d_read.shape[1]), end - first
    d_pair, d_wide = np.empty((2, lanes, max(widths)), F32), np.empty((lanes, max(widths)), F32)
    d_narrow = np.empty((lanes, factors.shape[1]), F32)
    for lane in range(lanes):
        _load_all(d_pair[0, lane], d_joined[first + lane, : widths[0]])
        _load_all(d_pair[1, lane], d_joined[first + lane, widths[0] :])
    for at in range(len(values) - 1, -1, -1):
        width = widths[at % 2]
        for lane in range(lanes):
            value, chance = values[at, step, first + lane], chances[at, step, first + lane]
            d_logit, d_value = d_wide[lane], d_pair[at % 2, lane]
            for unit in range(width):
                d_logit[unit] = d_value[unit] * load(value, unit) * (F32(1) - load(chance, unit))
                d_value[unit] *= F32(2) * load(chance, unit)
            store_all(d_logits[at, step, first + lane, :width], d_logit)
        _narrow(d_wide, factors[2 * at + 1], width, d_narrow)
        _add_widened(d_narrow, factors[2 * at], widths[1 - at % 2], d_pair[1 - at % 2])
        for lane in range(lanes):
            store_all(d_narrows[at, step, first + lane], d_narrow[lane])
    for lane in range(lanes):
        store_all(d_inputs[step, first + lane], d_pair[0, lane])
        store_all(d_read[first + lane], d_pair[1, lane])
