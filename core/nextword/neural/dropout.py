"""Dropout, with a mask for each step or one for them all."""

import math

import numpy as np
import torch
from torch import Tensor


def dropout_mask(shape: tuple[int, ...], rate: float, like: Tensor) -> Tensor:
    """Zeros at `rate`, and elsewhere the factor that keeps the mean at 1, in float32."""
    if not like.is_cpu:
        return torch.rand(shape, device=like.device).ge_(rate).div_(1 - rate)
    # Torch's CPU generator takes 10 ns a number, so it only seeds one that takes 0.3 ns.
    size, generator = math.prod(shape), np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-size // 4)).view(np.uint16)[:size].reshape(shape)
    return torch.from_numpy((draws >= round(rate * 2**16)) * np.float32(1 / (1 - rate)))


def dropout(values: Tensor, rate: float, *, locked: bool = False) -> Tensor:
    """With `locked`, every index of the first axis (time) gets the same mask."""
    if not rate:
        return values
    if not locked and not values.is_cpu:
        return torch.nn.functional.dropout(values, rate)
    return values * dropout_mask(values.shape[locked:], rate, values).to(values.dtype)
