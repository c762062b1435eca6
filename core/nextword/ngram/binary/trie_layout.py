"""Where the fields of a KenLM trie lie. The reader and the writer share this.

The trie is reversed: a root is an n-gram's last word, and a child adds a word on the left. Each
order above 1 is a run of bit-packed records, sorted by parent and then by word. A record holds its
word, its values and, below the top order, the index of its first child. One more record ends the
last run of children.
"""

from typing import NamedTuple

import numpy as np

UNIGRAM = np.dtype([("log10", "<f4"), ("backoff", "<f4"), ("first_child", "<u8")])
QUANTISER_VERSION = 2
PLAIN_LOG10_BITS, PLAIN_BACKOFF_BITS = 31, 32  # A probability's sign is not stored.


class Field(NamedTuple):
    offset: int  # in bits, from the record's start
    width: int


class Record(NamedTuple):
    word: Field
    log10: Field
    backoff: Field
    pointer: Field

    @classmethod
    def of(
        cls, words: int, log10_bits: int, backoff_bits: int, pointer_bits: int, *, quantised: bool
    ) -> "Record":
        """A quantised record has its back-off before its probability, and a plain one after."""
        start = words.bit_length()
        return cls(
            Field(0, start),
            Field(start + backoff_bits * quantised, log10_bits),
            Field(start + log10_bits * (not quantised), backoff_bits),
            Field(start + log10_bits + backoff_bits, pointer_bits),
        )

    @property
    def bits(self) -> int:
        return sum(self.pointer)

    def section_bytes(self, count: int) -> int:
        """The section has 8 spare bytes, so that any field can be read by one 64-bit load."""
        return ((count + 1) * self.bits + 7) // 8 + 8


class PointerSplit(NamedTuple):
    """Compressed pointers keep their low bits in the records.

    An array before the records has, for each value of the high bits, the first record to reach it.
    """

    low_bits: int
    array_length: int

    @classmethod
    def of(cls, count: int, children: int, most_high_bits: int) -> "PointerSplit":
        """Choose as KenLM does, because the file does not say: the smallest split that is best."""
        bits = children.bit_length()
        high = min(
            range(min(bits, most_high_bits) + 1),
            key=lambda high: 64 * (children >> (bits - high)) - (count + 1) * high,
        )
        return cls(bits - high, (children >> (bits - high)) + 1)

    @property
    def section_bytes(self) -> int:
        return 8 * (self.array_length + 1) + 7

    def array_slice(self, section_start: int) -> slice:
        """Return where in its section the array lies. It is 8-aligned within the whole file."""
        start = -section_start % 8 + 8
        return slice(start, start + 8 * self.array_length)
