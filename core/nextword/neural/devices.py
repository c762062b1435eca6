"""What a tensor's device can run."""

from importlib.util import find_spec

from torch import Tensor

_IS_TRITON_INSTALLED = find_spec("triton") is not None  # it comes with torch's Linux GPU builds


def has_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and _IS_TRITON_INSTALLED
