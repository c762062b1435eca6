"""What a tensor's device can run, and the matrix product that suits it."""

from importlib.util import find_spec

import torch
from torch import Tensor

_IS_TRITON_INSTALLED = find_spec("triton") is not None  # it comes with torch's Linux GPU builds
_IS_X86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")


def has_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and _IS_TRITON_INSTALLED


def has_onednn(tensor: Tensor) -> bool:
    """Whether `PackedProduct` takes tensors of this device and type."""
    if not (tensor.is_cpu and _IS_X86 and torch.backends.mkldnn.is_available()):
        return False
    if tensor.dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return tensor.dtype == torch.float32


class PackedProduct:
    """`inputs @ weight.T + bias` by oneDNN, with the weight laid out once for about `rows` rows.

    On AMD processors its float32 products are twice as fast as those of torch's default library.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, rows: int) -> None:
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(weight, rows), bias

    def __call__(self, inputs: Tensor) -> Tensor:
        linear = torch.ops.mkldnn._linear_pointwise
        return linear(inputs.contiguous(), self._weight, self._bias, "none", [], "")


def is_faster_by_onednn(left: Tensor) -> bool:
    """Torch already sends bf16 there, and a thin product does not repay the weight's layout."""
    return left.dtype == torch.float32 and min(left.shape) >= 64 and has_onednn(left)


def multiply_into(out: Tensor, left: Tensor, right: Tensor, start: Tensor | None = None) -> Tensor:
    """Set `out` to `start + left @ right`. `start` may be a row, or `out` itself."""
    if is_faster_by_onednn(left):
        product = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return out.copy_(product) if start is None else torch.add(product, start, out=out)
    if start is None:
        return torch.mm(left, right, out=out)
    return torch.addmm(start, left, right, out=out)
