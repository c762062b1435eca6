"""One time step of a Mogrifier's rounds: two thin products and one Numba kernel for each.

`mogrifier` gives the formula and the shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from nextword.neural.cpu.numerics import F32, as_array, kernel, load, sigmoid, store
from nextword.neural.devices import step_product


def bind_forward(
    factors: Sequence[Tensor], values: list[Tensor], chances: list[Tensor]
) -> Callable[[int], None]:
    """Return a function that fills one step of `values[2:]` and of `chances`."""
    products = [step_product(factor, *values[0].shape[:2]) for factor in factors]
    arrays = [as_array(value) for value in values]
    kept = [as_array(chance) for chance in chances]

    def run(step: int) -> None:
        for at, (down, up) in enumerate(zip(products[::2], products[1::2], strict=True)):
            logits = as_array(up(down(values[at + 1][step], None), None))
            _gate(logits, arrays[at][step], arrays[at + 2][step], kept[at][step])

    return run


def bind_backward(
    factors: Sequence[Tensor], values: list[Tensor], chances: list[Tensor],
    d_logits: list[Tensor], d_joined: Tensor, d_inputs: Tensor, d_read: Tensor,
) -> Callable[[int], None]:  # fmt: skip
    """Return a function that turns `d_joined` into `d_read` and one step of the other gradients."""
    products = [step_product(factor.T, *values[0].shape[:2]) for factor in factors]
    arrays = [list(map(as_array, own)) for own in zip(values[2:], chances, d_logits, strict=True)]
    parts = d_joined.split([d_inputs.shape[2], d_read.shape[1]], 1)

    def run(step: int) -> None:
        d_values = d_inputs[step].copy_(parts[0]), d_read.copy_(parts[1])
        for at in reversed(range(len(chances))):
            _ungate(*(array[step] for array in arrays[at]), as_array(d_values[at % 2]))
            d_narrow = products[2 * at + 1](d_logits[at][step], None)
            d_values[1 - at % 2].add_(products[2 * at](d_narrow, None))

    return run


@kernel
def _gate(logits: Any, before: Any, after: Any, chances: Any) -> None:
    for lane in range(len(logits)):
        logit, old, chance = logits[lane], before[lane], chances[lane]
        new = np.ascontiguousarray(after[lane])  # the same memory, in a type that vectorises
        for unit in range(len(logit)):
            value = sigmoid(load(logit, unit))
            store(chance, unit, value)
            store(new, unit, F32(2) * value * load(old, unit))


@kernel
def _ungate(after: Any, chances: Any, d_logits: Any, d_values: Any) -> None:
    """Fill `d_logits`, and turn the gated value's gradient into that of the value before."""
    for lane in range(len(chances)):
        new, chance = np.ascontiguousarray(after[lane]), chances[lane]
        d_logit, d_value = d_logits[lane], d_values[lane]
        for unit in range(len(chance)):
            value, d = load(chance, unit), load(d_value, unit)
            store(d_logit, unit, d * load(new, unit) * (F32(1) - value))
            store(d_value, unit, F32(2) * d * value)
