"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, quota_cores()))


@cache
def quota_cores(root: Path = Path("/")) -> float:
    """Return a container's limit on CPU time in cores, rounded up, or infinity if there is none.

    The limits of this process's control group and of all the groups above it apply.
    """
    quotas = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mount, files = "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):  # version 1 of control groups
                mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # no limit is written as "max" or as -1
                    texts = [(root / mount / group / name).read_text() for name in files]
                    quota, period = map(int, " ".join(texts).split())
                    quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas)
