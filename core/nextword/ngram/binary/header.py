"""A binary file's header, and the sections that follow it. Everything is little-endian.

The format has no checksum and stores no section's size. Sizes follow from the header's counts, so
they are worked out in Python's unbounded integers, and `take` refuses any that passes the end.
"""

import math
import mmap
import shutil
import struct
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from nextword.errors import UserError
from nextword.jit.byte_ops import Bytes, view
from nextword.ngram.settings import MAX_ORDER
from nextword.storage.compression import compression_of
from nextword.storage.folder import Folder
from nextword.text.reading.opening import open_decompressed

PROBING, PROBING_WITH_REST, TRIE, QUANTISED_TRIE, ARRAY_TRIE, QUANTISED_ARRAY_TRIE = range(6)
FORM_NAMES = (
    "probing",
    "probing with rest costs",
    "trie",
    "quantised trie",
    "trie with compressed pointers",
    "quantised trie with compressed pointers",
)
LARGEST_LOG10 = 1e4  # No model has a value further from 0, except to stand for a probability of 0.

_STEM = b"mmap lm http://kheafield.com/code "
_TITLE = _STEM + b"format version 5\n"
# Sample values follow the title. They differ if the machine had another byte order or word size.
_OPENING = struct.pack("<56s3f3IQ", _TITLE, 0, 1, -0.5, 1, 0xFFFFFFFF, 0, 1)
_FIELDS = struct.Struct("<B3xfIB3xI")  # order, multiplier, form, has words, the tables' version
_MOST_WORDS, _MOST_NGRAMS = (1 << 31) - 2, 1 << 48


class Header(NamedTuple):
    form: int
    counts: Sequence[int]  # by order
    has_words: bool = True
    multiplier: float = 1.5  # the slots of a hash table, for each of its entries

    @property
    def is_probing(self) -> bool:
        return self.form < TRIE

    def slots(self, entries: int) -> int:
        """Return a hash table's length. KenLM multiplies in float32, which moves large tables."""
        return max(entries + 1, int(np.float32(self.multiplier) * np.float32(entries)))

    def to_bytes(self) -> bytes:
        order = len(self.counts)
        fields = _FIELDS.pack(order, self.multiplier, self.form, self.has_words, self.form >= TRIE)
        packed = _OPENING + fields + struct.pack(f"<{order}Q", *self.counts)
        return packed + bytes(-len(packed) % 8)


class BinaryFile:
    """A memory-mapped file whose sections are taken in their order, the header's first."""

    def __init__(self, file: Folder, content: Bytes | None = None) -> None:
        """`content` stands in for the file's own bytes."""
        self.file, self.position, self.is_in_place = file, 0, False
        if content is None and file.is_local:
            own = view(file.read_buffer(""))
            if not compression_of(own[:16].tobytes()):
                content, self.is_in_place = own, True
        if content is None:
            with open_decompressed(file.uri) as stream:
                content = mapped(lambda copy: shutil.copyfileobj(stream, copy, 1 << 24))
        self.content = content
        self.header = self._read_header()

    def take(self, size: int, what: str) -> Bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise self.damaged(f"it ends after {len(self.content):,} bytes, within its {what}")
        return self.content[start : self.position]

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what).tobytes())

    def damaged(self, cause: str) -> UserError:
        return UserError(
            f"{self.file} is a KenLM binary file that is damaged or cut short: {cause}; "
            "fetch it or build it again."
        )

    def _read_header(self) -> Header:
        self._check_opening(self.take(len(_OPENING), "header").tobytes())
        order, multiplier, form, has_words, version = self.unpack(_FIELDS.format, "header")
        if not 2 <= order <= MAX_ORDER:
            raise self.damaged(f"its order is {order}, where 2 to {MAX_ORDER} can be read")
        if form >= len(FORM_NAMES) or version != (form >= TRIE) or has_words > 1:
            raise self.damaged(f"its tables are of an unknown type ({form}, version {version})")
        counts = self.unpack(f"<{order}Q", "header")
        self.take(-self.position % 8, "header")
        if not 0 < counts[0] <= _MOST_WORDS or max(counts) > _MOST_NGRAMS:
            raise self.damaged("its header has an impossible number of n-grams")
        if form < TRIE and not (math.isfinite(multiplier) and 1 <= multiplier <= 1e6):
            raise self.damaged(f"its hash tables have {multiplier:g} slots for each entry")
        return Header(form, counts, bool(has_words), multiplier)

    def _check_opening(self, opening: bytes) -> None:
        if opening.startswith(_STEM + b"incomplete"):
            raise UserError(f"KenLM did not finish writing {self.file}; run build_binary again.")
        if opening.startswith(_STEM + b"format version ") and not opening.startswith(_TITLE):
            raise UserError(
                f"{self.file} is not in version 5 of KenLM's binary format, the only one that "
                "can be read; give its ARPA file, or build it again with a current KenLM."
            )
        if opening != _OPENING:
            raise self.damaged("its header is not that of a little-endian, 64-bit build")


def mapped(write: Callable[[IO[bytes]], object]) -> Bytes:
    """Return what `write` puts in a temporary file, which has no name and lasts as long as this."""
    with tempfile.TemporaryFile() as file:
        write(file)
        file.flush()
        return view(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
