"""Plans which task reads which ranges of the shuffle's files, so that the reads stay few.

Each of P files has a packet for each shard. A task that counts several consecutive shards reads all
their packets from a file at once. If T tasks would still make too many reads, a step between first
regroups the packets into fewer and larger ones, which takes about P times the root of T reads.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

SCATTERED = "records"
MOST_DIRECT_READS = 200_000

_FEWEST_TASKS = 96  # of a large job, to keep many workers busy to its end
_MOST_TASK_RECORDS = 4 << 20  # unless one shard has more
_REGROUPED_FILES = 4  # a regrouping task holds about as many records as this many files


class Route(NamedTuple):
    """The packets of some consecutive shards, in some numbered files of a scratch folder."""

    shards: range
    folder: str
    files: range


def plan_routes(files: int, sizes: Sequence[int]) -> tuple[list[tuple[str, Route]], list[Route]]:
    """Given each shard's records, return the files to regroup into and the counting tasks."""
    limit, starts, load = min(sum(sizes) / _FEWEST_TASKS, _MOST_TASK_RECORDS), [0], 0
    for shard, size in enumerate(sizes):
        if load and load + size / 2 > limit:
            starts.append(shard)
            load = 0
        load += size
    tasks = [range(*ends) for ends in pairwise([*starts, len(sizes)])]
    if files * len(tasks) <= MOST_DIRECT_READS:
        return [], [Route(shards, SCATTERED, range(files)) for shards in tasks]
    ranges = math.ceil(math.sqrt(len(tasks) / _REGROUPED_FILES))
    groups = range(math.ceil(files / (step := ranges * _REGROUPED_FILES)))
    regrouped, routes, tasks_in_range = [], [], math.ceil(len(tasks) / ranges)
    for first in range(0, len(tasks), tasks_in_range):
        own, folder = tasks[first : first + tasks_in_range], f"regrouped/{first}"
        for group in groups:
            read = range(files)[group * step : (group + 1) * step]
            regrouped.append(
                (f"{folder}/{group}", Route(range(own[0].start, own[-1].stop), SCATTERED, read))
            )
        routes += [Route(shards, folder, groups) for shards in own]
    return regrouped, routes
