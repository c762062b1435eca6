"""The product of float32 inputs and 8-bit weights, in tiles whose sums stay in registers.

Weights lie in panels of `PANEL` rows, column by column, so one load serves many outputs and no sum
runs across a vector. Every output adds its terms in one order, whatever the number of lanes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from nextword.jit import kernel

PANEL = 64

Floats = NDArray[np.float32]

_LANES = 4  # that share each load and widening of the weights


def _tile(rows: int, lanes: int) -> Any:
    """Return an intrinsic that fills `outputs` for `lanes` lanes and `rows` rows of one panel."""

    @intrinsic
    def tile(_: Any, arrays: Any, lane: Any, row: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            inputs, panels, scales, bias, outputs = (
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True)
            )
            floats, codes = ir.VectorType(ir.FloatType(), rows), ir.VectorType(ir.IntType(8), rows)
            columns, width = (builder.extract_value(each.shape, 1) for each in (inputs, outputs))
            number, first_row, contracting = cgutils.intp_t, args[2], ("contract",)
            own_lanes = [builder.add(args[1], number(offset)) for offset in range(lanes)]

            def at(array: Any, major: Any, stride: Any, minor: Any, kind: Any) -> Any:
                element = builder.gep(array.data, [builder.add(builder.mul(major, stride), minor)])
                return builder.bitcast(element, kind.as_pointer())

            def multiply_add(a: Any, b: Any, c: Any) -> Any:
                return builder.fadd(builder.fmul(a, b, flags=contracting), c, flags=contracting)

            sums = [cgutils.alloca_once_value(builder, floats(None)) for _ in own_lanes]
            start = builder.mul(builder.udiv(first_row, number(PANEL)), columns)
            within = builder.urem(first_row, number(PANEL))
            with cgutils.for_range(builder, columns) as loop:
                place = at(panels, builder.add(start, loop.index), number(PANEL), within, codes)
                weights = builder.sitofp(builder.load(place, align=1), floats)
                for own, total in zip(own_lanes, sums, strict=True):
                    value = builder.load(at(inputs, own, columns, loop.index, ir.FloatType()))
                    one = builder.insert_element(floats(None), value, cgutils.int32_t(0))
                    spread = builder.shuffle_vector(
                        one, one, ir.VectorType(cgutils.int32_t, rows)(None)
                    )
                    builder.store(multiply_add(spread, weights, builder.load(total)), total)
            scale, shift = (
                builder.load(at(each, number(0), number(0), first_row, floats), align=4)
                for each in (scales, bias)
            )
            for own, total in zip(own_lanes, sums, strict=True):
                result = multiply_add(builder.load(total), scale, shift)
                builder.store(result, at(outputs, own, width, first_row, floats), align=4)
            return context.get_dummy_value()

        return types.void(arrays, types.int64, types.int64), emit

    return tile


_half_panel_tile, _one_lane_tile = _tile(PANEL // 2, _LANES), _tile(PANEL, 1)


@kernel
def multiply(
    inputs: Floats, panels: NDArray[np.int8], scales: Floats, bias: Floats, outputs: Floats
) -> None:
    """Set outputs[lane, row] to scales[row] * (inputs[lane] @ weights[row]) + bias[row].

    All arrays are C-contiguous. `inputs` is (lanes, columns), `panels` (rows / PANEL, columns,
    PANEL) and `outputs` (lanes, rows). No bounds are checked.
    """
    arrays, grouped = (inputs, panels, scales, bias, outputs), len(inputs) // _LANES * _LANES
    for row in range(0, len(scales), PANEL):
        for lane in range(0, grouped, _LANES):
            _half_panel_tile(arrays, lane, row)
            _half_panel_tile(arrays, lane, row + PANEL // 2)
        for lane in range(grouped, len(inputs)):
            _one_lane_tile(arrays, lane, row)
