"""What a tensor's device can run, and the matrix product that suits it."""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from nextword.cores import quota_cores
from nextword.neural.private_torch import has_onednn_products, onednn_layout, onednn_linear

_IS_TRITON_INSTALLED = find_spec("triton") is not None  # it comes with torch's Linux GPU builds
_IS_X86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def fit_threads_to_quota() -> None:
    """torch starts a thread for each of the machine's cores, whatever a container may use."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > (quota := quota_cores()):
        torch.set_num_threads(int(quota))


def has_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and _IS_TRITON_INSTALLED


def kernels_for(tensor: Tensor, name: str) -> ModuleType:
    """Import the module of this name from `cpu` or `cuda`, which have the same functions."""
    return import_module(f"nextword.neural.{tensor.device.type}.{name}")


def has_onednn(tensor: Tensor) -> bool:
    """Whether `PackedProduct` takes tensors of this device and type."""
    is_float = tensor.dtype in (torch.float32, torch.bfloat16)
    return tensor.is_cpu and _IS_X86 and is_float and has_onednn_products(tensor.dtype)


class PackedProduct:
    """`inputs @ weight.T + bias` by oneDNN, with the weight laid out once for about `rows` rows.

    On AMD processors its float32 products are twice as fast as those of torch's default library.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, rows: int) -> None:
        self._weight, self._bias = onednn_layout(weight, rows), bias

    def __call__(self, inputs: Tensor) -> Tensor:
        return onednn_linear(inputs.contiguous(), self._weight, self._bias)


def step_product(
    weight: Tensor, steps: int, lanes: int, bias: Tensor | None = None, *, adds: bool = False
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function of (inputs, out) that sets `out` to `inputs @ weight.T + bias`.

    With `adds`, it adds the product to `out` instead. The weight is packed for oneDNN, if there are
    enough steps and lanes to repay the cost.
    """
    if steps >= 16 and lanes >= 4 and has_onednn(weight):
        packed = PackedProduct(weight.contiguous(), bias, rows=lanes)
        return lambda inputs, out: (out.add_ if adds else out.copy_)(packed(inputs))
    transposed = weight.T
    if adds:
        return lambda inputs, out: out.addmm_(inputs, transposed)
    if bias is None:
        return lambda inputs, out: torch.mm(inputs, transposed, out=out)
    return lambda inputs, out: torch.addmm(bias, inputs, transposed, out=out)


def is_faster_by_onednn(left: Tensor) -> bool:
    """Whether a single product repays laying out the weight for oneDNN.

    It gains by using AVX-512, which torch's default library leaves unused on AMD processors.
    Torch already sends bf16 products to oneDNN.
    """
    is_wide = left.dtype == torch.float32 and min(left.shape) >= 64
    return is_wide and _HAS_AVX512 and has_onednn(left)


def multiply_into(out: Tensor, left: Tensor, right: Tensor, start: Tensor | None = None) -> Tensor:
    """Set `out` to `start + left @ right`. `start` may be a row, or `out` itself."""
    if is_faster_by_onednn(left):
        product = onednn_linear(left, right.T, None)
        return out.copy_(product) if start is None else torch.add(product, start, out=out)
    if start is None:
        return torch.mm(left, right, out=out)
    return torch.addmm(start, left, right, out=out)
