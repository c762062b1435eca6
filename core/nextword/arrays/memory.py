"""Makes glibc reuse large freed arrays. By default it unmaps each, and faults the next one in."""

import ctypes
import platform
from functools import cache

import numpy as np

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers


@cache
def keep_freed_memory(*, of_any_size: bool = False) -> None:
    """Keep blocks of up to 32 MiB, or `of_any_size`, which lasts as long as the process."""
    np.empty(31 << 20, np.uint8)  # glibc keeps blocks as large as the largest that has been freed
    if of_any_size and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Before version 2.35, glibc refuses more than 32 MiB. Setting only the second would be
        # worse than nothing, as it fixes the first at its small starting value.
        if mallopt(_MMAP_THRESHOLD, 2**30) or mallopt(_MMAP_THRESHOLD, 32 << 20):
            mallopt(_TRIM_THRESHOLD, 2**30)
