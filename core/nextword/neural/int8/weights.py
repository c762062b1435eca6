"""Matrices of 8-bit integers with a scale for each row, their products, and their file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.jit import cached_jit
from nextword.storage.folder import Folder, damaged

WEIGHTS = "weights.arrow"

Floats = NDArray[np.float32]

_SCALES = ".scales"
_LEAST_BLAS_LANES = 48  # with fewer, widening the weights for BLAS costs more than it saves
_BLOCK_WEIGHTS = 1 << 18  # that are widened at once, so that they stay in a core's cache


class Matrix(NamedTuple):
    codes: NDArray[np.int8]  # (rows, columns)
    scales: Floats  # (rows,)

    @classmethod
    def rounded(cls, weights: Floats) -> "Matrix":
        """Round (rows, columns) weights. The largest magnitude in each row becomes 127."""
        scales = np.abs(weights).max(axis=1) / np.float32(127)
        codes = np.rint(weights / np.where(scales > 0, scales, 1)[:, None])
        return cls(codes.clip(-127, 127).astype(np.int8), scales)

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Return the flat arrays that the file holds for this matrix."""
        return {name: self.codes.ravel(), name + _SCALES: self.scales}

    def rows(self, index: NDArray[np.integer] | slice) -> Floats:
        return self.codes[index] * self.scales[index, None]

    def __call__(self, inputs: Floats) -> Floats:
        """Return `inputs @ weights.T`. Inputs are not rounded, so a batch changes no score."""
        outputs = np.empty((len(inputs), len(self.codes)), np.float32)
        if len(inputs) < _LEAST_BLAS_LANES:
            _multiply(np.ascontiguousarray(inputs), self.codes, self.scales, outputs)
            return outputs
        size = max(_BLOCK_WEIGHTS // self.codes.shape[1], 1)
        for block in (slice(start, start + size) for start in range(0, len(self.codes), size)):
            np.matmul(inputs, self.rows(block).T, out=outputs[:, block])
        return outputs


@cached_jit(allocates=False, fastmath={"contract", "reassoc", "nsz"})
def _multiply(inputs: Floats, codes: NDArray[np.int8], scales: Floats, outputs: Floats) -> None:
    """Take four rows at a time, which share each load of an input and stay in the cache."""
    last = len(codes) - 1
    for first in range(0, len(codes), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for lane in range(len(inputs)):
            a = b = c = d = np.float32(0)
            for column in range(codes.shape[1]):
                value = inputs[lane, column]
                a += value * np.float32(codes[first, column])
                b += value * np.float32(codes[second, column])
                c += value * np.float32(codes[third, column])
                d += value * np.float32(codes[fourth, column])
            outputs[lane, first], outputs[lane, second] = a * scales[first], b * scales[second]
            outputs[lane, third], outputs[lane, fourth] = c * scales[third], d * scales[fourth]


class Weights:
    """A model's flat arrays by name. One that is missing or does not fit counts as damage.

    The kernel checks no bounds, so every shape is checked here, against the network's own.
    """

    def __init__(self, arrays: Mapping[str, NDArray[Any]], file: Folder) -> None:
        self._arrays, self.file = arrays, file

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def vector(self, name: str, size: int | None, dtype: Any = np.float32) -> NDArray[Any]:
        """Return an array of `size` values, or of any number but 0."""
        found = self._arrays.get(name, np.empty(0))
        if not len(found) or found.dtype != dtype or size not in (None, len(found)):
            raise damaged(self.file, "does not fit the manifest's architecture")
        return found

    def matrix(self, name: str, rows: int | None, columns: int) -> Matrix:
        scales = self.vector(name + _SCALES, rows)
        codes = self.vector(name, len(scales) * columns, np.int8)
        return Matrix(codes.reshape(-1, columns), scales)
