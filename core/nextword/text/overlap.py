"""Finds the documents that share a long run of words, or a whole line, with evaluation text.

Words are runs of letters and digits in any case, so neither a tokenizer nor a model's vocabulary
changes what is found. A letter of a script without spaces counts as half a word.
"""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.hashes import Hashes, distinct, is_among
from nextword.jit import helper, kernel
from nextword.jit.byte_ops import NEWLINE, Bytes, frozen, mix, view
from nextword.text.strings import Ints, Strings
from nextword.text.tokenizers import properties
from nextword.text.tokenizers.characters import decode_at

LEAST_LINE_WORDS = 4  # shorter lines, such as headings, are shared by chance
_POINTS = 0x40000  # later code points are not letters
_APART, _SKIPPED, _UNSPACED = 0, 1, 1 << 30  # in `_letters`
_BASE = np.uint64(0x9E3779B97F4A7C15)


def evaluation_hashes(lines: list[str], words: int) -> Hashes:
    """Return the sorted hashes of a text's runs of `words` words, and of its lines."""
    return distinct(_hashes(Strings.of(["\n".join([*lines, ""])]), words, np.ones(1, bool))[0])


class OverlapFinder:
    def __init__(self, hashes: Hashes, words: int) -> None:
        self._hashes, self._words = hashes, words
        # Flags by a hash's low bits, of which few are set, spare most hashes a search.
        self._sieve = np.zeros(16 << len(hashes).bit_length(), bool)
        self._sieve[hashes & np.uint64(len(self._sieve) - 1)] = True

    def count(self, documents: Strings) -> Ints:
        """Return how many runs and lines each document shares. Each line ends with a newline."""
        hashes, owners = _hashes(documents, self._words, self._sieve)
        return np.bincount(owners[is_among(hashes, self._hashes)], minlength=len(documents))


def _hashes(documents: Strings, words: int, sieve: NDArray[np.bool_]) -> tuple[Hashes, Ints]:
    text, starts, stops = view(documents.text), frozen(documents.starts), frozen(documents.stops)
    hashes, owners = np.empty(len(text) + 1, np.uint64), np.empty(len(text) + 1, np.int64)
    recent = np.empty(1 << (2 * words).bit_length(), np.uint64)
    run = 2 * words, np.uint64(pow(int(_BASE), 2 * words, 1 << 64))
    count = _hash_runs(text, starts, stops, _letters(), run, recent, sieve, hashes, owners)
    return hashes[:count], owners[:count]


@cache
def _letters() -> NDArray[np.int32]:
    """Map each letter or digit to its lower case without accents, so that NFC and NFD agree."""
    characters = np.arange(_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(_POINTS + 1, _APART, np.int32)
    for run in properties.pattern(r"[\p{L}\p{M}\p{N}]+").finditer(characters):
        table[run.start() : run.end()] = np.arange(*run.span())
    for found in properties.pattern(r"\p{Cased}").finditer(characters):
        table[found.start()] = ord(unicodedata.normalize("NFD", found[0].casefold())[0])
    for run in properties.pattern(f"{properties.UNSPACED}+").finditer(characters):
        table[run.start() : run.end()] |= _UNSPACED
    table[0x300:0x370] = table[0xAD] = _SKIPPED  # combining accents, and the soft hyphen
    return table


@kernel
def _hash_runs(
    text: Bytes,
    starts: Ints,
    stops: Ints,
    letters: NDArray[np.int32],
    run: tuple[int, np.uint64],
    recent: Hashes,
    sieve: NDArray[np.bool_],
    hashes: Hashes,
    owners: Ints,
) -> int:
    """Write the hashes that pass the sieve, with their documents, and return their number.

    `run` is a run's length in half words, and `_BASE` to that power. `recent` is a ring of the
    polynomial hashes of the document so far, from two of which that of a run follows.
    """
    count, (length, power), mask = 0, run, len(recent) - 1
    for owner in range(len(starts)):
        at, halves, line_start = starts[owner], 0, 0
        recent[0] = whole = word = line = np.uint64(0)
        while at < stops[owner]:
            point, at = decode_at(text, at)
            letter = letters[min(point, _POINTS)]
            if _APART < letter < _UNSPACED:
                word = word if letter == _SKIPPED else mix(word, np.uint64(letter))
                continue
            for unit, size in ((word, 2), (mix(_BASE, np.uint64(letter)), 1)):
                if word if size == 2 else letter:
                    line = mix(line, unit)
                    for _ in range(size):
                        whole, halves = whole * _BASE + unit, halves + 1
                        recent[halves & mask] = whole
                    if halves >= length:
                        latest = whole - recent[(halves - length) & mask] * power
                        count = _add(latest, owner, sieve, hashes, owners, count)
            word = np.uint64(0)
            if point == NEWLINE:
                if 2 * LEAST_LINE_WORDS <= halves - line_start < length:
                    count = _add(line, owner, sieve, hashes, owners, count)
                line, line_start = np.uint64(0), halves
    return count


@helper
def _add(
    found: np.uint64, owner: int, sieve: NDArray[np.bool_], hashes: Hashes, owners: Ints, count: int
) -> int:
    found = mix(found, _BASE)
    hashes[count], owners[count] = found, owner
    return count + sieve[found & np.uint64(len(sieve) - 1)]
