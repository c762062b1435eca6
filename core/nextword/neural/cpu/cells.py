"""One time step's element-wise work in Numba, for each family; `recurrence` gives the shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from nextword.neural.cpu.numerics import F32, as_array, helper, kernel, load, sigmoid, store, tanh


def bind(name: str, *tensors: Tensor) -> Callable[[int], None]:
    return partial(_KERNELS[name], *map(as_array, tensors))


@helper
def _emit(
    hidden: Any, keep: Any, mask: Any, outputs: Any, reads: Any, step: int, lane: int
) -> None:
    """Write a lane's output, and what the recurrent weights read of it in the next step."""
    output, read, lane_mask = outputs[step, lane], reads[step + 1, lane], mask[lane]
    kept = keep[step + 1, lane]
    for unit in range(len(hidden)):
        store(output, unit, hidden[unit])
        store(read, unit, hidden[unit] * kept * lane_mask[unit])


@helper
def _gather(
    d_hidden: Any, keep: Any, mask: Any, d_outputs: Any, d_read: Any, step: int, lane: int
) -> None:
    """Fill `d_hidden` with the gradient through both of the tensors that `_emit` writes."""
    d_output, d_next, lane_mask = d_outputs[step, lane], d_read[lane], mask[lane]
    kept = keep[step + 1, lane]
    for unit in range(len(d_hidden)):
        d_hidden[unit] = load(d_output, unit) + load(d_next, unit) * kept * lane_mask[unit]


@helper
def store_all(target: Any, source: Any) -> None:
    for index in range(len(target)):
        store(target, index, source[index])


@helper
def _quarters(gates: Any) -> Any:
    units = len(gates) // 4
    return gates, gates[units:], gates[2 * units :], gates[3 * units :]


@helper
def _lstm_gates(gates: Any, active: Any, units: int) -> None:
    for index in range(2 * units):
        active[index] = sigmoid(load(gates, index))
    source, target = gates[2 * units :], active[2 * units :]
    for unit in range(units):
        target[unit] = tanh(load(source, unit))
    source, target = gates[3 * units :], active[3 * units :]
    for unit in range(units):
        target[unit] = sigmoid(load(source, unit))


@kernel
def _lstm_forward(
    is_capped: bool, gates: Any, memories: Any, keep: Any, mask: Any,
    outputs: Any, reads: Any, step: int,
) -> None:  # fmt: skip
    lanes, units = mask.shape
    active, hidden = np.empty(4 * units, np.float32), np.empty(units, np.float32)
    input_gate, forget_gate, candidate, output_gate = _quarters(active)
    for lane in range(lanes):
        _lstm_gates(gates[step, lane], active, units)
        before, after, kept = memories[step, lane], memories[step + 1, lane], keep[step, lane]
        for unit in range(units):
            i, f = input_gate[unit], forget_gate[unit]
            admitted = F32(1) - f if is_capped & (i > F32(1) - f) else i
            after[unit] = f * before[unit] * kept + admitted * candidate[unit]
        for unit in range(units):
            hidden[unit] = output_gate[unit] * tanh(after[unit])
        _emit(hidden, keep, mask, outputs, reads, step, lane)


@kernel
def _lstm_backward(
    is_capped: bool, gates: Any, memories: Any, keep: Any, mask: Any,
    d_outputs: Any, d_read: Any, d_memory: Any, d_gates: Any, step: int,
) -> None:  # fmt: skip
    lanes, units = mask.shape
    active, d_hidden = np.empty(4 * units, np.float32), np.empty(units, np.float32)
    input_gate, forget_gate, candidate, output_gate = _quarters(active)
    for lane in range(lanes):
        _lstm_gates(gates[step, lane], active, units)
        _gather(d_hidden, keep, mask, d_outputs, d_read, step, lane)
        before, after, kept = memories[step, lane], memories[step + 1, lane], keep[step, lane]
        d_cell = d_memory[lane]
        for unit in range(units):  # each part of `active` turns into its gate's gradient
            squashed, o = tanh(after[unit]), output_gate[unit]
            d_cell[unit] += d_hidden[unit] * o * (F32(1) - squashed * squashed)
            output_gate[unit] = d_hidden[unit] * squashed * o * (F32(1) - o)
        for unit in range(units):
            i, f, g, d = input_gate[unit], forget_gate[unit], candidate[unit], d_cell[unit]
            at_cap = is_capped & (i > F32(1) - f)  # then 1 - f stands in for the input gate
            input_gate[unit] = F32(0) if at_cap else d * g * i * (F32(1) - i)
            held = before[unit] * kept - (g if at_cap else F32(0))
            forget_gate[unit] = d * held * f * (F32(1) - f)
            candidate[unit] = d * (F32(1) - f if at_cap else i) * (F32(1) - g * g)
            d_cell[unit] = d * f * kept
        store_all(d_gates[step, lane], active)


@helper
def _gru_gates(gates: Any, recurrent: Any, active: Any, units: int) -> None:
    for index in range(2 * units):
        active[index] = sigmoid(load(gates, index) + load(recurrent, index))
    driven, read, candidate = gates[2 * units :], recurrent[2 * units :], active[2 * units :]
    for unit in range(units):
        candidate[unit] = tanh(load(driven, unit) + active[unit] * load(read, unit))


@kernel
def _gru_forward(
    gates: Any, memories: Any, keep: Any, mask: Any,
    outputs: Any, reads: Any, recurrent: Any, step: int,
) -> None:  # fmt: skip
    lanes, units = mask.shape
    active = np.empty(3 * units, np.float32)
    update, candidate = active[units:], active[2 * units :]
    for lane in range(lanes):
        _gru_gates(gates[step, lane], recurrent[step, lane], active, units)
        before, after, kept = memories[step, lane], memories[step + 1, lane], keep[step, lane]
        for unit in range(units):
            after[unit] = candidate[unit] + update[unit] * (before[unit] * kept - candidate[unit])
        _emit(after, keep, mask, outputs, reads, step, lane)


@kernel
def _gru_backward(
    gates: Any, memories: Any, keep: Any, mask: Any, d_outputs: Any, d_read: Any,
    d_memory: Any, d_gates: Any, recurrent: Any, d_recurrent: Any, step: int,
) -> None:  # fmt: skip
    lanes, units = mask.shape
    active, d_hidden = np.empty(3 * units, np.float32), np.empty(units, np.float32)
    reset, update, candidate = active, active[units:], active[2 * units :]
    for lane in range(lanes):
        _gru_gates(gates[step, lane], recurrent[step, lane], active, units)
        _gather(d_hidden, keep, mask, d_outputs, d_read, step, lane)
        before, d_before, kept = memories[step, lane], d_memory[lane], keep[step, lane]
        read = recurrent[step, lane, 2 * units :]
        for unit in range(units):  # each part of `active` turns into its gate's gradient
            z, n, d = update[unit], candidate[unit], d_hidden[unit] + d_before[unit]
            update[unit] = d * (before[unit] * kept - n) * z * (F32(1) - z)
            candidate[unit] = d * (F32(1) - z) * (F32(1) - n * n)
            d_before[unit] = d * z * kept
        for unit in range(units):
            d_hidden[unit] = candidate[unit] * reset[unit]
            reset[unit] = d_hidden[unit] * load(read, unit) * (F32(1) - reset[unit])
        store_all(d_gates[step, lane], active)
        store_all(d_recurrent[step, lane, : 2 * units], active)
        store_all(d_recurrent[step, lane, 2 * units :], d_hidden)


@kernel
def _elman_forward(
    gates: Any, memories: Any, keep: Any, mask: Any, outputs: Any, reads: Any, step: int
) -> None:
    for lane in range(len(mask)):
        total, after = gates[step, lane], memories[step + 1, lane]
        for unit in range(len(after)):
            after[unit] = tanh(load(total, unit))
        _emit(after, keep, mask, outputs, reads, step, lane)


@kernel
def _elman_backward(
    gates: Any, memories: Any, keep: Any, mask: Any,
    d_outputs: Any, d_read: Any, d_memory: Any, d_gates: Any, step: int,
) -> None:  # fmt: skip
    for lane in range(len(mask)):
        d_hidden, after, d_total = d_memory[lane], memories[step + 1, lane], d_gates[step, lane]
        _gather(d_hidden, keep, mask, d_outputs, d_read, step, lane)
        for unit in range(len(after)):
            store(d_total, unit, d_hidden[unit] * (F32(1) - after[unit] * after[unit]))


_KERNELS: dict[str, Callable[..., None]] = {
    "lstm_forward": partial(_lstm_forward, False),
    "lstm_backward": partial(_lstm_backward, False),
    "capped_forward": partial(_lstm_forward, True),
    "capped_backward": partial(_lstm_backward, True),
    "gru_forward": _gru_forward,
    "gru_backward": _gru_backward,
    "elman_forward": _elman_forward,
    "elman_backward": _elman_backward,
}
