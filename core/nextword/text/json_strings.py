"""Escapes text for a JSON string, as `json.dumps` does, but without holding the GIL."""

import json

import numpy as np
from numpy.typing import NDArray

from nextword.jit import kernel
from nextword.jit.byte_ops import SPACE, Bytes, copy64, packed, positions_of, view
from nextword.jit.intrinsics import lowest_bit, store8

_QUOTE, _BACKSLASH = b'"\\'
_FORMS = [
    json.dumps(chr(byte))[1:-1].encode() if byte < 127 else bytes([byte]) for byte in range(256)
]
_OCTETS, _LENGTHS = np.array(list(map(packed, _FORMS))), np.array(list(map(len, _FORMS)))


def json_escaped(text: bytes) -> Bytes:
    """Return what stands between the quotation marks. Other scripts' letters stay as they are."""
    out = np.empty(6 * len(text) + 64, np.uint8)  # only the written pages take memory
    return out[: _escape(view(text), _OCTETS, _LENGTHS, out)]


@kernel
def _escape(text: Bytes, octets: NDArray[np.uint64], lengths: NDArray[np.int64], out: Bytes) -> int:
    at = size = 0
    while at < len(text):
        if at + 64 <= len(text):
            special = positions_of(text, at, 0, SPACE - 1) | positions_of(text, at, _QUOTE, _QUOTE)
            plain = min(lowest_bit(special | positions_of(text, at, _BACKSLASH, _BACKSLASH)), 63)
            copy64(text, at, out, size)
            at, size = at + plain, size + plain
        store8(out, size, octets[text[at]])
        at, size = at + 1, size + lengths[text[at]]
    return size
