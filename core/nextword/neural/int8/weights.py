"""Matrices of 8-bit integers with a scale for each row, and the file that holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.jit.byte_ops import frozen
from nextword.neural.int8.product import PANEL, multiply
from nextword.neural.int8.product import Floats as Floats
from nextword.storage.folder import Folder, damaged

WEIGHTS = "weights.arrow"

_SCALES = ".scales"


def rounded(name: str, weights: Floats) -> dict[str, NDArray[Any]]:
    """Return the file's arrays for (rows, columns) weights. A row's largest magnitude is 127."""
    scales = np.abs(weights).max(axis=1) / np.float32(127)
    codes = np.rint(weights / np.where(scales > 0, scales, 1)[:, None]).clip(-127, 127)
    padded = np.pad(codes.astype(np.int8), ((0, -len(codes) % PANEL), (0, 0)))
    panels = padded.reshape(-1, PANEL, weights.shape[1]).swapaxes(1, 2)
    return {name: panels.ravel(), name + _SCALES: scales}


class Matrix:
    """A linear layer. The weights stay in their (panels, columns, PANEL) array."""

    def __init__(self, panels: NDArray[np.int8], scales: Floats, bias: Floats) -> None:
        self._panels, self._rows, padding = panels, len(scales), (0, -len(scales) % PANEL)
        self._scales, self._bias = np.pad(scales, padding), np.pad(bias, padding)

    def __len__(self) -> int:
        return self._rows

    def rows(self, index: NDArray[np.integer]) -> Floats:
        return self._panels[index // PANEL, :, index % PANEL] * self._scales[index, None]

    def __call__(self, inputs: Floats) -> Floats:
        """Return `inputs @ weights.T + bias`. Inputs are not rounded."""
        if inputs.shape[1:] != self._panels.shape[1:2]:
            raise ValueError(f"Inputs of the shape {inputs.shape} do not fit this layer.")
        outputs = np.empty((len(inputs), len(self._scales)), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        multiply(inputs, self._panels, self._scales, self._bias, outputs)
        return outputs[:, : self._rows]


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

    def matrix(
        self, name: str, rows: int | None, columns: int, bias: str = "", scale: float = 1.0
    ) -> Matrix:
        """Return the layer that adds the vector named `bias`, if any, and multiplies by `scale`."""
        scales = self.vector(name + _SCALES, rows)
        codes = self.vector(name, (len(scales) + -len(scales) % PANEL) * columns, np.int8)
        shift = self.vector(bias, len(scales)) if bias else np.zeros_like(scales)
        panels = frozen(codes.reshape(-1, columns, PANEL))
        return Matrix(panels, scales * np.float32(scale), shift * np.float32(scale))
