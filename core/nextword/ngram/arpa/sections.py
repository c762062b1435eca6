"""Splits an ARPA stream into headings and blocks of lines, and tracks the line number."""

import io
import os
import re
from collections.abc import Generator, Iterator
from itertools import repeat, takewhile

import numpy as np

from nextword.errors import UserError
from nextword.executor import map_in_order
from nextword.jit.byte_ops import NEWLINE, Bytes, view
from nextword.ngram.arpa.parsing import find_heading
from nextword.ngram.settings import MAX_ORDER

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 8 << 20
_MAX_HEADER_BYTES = 1 << 20
_ROOM = 4096  # before each block, for the start of a line that the last block left unfinished
_DATA = re.compile(rb"(\xef\xbb\xbf)?\s*\\data\\\s*", re.IGNORECASE)
_LOOKALIKE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(iARPA|qARPA|Q?blmtI?)(?:\s+\d+)*\s*")
_COUNT = re.compile(rb"ngram\s*(\d{1,9})\s*=\s*(\d{1,18})")


class Sections:
    """`line` is the number of the next line. A caller of `blocks` must add their lines to it."""

    def __init__(self, stream: io.BufferedReader, name: str, workers: int) -> None:
        self._stream, self._name = stream, name
        self._reads = _reads(stream, workers)
        self._may_have_heading = True  # among `_lines`
        self._lines: Bytes = view(b"")  # whole lines that are read but not yet taken
        self._unfinished = b""
        self.line = 1
        self._is_overlong = False

    def close(self) -> None:
        self._reads.close()

    def fault(self, cause: str, remedy: str = "mend it, or fetch the file again") -> UserError:
        return UserError(f"{self._name}, line {self.line}: {cause}; {remedy}.")

    def counts(self) -> list[int]:
        """Read the header: the number of n-grams of each order. Any text may come before it."""
        room = _MAX_HEADER_BYTES
        while not _DATA.fullmatch(text := self._stream.readline(room)):
            if found := _LOOKALIKE.fullmatch(text):
                raise UserError(
                    f"{self._name} is in IRSTLM's {found[1].decode()} format, whose numbers are "
                    "not ARPA's probabilities. Convert an iARPA or blmt file with "
                    "`compile-lm --text=yes IN OUT.arpa`; for a quantised one, use its source."
                )
            self.line, room = self.line + 1, room - len(text)
            if not text:
                raise UserError(
                    f"{self._name} is not an ARPA file: it has no \\data\\ line at its start. "
                    "Give a model folder, a KenLM binary file, or ARPA in UTF-8 with LF or CRLF "
                    "line ends."
                )
        self.line += 1
        counts: list[int] = []
        for text in self._statements():
            found = _COUNT.fullmatch(text)
            if not found or int(found[1]) != len(counts) + 1:
                raise self.fault(f"expected 'ngram {len(counts) + 1}=COUNT', not {_quoted(text)}")
            if len(counts) == MAX_ORDER:
                raise self.fault(f"the order is above {MAX_ORDER}", "give a model of lower order")
            counts.append(int(found[2]))
        if not counts:
            raise self.fault("expected 'ngram 1=COUNT'")
        return counts

    def blocks(self) -> Iterator[Bytes]:
        """Yield blocks of whole lines, up to the next heading."""
        while self._fill():
            end = find_heading(self._lines) if self._may_have_heading else len(self._lines)
            if not end:
                return
            block, self._lines = self._lines[:end], self._lines[end:]
            yield block

    def take_heading(self, heading: str) -> bool:
        """Consume the next line if it is this heading, and return whether it was."""
        text = self._next_line()
        if b"".join(text.split()).lower() != heading.encode():
            return False
        self._lines, self.line = self._lines[len(text) :], self.line + 1
        return True

    def is_at_end(self) -> bool:
        return not self._fill()

    def missing(self, wanted: str) -> UserError:
        """Return the error for a next line that is not what was `wanted`."""
        if text := self._next_line():
            return self.fault(f"expected {wanted}, not {_quoted(text)}")
        if self._is_overlong:
            return self.fault(f"the line is longer than {MAX_LINE_BYTES >> 20} MiB")
        return self.fault(f"the file ends before {wanted}", "it was cut short, so fetch it again")

    def finish(self) -> None:
        """Read to the end of the stream, which also makes a decompressor check its checksum."""
        if not self.take_heading("\\end\\"):
            raise self.missing("\\end\\")
        if next(self._statements(), None) or self._fill() or self._is_overlong:
            raise self.fault("the file goes on after \\end\\", "keep one model to a file")

    def _statements(self) -> Iterator[bytes]:
        """Yield the lines up to the next heading, except blank ones and comments."""
        for block in self.blocks():
            for text in block.tobytes().split(b"\n")[:-1]:
                if text.strip() and not text.lstrip().startswith(b"#"):
                    yield text.strip()
                self.line += 1

    def _next_line(self) -> bytes:
        if not self._fill():
            return b""
        return self._lines[: np.argmax(self._lines == NEWLINE) + 1].tobytes()

    def _fill(self) -> bool:
        """Read more if no whole line is buffered, and return whether one is now."""
        while not len(self._lines) and not self._is_overlong:
            read, kept = next(self._reads, None), view(self._unfinished)
            if not (read or len(kept)):
                break
            buffer, has_heading = read or (view(bytes(_ROOM) + b"\n"), False)  # ends the last line
            if read and len(kept) <= _ROOM:
                text = buffer[_ROOM - len(kept) :]
                text[: len(kept)] = kept
            else:
                text = np.concatenate([kept, buffer[_ROOM:]])
            end = _last_line_start(text)
            self._lines, self._unfinished = view(text[:end]), text[end:].tobytes()
            self._may_have_heading = has_heading or b"\\" in kept.tobytes()
            self._is_overlong = len(self._unfinished) > MAX_LINE_BYTES
        return len(self._lines) > 0


def _reads(stream: io.BufferedReader, workers: int) -> Generator[tuple[Bytes, bool], None, None]:
    """Yield the rest of a stream in blocks, each after `_ROOM` spare bytes.

    With each comes whether it may have a heading. Several threads read a plain file on a disk.
    """

    def read(start: int | None) -> tuple[Bytes, bool]:
        buffer = np.empty(_ROOM + BLOCK_BYTES, np.uint8)
        free = buffer[_ROOM:].data
        size = stream.readinto(free) if start is None else os.preadv(stream.fileno(), [free], start)
        return buffer[: _ROOM + size], find_heading(view(buffer[_ROOM : _ROOM + size])) < size

    if isinstance(stream.raw, io.FileIO) and stream.seekable() and hasattr(os, "preadv"):
        starts = range(stream.tell(), os.fstat(stream.fileno()).st_size, BLOCK_BYTES)
        yield from map_in_order(read, starts, workers)
    else:
        yield from takewhile(lambda block: len(block[0]) > _ROOM, map(read, repeat(None)))


def _last_line_start(text: Bytes) -> int:
    for end in range(len(text), 0, -4096):
        start = max(end - 4096, 0)
        if after := text[start:end].tobytes().rfind(b"\n") + 1:
            return start + after
    return 0


def _quoted(text: bytes) -> str:
    return f"'{repr(text.strip()[:40].decode(errors='replace'))[1:-1]}'".replace("\\\\", "\\")
