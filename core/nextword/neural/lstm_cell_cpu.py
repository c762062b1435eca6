"""One LSTM step's element-wise work in Numba; `fused_lstm` gives the shapes.

NumPy has no bfloat16, so such tensors arrive as their uint16 bits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit, types
from numba.extending import overload
from torch import Tensor

F32 = np.float32
_FAST = {"contract", "arcp", "nsz"}  # NaN must still spread, so that divergence is seen
_kernel = njit(nogil=True, cache=True, fastmath=_FAST, error_model="numpy")
_helper = njit(fastmath=_FAST, error_model="numpy", forceinline=True)


def bind(kernel: str, *tensors: Tensor) -> Callable[[int], None]:
    bits = [t.view(torch.uint16) if t.dtype == torch.bfloat16 else t for t in tensors]
    arrays = [tensor.detach().numpy() for tensor in bits]
    return partial({"forward": _forward, "backward": _backward}[kernel], *arrays)


def _load(row: Any, index: int) -> Any:
    """`row[index]` as float32; compiled code only."""


def _store(row: Any, index: int, value: Any) -> None:
    """Set `row[index]` from a float32; compiled code only."""


@overload(_load, inline="always")
def _choose_load(row: Any, index: Any) -> Any:
    def widen(row: Any, index: Any) -> Any:
        return np.uint32(np.uint32(row[index]) << np.uint32(16)).view(np.float32)

    def plain(row: Any, index: Any) -> Any:
        return row[index]

    return widen if row.dtype == types.uint16 else plain


@overload(_store, inline="always")
def _choose_store(row: Any, index: Any, value: Any) -> Any:
    def narrow(row: Any, index: Any, value: Any) -> None:
        row[index] = (np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16)

    def plain(row: Any, index: Any, value: Any) -> None:
        row[index] = value

    return narrow if row.dtype == types.uint16 else plain


@_helper
def _sigmoid(x: Any) -> Any:
    """Good to 2e-7. The C library's exp would keep the loops from being vectorised."""
    power = x * F32(-1.4426950408889634)  # exp(-x) = 2 ** power = 2 ** whole * exp(r)
    power = F32(60) if power > F32(60) else power
    power = F32(-60) if power < F32(-60) else power
    whole = np.rint(power)
    r = (power - whole) * F32(0.6931471805599453)
    series = F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720))
    series = F32(1) + r * (F32(1) + r * (F32(1 / 2) + r * (F32(1 / 6) + r * series)))
    exponent = F32(whole + F32(2**23 + 127)).view(np.uint32)  # the sum's low bits are whole + 127
    return F32(1) / (F32(1) + series * np.uint32(exponent << np.uint32(23)).view(np.float32))


@_helper
def _tanh(x: Any) -> Any:
    return F32(2) * _sigmoid(x + x) - F32(1)


@_helper
def _activate(gates: Any, into: Any) -> None:
    """The nonlinearities of one lane's four gates, into a (4, units) scratch array."""
    units = into.shape[1]
    for gate in range(4):
        source, target = gates[gate * units :], into[gate]
        scale, shift = (F32(2), F32(1)) if gate == 2 else (F32(1), F32(0))
        for unit in range(units):
            target[unit] = scale * _sigmoid(scale * _load(source, unit)) - shift


@_kernel
def _forward(
    gates: Any, memories: Any, keep: Any, mask: Any, outputs: Any, reads: Any, step: int
) -> None:
    lanes, units = mask.shape
    active = np.empty((4, units), np.float32)
    admit, forget, new, emit = active[0], active[1], active[2], active[3]
    for lane in range(lanes):
        _activate(gates[step, lane], active)
        before, after, lane_mask = memories[step, lane], memories[step + 1, lane], mask[lane]
        output, read = outputs[step, lane], reads[step + 1, lane]
        kept, kept_next = keep[step, lane], keep[step + 1, lane]
        for unit in range(units):
            after[unit] = forget[unit] * before[unit] * kept + admit[unit] * new[unit]
        for unit in range(units):
            hidden = emit[unit] * _tanh(after[unit])
            _store(output, unit, hidden)
            _store(read, unit, hidden * kept_next * lane_mask[unit])


@_kernel
def _backward(
    gates: Any,
    memories: Any,
    keep: Any,
    mask: Any,
    d_outputs: Any,
    d_read: Any,
    d_memory: Any,
    d_gates: Any,
    step: int,
) -> None:
    lanes, units = mask.shape
    active = np.empty((4, units), np.float32)
    admit, forget, new, emit = active[0], active[1], active[2], active[3]
    for lane in range(lanes):
        _activate(gates[step, lane], active)
        before, after, lane_mask = memories[step, lane], memories[step + 1, lane], mask[lane]
        d_output, d_next, d_cell = d_outputs[step, lane], d_read[lane], d_memory[lane]
        kept, kept_next = keep[step, lane], keep[step + 1, lane]
        for unit in range(units):  # each row of `active` turns into its gate's gradient
            d_hidden = _load(d_output, unit) + _load(d_next, unit) * kept_next * lane_mask[unit]
            squashed, o = _tanh(after[unit]), emit[unit]
            d_cell[unit] += d_hidden * o * (F32(1) - squashed * squashed)
            emit[unit] = d_hidden * squashed * o * (F32(1) - o)
        for unit in range(units):
            i, f, g, d = admit[unit], forget[unit], new[unit], d_cell[unit]
            admit[unit] = d * g * i * (F32(1) - i)
            forget[unit] = d * before[unit] * kept * f * (F32(1) - f)
            new[unit] = d * i * (F32(1) - g * g)
            d_cell[unit] = d * f * kept
        target, source = d_gates[step, lane], active.ravel()
        for index in range(4 * units):
            _store(target, index, source[index])
