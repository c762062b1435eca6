"""Normalises the white space and the sentence markers of each line, for every tokenizer.

In tidy text, words are separated by single spaces, no line starts or ends with one, and a line's
own <s> and </s> are gone. A text that stops within a long line ends with a space and no newline.
"""

import numpy as np
from numpy.typing import NDArray

from nextword.jit import helper, kernel
from nextword.jit.byte_ops import (
    NEWLINE,
    SPACE,
    Bytes,
    copy64,
    first_bytes,
    packed,
    peek,
    positions_of,
)
from nextword.jit.intrinsics import lowest_bit

_BOS, _EOS = packed(b"<s>"), packed(b"</s>")
_NO_LINES = np.empty(0, np.int64)


def tidy(
    text: bytes | Bytes,
    keep_empty_lines: bool,
    glued_markers: bool,
    line_bytes: NDArray[np.int64] | None = None,
) -> Bytes:
    """Return the tidy text, and write each line's length to `line_bytes` while it has room.

    A length includes the newline. With `glued_markers`, a line's <s> and </s> are removed even if
    no space separates them from its words.
    """
    out = np.empty(len(text) + 1, np.uint8)
    line_bytes = _NO_LINES if line_bytes is None else line_bytes
    size = _tidy(np.frombuffer(text, np.uint8), keep_empty_lines, glued_markers, out, line_bytes)
    out = out[:size]
    out.setflags(write=False)
    return out


@helper
def _is_blank(byte: int) -> bool:
    return byte in (SPACE, 0) or (9 <= byte <= 13 and byte != NEWLINE)


@helper
def _skip_start(text: Bytes, at: int, glued_markers: bool) -> int:
    while at < len(text) and _is_blank(text[at]):
        at += 1
    is_marker = first_bytes(peek(text, at), 3) == _BOS and at + 3 < len(text)
    if is_marker and (glued_markers or _is_blank(text[at + 3]) or text[at + 3] == NEWLINE):
        return at + 3
    return at


@helper
def _trim_end(out: Bytes, first: int, size: int, glued_markers: bool) -> int:
    size -= size > first and out[size - 1] == SPACE
    is_marker = size - first >= 4 and first_bytes(peek(out, size - 4), 4) == _EOS
    if is_marker and (glued_markers or size - first == 4 or out[size - 5] == SPACE):
        size -= 4
        size -= size > first and out[size - 1] == SPACE
    return size


@kernel
def _tidy(
    text: Bytes, keep_empty: bool, glued_markers: bool, out: Bytes, line_bytes: NDArray[np.int64]
) -> int:
    at = size = line = 0
    while at < len(text):
        first, at = size, _skip_start(text, at, glued_markers)
        after_space = True
        while at < len(text):
            if at + 64 <= len(text):  # copy in bulk, up to a control byte or a second space
                spaces = positions_of(text, at, SPACE, SPACE)
                repeats = spaces & (spaces << np.uint64(1) | np.uint64(after_space))
                plain = min(lowest_bit(repeats | positions_of(text, at, 0, SPACE - 1)), 63)
                copy64(text, at, out, size)
                at, size = at + plain, size + plain
                after_space = text[at - 1] == SPACE if plain else after_space
            byte = text[at]
            if byte == NEWLINE:
                break
            is_blank = _is_blank(byte)
            out[size] = SPACE if is_blank else byte
            size += not (is_blank and after_space)
            at, after_space = at + 1, is_blank
        if at < len(text):
            at, size = at + 1, _trim_end(out, first, size, glued_markers)
            if size > first or keep_empty:
                out[size] = NEWLINE
                size += 1
                if line < len(line_bytes):
                    line_bytes[line] = size - first
                line += 1
    return size
