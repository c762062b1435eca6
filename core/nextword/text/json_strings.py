"""Escapes text for a JSON string, as `json.dumps` does, but without holding the GIL."""

import json

import numpy as np

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import SPACE, Bytes, copy64, frozen, packed, positions_of, view
from nextword.jit.intrinsics import lowest_bit, store8
from nextword.text.strings import Ints, Strings

QUOTE, BACKSLASH = b'"\\'
_FORMS = [
    json.dumps(chr(byte))[1:-1].encode() if byte < 127 else bytes([byte]) for byte in range(256)
]
_OCTETS, _LENGTHS = np.array(list(map(packed, _FORMS))), np.array(list(map(len, _FORMS)))


def json_escaped(strings: Strings) -> Strings:
    """Return what stands between the quotation marks. Other scripts' letters stay as they are."""
    starts, stops = frozen(strings.starts), frozen(strings.stops)
    out = np.empty(6 * (stops - starts).sum() + 64, np.uint8)  # only the written pages take memory
    bounds = np.zeros(len(strings) + 1, np.int64)
    _escape(view(strings.text), starts, stops, out, bounds[1:])
    return Strings(out[: bounds[-1]], bounds[:-1], bounds[1:])


@kernel
def _escape(text: Bytes, starts: Ints, stops: Ints, out: Bytes, ends: Ints) -> None:
    size = 0
    for row in range(len(starts)):
        at = starts[row]
        while at < stops[row]:
            if at + 64 <= len(text):
                special = positions_of(text, at, 0, SPACE - 1) | quotes_and_backslashes(text, at)
                plain = min(lowest_bit(special), 63, stops[row] - at - 1)
                copy64(text, at, out, size)
                at, size = at + plain, size + plain
            store8(out, size, _OCTETS[text[at]])
            at, size = at + 1, size + _LENGTHS[text[at]]
        ends[row] = size


@helper
def quotes_and_backslashes(text: Bytes, at: int) -> np.uint64:
    return positions_of(text, at, QUOTE, QUOTE) | positions_of(text, at, BACKSLASH, BACKSLASH)
