"""Divides a stored model into slabs, so that no task of a job needs more than its own part.

A slab is a run of shards, joined into one subtree. Its stubs borrow the successors and back-offs
of the nodes that they stand for, so it has the suffix of each of its n-grams. Their prefixes lie in
other slabs, which `links` finds and `packets` reaches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from nextword.arrays.memory import keep_freed_memory
from nextword.executor import Executor
from nextword.jit import kernel
from nextword.ngram.slabs.packets import Column, read_packets, write_packets
from nextword.ngram.tree.layout import Bounds, Index, Level, bound, shard_name, verify_files
from nextword.ngram.tree.mapped import MappedFile
from nextword.ngram.tree.unopened import UnopenedModel
from nextword.storage.folder import Folder, damaged
from nextword.storage.manifest import Stored

SLAB_BYTES = 32 << 20  # of the model's files
# Each slab reads from every other, so past this many they grow instead, up to eight times the size.
_MANY_SLABS = 256
_FEW_SLABS = 8  # a smaller model has smaller slabs, so that it still spreads over workers


class Slab(NamedTuple):
    levels: list[Level]  # from depth 1, in contiguous arrays
    stubs: int  # node 0 is a stub in this many of the first levels

    def borrowed(self, depth: int) -> int:
        """Return how many of a depth's first n-grams belong to an earlier slab."""
        return int(self.levels[depth - 1].first_successor[1]) if depth <= self.stubs else 0


@dataclass(frozen=True)
class Slabs:
    """A job's view of a model, up to `order`. It is small, and travels with each task."""

    stored: Stored
    order: int
    words: int
    shard_bounds: Bounds
    cuts: list[int]  # each slab's first shard, and then the number of shards
    sizes: list[int]  # in bytes
    scratch: Folder

    @classmethod
    def of(cls, model: UnopenedModel, order: int, scratch: Folder) -> Self:
        files = model.stored.manifest.files
        ends = np.cumsum([0, *(files[shard_name(at)]["size"] for at in range(model.shards))])
        count = int(ends[-1]) // SLAB_BYTES + 1
        count = min(count, max(count // 8, _MANY_SLABS))
        count = max(count, min(int(ends[-1]) * 4 // SLAB_BYTES + 1, _FEW_SLABS))
        count += count % 2 * (count > 1)  # so that two workers finish together
        even = np.arange(count + 1) * ends[-1] / count
        cuts = np.unique(np.searchsorted((ends[1:] + ends[:-1]) / 2, even))
        sizes, words = np.diff(ends[cuts]).tolist(), len(model.unigrams)
        return cls(model.stored, order, words, model.bounds, cuts.tolist(), sizes, scratch)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def bounds(self) -> Bounds:
        return self.shard_bounds[self.cuts[:-1] or [0]]

    def map(self, label: str, task: Callable[[int], Any], executor: Executor) -> list[Any]:
        """Run a phase that has a task for each slab."""
        call, slabs = partial(_run, task), range(len(self))
        return executor.map(label, call, slabs, self.scratch, sizes=self.sizes, unit="bytes")

    def own(self, slab: int) -> Folder:
        """Return the folder of a slab's scratch files."""
        return self.scratch / f"slab-{slab}"

    def send(self, slab: int, name: str, columns: Sequence[Column]) -> None:
        write_packets(self.own(slab), name, columns)

    def receive(
        self, receiver: int, name: str, width: int, first: int, *dtypes: DTypeLike
    ) -> list[Column]:
        """Read what all the slabs sent to one receiver, as `read_packets` does."""
        names = [f"slab-{slab}/{name}" for slab in range(len(self))]
        return read_packets(self.scratch, names, receiver, width, first, *dtypes)

    def clear(self, executor: Executor) -> None:
        """Delete the slabs' scratch files, which would take the driver long."""
        self.map("clear up", self._clear, executor)

    def _clear(self, slab: int) -> None:
        self.own(slab).delete()

    def read(self, slab: int, *, verifies: bool = False) -> Slab:
        """Read a slab's levels, whose ids and positions are then known to be in range."""
        shards = range(*self.cuts[slab : slab + 2])
        paths = [bound(self.shard_bounds, shard)[:-1][: self.order - 1] for shard in shards]
        owners = [owner_of(self.shard_bounds, paths[0][: end + 1]) for end in range(len(paths[0]))]
        names = {shard: shard_name(shard) for shard in (*owners, *shards)}
        if verifies:
            verify_files(self.stored, map(shard_name, shards))
        files = {shard: MappedFile(self.stored.data, name) for shard, name in names.items()}
        levels = list[Level]()
        for depth in range(self.order - 1, 0, -1):
            # Each part is (nodes, n-grams, 1 to leave out the first node, 1 for its first child).
            parts = [
                (*_rows(files[shard], depth), int(len(path) >= depth), int(len(path) > depth))
                for shard, path in zip(shards, paths, strict=True)
            ]
            parts[0] = (*parts[0][:3], 0)
            if depth <= len(owners):
                nodes, rows = _rows(files[owners[depth - 1]], depth)
                parts.insert(0, (nodes, rows, max(len(nodes) // 4 - 2, 0), -1))
            levels.insert(0, self._joined(parts, levels[0] if levels else None))
        return Slab(levels, len(owners))

    def _joined(self, parts: Sequence[tuple[Index, Index, int, int]], below: Level | None) -> Level:
        size = sum(len(nodes) // 4 - 1 for nodes, *_ in parts)
        words, backoffs, first_successor, first_child = np.empty((4, size + 1), np.uint32)
        successors, logprobs = np.empty((2, sum(len(part[1]) // 2 for part in parts)), np.uint32)
        fields = words, backoffs, first_successor, first_child, successors, logprobs
        ends = np.zeros(3, np.int64)
        is_sound = all(_append(*part, self.words, fields, ends) for part in parts)
        nodes, rows, children = ends.tolist()
        if not is_sound or (below and children != len(below.words)):
            raise damaged(self.stored.data)
        first_successor[nodes], first_child[nodes] = rows, children
        if not below:
            first_child[:] = 0
        branches = words[:nodes], first_child[: nodes + 1], first_successor[: nodes + 1]
        values = backoffs[:nodes].view(np.float32), logprobs[:rows].view(np.float32)
        return Level(*branches, successors[:rows], *values)


def owner_of(bounds: Bounds, context: Sequence[int]) -> int:
    """Return the shard or slab that owns a context, which is no longer than the bounds."""
    padded = [*context, *[-1] * (bounds.shape[1] - len(context))]
    return sum(row <= padded for row in bounds.tolist()) - 1


def _run(task: Callable[[int], Any], slab: int) -> Any:
    keep_freed_memory()
    return task(slab)


def _rows(file: MappedFile, depth: int) -> tuple[Index, Index]:
    nodes = file.array(f"nodes{depth}", np.uint32, least=4, width=4)
    return nodes, file.array(f"successors{depth}", np.uint32, width=2)


@kernel
def _append(
    nodes: Index, rows: Index, first: int, child: int, vocabulary: int, fields: Any, ends: Any
) -> bool:
    """Copy a level's nodes from `first` on, with their n-grams, and return whether all is in range.

    Children before number `child` are left out, or all if it is -1. `ends` counts the nodes, the
    n-grams and the children so far.
    """
    size, at, row_at, child_at = len(nodes) // 4 - 1, ends[0], ends[1], ends[2]
    if first > size:
        return False
    start, end = np.int64(nodes[4 * first + 2]), np.int64(nodes[4 * size + 2])
    if not start <= end <= len(rows) // 2:
        return False
    words, backoffs, first_successor = fields[0][at:], fields[1][at:], fields[2][at:]
    first_child, successors, logprobs = fields[3][at:], fields[4][row_at:], fields[5][row_at:]
    own, listed, is_sound = nodes[4 * first :], rows[2 * start :], nodes[4 * first + 3] >= child
    for node in range(size - first):
        words[node], backoffs[node] = own[4 * node], own[4 * node + 1]
        first_successor[node] = own[4 * node + 2] - start + row_at
        first_child[node] = own[4 * node + 3] - child + child_at if child >= 0 else 0
        is_sound &= (own[4 * node] < vocabulary) & (own[4 * node + 2] <= own[4 * node + 6])
        is_sound &= own[4 * node + 3] <= own[4 * node + 7]
    for row in range(end - start):
        successors[row], logprobs[row] = listed[2 * row], listed[2 * row + 1]
        is_sound &= listed[2 * row] < vocabulary
    ends[0], ends[1] = at + size - first, row_at + end - start
    ends[2] += nodes[4 * size + 3] - child if child >= 0 else 0
    return is_sound
