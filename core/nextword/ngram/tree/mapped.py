"""Maps a model's files, and lays their addresses out as the table that the query kernels read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.ngram.tree import batch_scoring, layout, lookup
from nextword.ngram.tree.layout import ROOT_FILE, Bounds, Index, Traits, Values, bound, shard_name
from nextword.ngram.tree.sharding import Records, Rows
from nextword.storage.folder import Folder, damaged


class Nodes(NamedTuple):
    """The back-offs and successor lists of some contexts. All are 0 for a context with no node."""

    backoffs: Values
    shards: Index
    firsts: Index  # the list's first row in its level
    addresses: Rows
    sizes: Index


class MappedFile:
    """Holds a file's arrays, so that their addresses stay valid while this object lives."""

    def __init__(self, data: Folder, name: str) -> None:
        self._data, self._name, self._arrays = data, name, data.read_arrays(name)

    def array(self, key: str, dtype: type, least: int = 0, width: int = 1) -> NDArray[Any]:
        """Return an array, checked to have `least` values or more, in whole rows of `width`."""
        array = self._arrays.get(key)
        if array is None or array.dtype != dtype or len(array) < least or len(array) % width:
            raise damaged(self._data / self._name)
        return array


class MappedTree:
    """`address` is valid while this object lives. Opening reads only the files' headers."""

    def __init__(self, data: Folder, order: int, shards: int, traits: Traits) -> None:
        self._data, root = data, MappedFile(data, ROOT_FILE)
        self.unigrams: Values = root.array("logprobs", np.float32)
        self.peaks = _peaks(root, "peaks", len(self.unigrams))
        bounds = root.array("bounds", np.int32, least=1, width=max(shards, 1))
        self.bounds: Bounds = bounds.reshape(max(shards, 1), -1)
        if (order > 1) != (shards > 0):
            raise damaged(data / ROOT_FILE)

        levels = np.zeros((shards, order, lookup.LEVEL_BYTES // 8), np.int64)
        files = [MappedFile(data, shard_name(shard)) for shard in range(shards)]
        for shard, file in enumerate(files):
            _map_shard(file, levels[shard])
        for shard in range(1, shards):
            self._link(shard, levels)
        header = np.zeros(lookup.HEADS + shards, np.int64)
        header[: lookup.SHARDS] = order, len(self.unigrams), _address(self.unigrams)
        header[lookup.SHARDS : lookup.IS_FLOOR] = shards, _address(levels)
        header[lookup.IS_FLOOR] = traits.backoff_is_floor
        header[lookup.STEP_BACKOFF :].view(np.float32)[0] = traits.step_backoff
        header[lookup.HEADS :] = [_least_word(bound(self.bounds, s)) for s in range(shards)]
        self.sizes = levels[:, :-1, lookup.ROW_COUNT].T  # (orders from 2, shards) of n-grams
        self._held = (root, files, header, levels)
        self.address = _address(header)

    def score_records(self, records: Records) -> tuple[Values, batch_scoring.Orders]:
        """Return the scores and matched orders of (any order, n) records, on one thread."""
        return batch_scoring.score_records(self.address, np.ascontiguousarray(records, np.int32))

    def nodes(self, contexts: Records) -> Nodes:
        """Look up (depth, n) contexts, newest word first."""
        return Nodes(
            *batch_scoring.find_nodes(self.address, np.ascontiguousarray(contexts, np.int32))
        )

    def _link(self, shard: int, levels: NDArray[np.int64]) -> None:
        """Let a query pass from the previous shard's last nodes to their stubs in this shard."""
        path = bound(self.bounds, shard)
        for depth in range(1, min(len(path), levels.shape[1])):
            level, following = levels[shard - 1 : shard + 1, depth - 1]
            if not (level[lookup.NODE_COUNT] and following[lookup.NODE_COUNT]):
                raise damaged(self._data / shard_name(shard))
            level[lookup.SPLIT_NODE] = level[lookup.NODE_COUNT] - 1
            level[lookup.SPLIT_WORD] = _least_word(path[depth:])
            level[lookup.NEXT_LEVEL] = _address(following)


def _map_shard(file: MappedFile, levels: NDArray[np.int64]) -> None:
    for depth, level in enumerate(levels[:-1], 1):
        nodes = file.array(f"nodes{depth}", np.uint32, least=4, width=4)
        rows = file.array(f"successors{depth}", np.uint32, width=2)
        peaks = _peaks(file, f"peaks{depth}", len(rows) // 2)
        level[: lookup.ROWS] = _address(nodes), len(nodes) // 4 - 1
        level[lookup.ROWS : lookup.SPLIT_NODE] = _address(rows), len(rows) // 2, _address(peaks)
        level[lookup.SPLIT_NODE] = -1


def _peaks(file: MappedFile, key: str, rows: int) -> Values:
    return file.array(key, np.float32, least=-(-rows // layout.PEAK_BLOCK))


def _least_word(path: tuple[int, ...]) -> int:
    """Return the lowest id whose one-word context does not sort before `path`."""
    return path[0] + (len(path) > 1) if path else 0


def _address(array: NDArray[Any]) -> int:
    return array.__array_interface__["data"][0]
