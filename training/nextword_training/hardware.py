"""What the devices at hand are good for."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nextword.errors import UserError
from nextword.executor import usable_cores
from nextword.neural.private_torch import has_bf16_instructions
from nextword_training.distributed.group import Ranks
from nextword_training.recipes.settings import Recipe

TYPICAL_GPU_FLOPS = 1e14  # about what `nominal_flops` gives for an A100


def has_fast_bf16(device: torch.device) -> bool:
    """Elsewhere bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_bf16_instructions() and torch.backends.mkldnn.is_available()


def nominal_flops(ranks: Ranks) -> float:
    """Roughly what training sustains, to choose a model's size by."""
    speed_up = 3.0 if has_fast_bf16(ranks.device) else 1.0
    if ranks.device.type == "cuda":
        cores = torch.cuda.get_device_properties(ranks.device).multi_processor_count
        return 3e11 * speed_up * cores * ranks.count
    per_core = 9e10 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 7e10
    return per_core * speed_up * usable_cores() ** 0.8


def describe_devices(ranks: Ranks) -> str:
    name = torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else "CPU"
    return name if ranks.count == 1 else f"{ranks.count} × {name}"


@contextmanager
def explaining_memory(recipe: Recipe, ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_exhausted = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not (is_exhausted or "can't allocate memory" in str(error)):
            raise
        raise UserError(
            f"Training ran out of memory on {describe_devices(ranks)}. Lower batch_size (now "
            f"{recipe.batch_size}; raise accumulate to keep the step's size), bptt_steps "
            f"({recipe.bptt_steps}), hidden_dim ({recipe.hidden_dim}) or --vocab-size."
        ) from None
