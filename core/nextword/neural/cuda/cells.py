# mypy: disable-error-code="no-untyped-def"
"""One LSTM step's element-wise work in Triton; `recurrence` gives the shapes.

Triton reads a kernel's annotations as its own types, so only compile-time constants have them.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor


def bind(name: str, *tensors: Tensor) -> Callable[[int], None]:
    lanes, units = tensors[3].shape
    # Small blocks spread a small step over the whole GPU; large ones load 16 bytes per thread.
    block = 128 if lanes * units < 2**16 else 512 if lanes * units < 2**19 else 1024
    cell, direction = name.split("_")
    kernel = {"forward": _forward, "backward": _backward}[direction]
    launch = kernel[lanes, triton.cdiv(units, block)]

    def run(step: int) -> None:
        with torch.cuda.device_of(tensors[0]):
            launch(*tensors, step, lanes, UNITS=units, BLOCK=block, IS_CAPPED=cell == "capped")

    return run


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _place(step, lanes, UNITS: tl.constexpr, BLOCK: tl.constexpr):
    """Return this program's lane, its row in (time x lanes), its units, and their bounds mask."""
    lane = tl.program_id(0)
    unit = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    return lane, step.to(tl.int64) * lanes + lane, unit, unit < UNITS


@triton.jit
def _activate(gates, inside, UNITS: tl.constexpr):
    input_gate = tl.sigmoid(tl.load(gates, inside).to(tl.float32))
    forget_gate = tl.sigmoid(tl.load(gates + UNITS, inside).to(tl.float32))
    candidate = _tanh(tl.load(gates + 2 * UNITS, inside).to(tl.float32))
    output_gate = tl.sigmoid(tl.load(gates + 3 * UNITS, inside).to(tl.float32))
    return input_gate, forget_gate, candidate, output_gate


@triton.jit(do_not_specialize=["step", "lanes"])
def _forward(
    gates, memories, keep, mask, outputs, reads, step, lanes,
    UNITS: tl.constexpr, BLOCK: tl.constexpr, IS_CAPPED: tl.constexpr,
):  # fmt: skip
    lane, row, unit, inside = _place(step, lanes, UNITS, BLOCK)
    now, then = row * UNITS + unit, (row + lanes) * UNITS + unit
    before = tl.load(memories + now, inside) * tl.load(keep + row)
    passed = tl.load(mask + lane * UNITS + unit, inside) * tl.load(keep + row + lanes)
    input_gate, forget_gate, candidate, output_gate = _activate(
        gates + row * 4 * UNITS + unit, inside, UNITS
    )
    if IS_CAPPED:
        input_gate = tl.minimum(input_gate, 1 - forget_gate)
    after = forget_gate * before + input_gate * candidate
    hidden = output_gate * _tanh(after)
    tl.store(memories + then, after, inside)
    tl.store(outputs + now, hidden, inside)
    tl.store(reads + then, hidden * passed, inside)


@triton.jit(do_not_specialize=["step", "lanes"])
def _backward(
    gates, memories, keep, mask, d_outputs, d_read, d_memory, d_gates, step, lanes,
    UNITS: tl.constexpr, BLOCK: tl.constexpr, IS_CAPPED: tl.constexpr,
):  # fmt: skip
    lane, row, unit, inside = _place(step, lanes, UNITS, BLOCK)
    now, here, first_gate = row * UNITS + unit, lane * UNITS + unit, row * 4 * UNITS + unit
    kept = tl.load(keep + row)
    before = tl.load(memories + now, inside) * kept
    squashed = _tanh(tl.load(memories + (row + lanes) * UNITS + unit, inside))
    passed = tl.load(mask + here, inside) * tl.load(keep + row + lanes)
    input_gate, forget_gate, candidate, output_gate = _activate(gates + first_gate, inside, UNITS)
    d_hidden = tl.load(d_outputs + now, inside) + tl.load(d_read + here, inside) * passed
    d_cell = tl.load(d_memory + here, inside) + d_hidden * output_gate * (1 - squashed * squashed)
    tl.store(d_memory + here, d_cell * forget_gate * kept, inside)
    target, by_input, by_forget = d_gates + first_gate, candidate, before
    if IS_CAPPED:
        at_cap = input_gate > 1 - forget_gate  # then 1 - f stands in for the input gate
        by_input = tl.where(at_cap, 0.0, candidate)
        by_forget = tl.where(at_cap, before - candidate, before)
        input_gate = tl.minimum(input_gate, 1 - forget_gate)
    tl.store(target, d_cell * by_input * input_gate * (1 - input_gate), inside)
    tl.store(target + UNITS, d_cell * by_forget * forget_gate * (1 - forget_gate), inside)
    tl.store(target + 2 * UNITS, d_cell * input_gate * (1 - candidate * candidate), inside)
    tl.store(target + 3 * UNITS, d_hidden * squashed * output_gate * (1 - output_gate), inside)
