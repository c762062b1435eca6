"""Dropout whose mask is shared along some axes."""

import torch
from torch import Tensor


def dropout_mask(shape: tuple[int, ...], rate: float, like: Tensor) -> Tensor:
    """Zeros at `rate`, and elsewhere the factor that keeps the mean at 1, in float32."""
    return torch.rand(shape, device=like.device).ge_(rate).div_(1 - rate)


def dropout(values: Tensor, rate: float, *, locked: bool = False) -> Tensor:
    """With `locked`, every index of the first axis (time) gets the same mask."""
    if not rate:
        return values
    if not locked:
        return torch.nn.functional.dropout(values, rate)
    return values * dropout_mask(values.shape[1:], rate, values).to(values.dtype)
