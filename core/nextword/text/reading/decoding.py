"""From a stream of bytes to bounded blocks of valid UTF-8 whose lines end with a newline."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from nextword.errors import UserError
from nextword.jit.byte_ops import count_lines, holds_any
from nextword.progress import note
from nextword.text.settings import MAX_LINE_BYTES, ReadSettings

# A long line may be cut after this space: no marker, blank or sentence's end can be beside it.
CUTTABLE_SPACE = re.compile(
    rb" (?:(?<=[0-9A-Za-z] )|(?<=[\xc3-\xdf]. )|(?<=[\xe0\xe4-\xee].. ))"
    rb"(?=[0-9A-Za-z\xc3-\xe0\xe4-\xee])"
)

_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")  # those that a byte-order mark names
_OTHER_KINDS = re.compile(
    rb"(?P<zip>PK\x03\x04)|(?P<PDF>%PDF-\d)|(?P<RTF>\{\\rtf1)|(?P<tar>.{257}ustar[ \x00])",
    re.DOTALL,
)
_TEXT_BYTES = bytes([0x1A, 0x1B, *range(9, 14), *range(0x1C, 256)])
_SNIFFED_BYTES = 2048
_HELD_BYTES = 128 << 20  # more waits on disk, so that a line past the limit costs little memory
_END_OF_FILE_MARK = b"\x1a"  # DOS's

# Bytes that another encoding refuses become bytes that UTF-8 refuses, so one check finds both.
codecs.register_error("nextword.mark", lambda error: ("\udcff", error.end))


@dataclass
class ReadCounts:
    """What reading met, beside the text."""

    documents: int = 0
    empty_documents: int = 0  # rows whose text is null
    bad_lines: int = 0
    columns: set[str] = field(default_factory=set)  # that the text of tables was taken from
    remarks: set[str] = field(default_factory=set)  # for the user, once for the whole corpus

    def counts(self) -> dict[str, int]:
        return {name: count for name, count in vars(self).items() if isinstance(count, int)}


def note_reading(tally: ReadCounts, settings: ReadSettings) -> None:
    """Print the remarks, and say so if no file had the column that the user named."""
    if settings.text_field and not tally.columns:
        note(f"No file has a column {settings.text_field!r}, so all were read as plain text.")
    for remark in sorted(tally.remarks)[:10]:
        note(remark)


@dataclass(frozen=True)
class Origin:
    """What a reader needs in order to blame a line of its file."""

    name: str
    settings: ReadSettings
    tally: ReadCounts
    lines_before: Callable[[], int] = int  # costly, so asked only for a message

    def refuse(self, line: int, fault: str, remedy: str) -> UserError:
        return UserError(f"{self.name}, line {self.lines_before() + line:,}: {fault}; {remedy}.")

    def reject(self, line: int, fault: str, remedy: str = "mend it") -> None:
        """Count a bad line if the user asked for that; otherwise stop."""
        if not self.settings.skip_bad_lines:
            raise self.refuse(line, fault, f"{remedy}, or give --skip-bad-lines")
        self.tally.bad_lines += 1

    def reject_bytes(self, line: int) -> None:
        fault = f"the bytes are not {self.settings.encoding.upper()} text"
        self.reject(line, fault, "name the encoding, as in --encoding cp1252")


def too_long(name: str) -> UserError:
    return UserError(
        f"{name} has a line of more than {MAX_LINE_BYTES >> 20:,} MiB, which is the limit; "
        "break it into lines."
    )


def text_encoding(head: bytes, name: str, settings: ReadSettings) -> str:
    """The encoding of a file that starts with `head`; refuses one that is plainly not text."""
    if other := _OTHER_KINDS.match(head):
        remedy = "unpack it, or save it as plain text"
        raise UserError(f"{name} is not text but a {other.lastgroup} file; {remedy}.")
    encoding = codecs.lookup(settings.encoding).name
    if (marked := json.detect_encoding(head)) in _MARKED_ENCODINGS:
        encoding = marked
    elif encoding in ("utf-16", "utf-32") and head:
        raise UserError(f"{name} has no byte-order mark; give --encoding {encoding}-le or -be.")
    if not encoding.startswith(("utf-16", "utf-32")):
        head = head[:_SNIFFED_BYTES]
        odd = head.translate(None, _TEXT_BYTES)
        if odd.count(0) > 0.4 * len(head) or len(odd) - odd.count(0) > max(1, 0.05 * len(head)):
            raise UserError(
                f"{name} is not UTF-8 text: from line 1 it is full of control bytes; leave it out, "
                "or name its encoding, as in --encoding utf-16-le."
            )
    return encoding.removesuffix("-sig")


def with_newlines(text: bytes) -> bytes:
    """CRLF and a lone CR each end a line."""
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if holds_any(text, 13, 13) else text


def without_byte_order_marks(text: bytes) -> bytes:
    """At the start of any line, where `cat` leaves them. Elsewhere U+FEFF is the text's own."""
    if not holds_any(text, 0xEF, 0xEF):
        return text
    text = text.removeprefix(codecs.BOM_UTF8)
    array = np.frombuffer(text, np.uint8)  # a search for all four bytes is far slower
    may_have = (array[np.flatnonzero(array[1:] == 0xEF)] == ord("\n")).any()
    return text.replace(b"\n" + codecs.BOM_UTF8, b"\n") if may_have else text


def _as_utf8(reads: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    texts = codecs.iterdecode(reads, encoding, "nextword.mark")
    return (text.encode(errors="surrogatepass") for text in texts)


def _emptied(file: IO[bytes]) -> bytes:
    size = file.tell()
    file.seek(0)
    content = file.read(size)
    file.seek(0)
    return content


def _whole_lines(
    reads: Iterable[bytes], name: str, cut_after: int | None, is_last: bool
) -> Iterator[bytes]:
    line_bytes, is_after_return = 0, False
    with SpooledTemporaryFile(_HELD_BYTES) as held:  # the start of a line
        for read in filter(None, reads):
            text = with_newlines(read.removeprefix(b"\n") if is_after_return else read)
            is_after_return = read.endswith(b"\r")
            end = text.rfind(b"\n") + 1
            if line_bytes + (text.find(b"\n") if end else len(text)) > MAX_LINE_BYTES:
                raise too_long(name)
            line_bytes = len(text) - end if end else line_bytes + len(text)
            if not end and cut_after and held.tell() + len(text) > cut_after:
                space = CUTTABLE_SPACE.search(text)
                end = space.end() if space else 0
            if end:
                yield _emptied(held) + text[:end]
            held.write(text[end:])
        if rest := _emptied(held).removesuffix(_END_OF_FILE_MARK):
            yield rest + b"\n" if is_last else rest


def _is_utf8(text: bytes) -> bool:
    if not holds_any(text, 128, 255):
        return True
    buffers = [None, pa.py_buffer(np.array([0, len(text)])), pa.py_buffer(text)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _good_lines(text: bytes, origin: Origin, first_line: int, is_mid_line: bool) -> bytes:
    kept = []
    for number, line in enumerate(text.splitlines(keepends=True)):
        try:
            line.decode()
        except UnicodeDecodeError:
            origin.reject_bytes(first_line + number)
            line = b"<unk>\n" if is_mid_line and not number else b""  # its start has been read
        kept.append(line)
    return b"".join(kept)


def decode(
    reads: Iterable[bytes],
    encoding: str,
    origin: Origin,
    *,
    cut_after: int | None = None,
    is_mid_line: bool = False,
    is_last: bool = True,
    keep_bad_lines: bool = False,
) -> Iterator[bytes]:
    """Blocks of whole lines, as soon as the reads complete them.

    With `cut_after`, a line of more bytes than that may be cut, and its block ends with a space.
    So does the last block of a range that `is_last` denies the end of its file.
    `keep_bad_lines` leaves lines that do not decode to a reader whose rows may span lines.
    """
    reads = reads if encoding == "utf-8" else _as_utf8(reads, encoding)
    line, previous = 1, b""
    for text in _whole_lines(reads, origin.name, cut_after, is_last):
        line += count_lines(previous) if previous else 0
        previous = text
        if not _is_utf8(text):
            text = text if keep_bad_lines else _good_lines(text, origin, line, is_mid_line)
        is_mid_line = text.endswith(b" ")
        yield without_byte_order_marks(text)
