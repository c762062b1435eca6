"""NumPy's `bincount` and `take` for 32-bit indices, which NumPy would first copy to 64 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import frozen

Index = NDArray[np.uint32]


def occurrences(ids: Index, size: int) -> Index:
    """Count each id. All must be below `size`."""
    counts = np.zeros(size, np.uint32)
    _count(frozen(ids), counts)
    return counts


@kernel
def _count(ids: Index, counts: Index) -> None:
    for index in ids:
        counts[index] += 1


@kernel
def translate(ids: Index, new_ids: Index) -> None:
    """Replace each id by `new_ids[id]` in place. An id past the end takes the last entry."""
    for at in range(len(ids)):
        ids[at] = new_ids[min(ids[at], np.uint32(len(new_ids) - 1))]


def gather(values: NDArray[Any], places: NDArray[Any], out: Any = None) -> NDArray[Any]:
    """Return `values[places]` for 32-bit values. The places are not checked."""
    picked = np.empty(places.shape, values.dtype) if out is None else out
    arrays = (frozen(np.ravel(array)).view(np.uint32) for array in (values, places))
    _gather(*arrays, picked.reshape(-1).view(np.uint32))
    return picked


@kernel
def _gather(values: Index, places: Index, picked: Index) -> None:
    for at in range(len(places)):
        picked[at] = values[places[at]]
