"""Reads a vocabulary that the user supplies."""

import os
import re
from itertools import chain

from nextword.errors import UserError
from nextword.progress import note
from nextword.storage.folder import PathLike
from nextword.text.reading import plain_lines
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import UNKNOWN_SPELLINGS, Vocabulary

_NUMBER = rb"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?"
_ENTRY = re.compile(rb"\s*\S+\s+%b\s*" % _NUMBER)
_LIKE_ENTRY = re.compile(rb'\s*(?:\S+\s+|(?=[\d.,]*+\S)[^\s;]{1,200}[,;])"?%b"?\s*' % _NUMBER)
_VARIANT = re.compile(rb"(?<=.)\(\d+\)$")  # of a pronunciation, as in CMUdict's READ(1)


def read_vocabulary(path: PathLike, tokenizer: Tokenizer, encoding: str = "utf-8") -> Vocabulary:
    """Words set apart by white space, in the order of their ids; or lines of a word and a number.

    The numbers are ids if they are 0, 1, 2... in any order, as in Kaldi's symbol tables.
    Otherwise they are counts or scores, and are ignored. A pronouncing dictionary gives the first
    word of each line.
    """
    # Bytes are split at ASCII spaces only.
    lines = [line.encode() for line in plain_lines(path, encoding, keep_empty=True)]
    rows = [row for line in lines if (row := line.split())]
    if not rows:
        raise UserError(f"The vocabulary {path} is empty; list a word on each line.")
    if len(rows) > 1 and 2 * sum(1 for _ in filter(_LIKE_ENTRY.fullmatch, lines)) > len(rows):
        _check_entries(path, lines)
        by_id = {number: word for word, number in rows}
        ids = [b"%d" % number for number in range(len(rows))]
        rows = [[by_id[key]] for key in ids] if by_id.keys() == set(ids) else [r[:1] for r in rows]
    elif _is_dictionary(os.fspath(path), lines):
        note(f"{path} was read as a pronouncing dictionary, so only each line's first word counts.")
        heads = (_VARIANT.sub(b"", row[0]) for row in rows if not row[0].startswith(b";;;"))
        rows = [[word] for word in dict.fromkeys(heads)]
    words = [word.decode() for word in chain.from_iterable(rows)]
    # A word takes the spelling that the tokenizer would give it, unless that is listed too.
    taken = set(words)
    for index, word in enumerate(words):
        if word not in UNKNOWN_SPELLINGS and (normal := tokenizer.normalize(word)) not in taken:
            words[index] = normal if len(normal.split()) == 1 else word
            taken.add(normal)
    try:
        return Vocabulary.from_words(words)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _is_dictionary(name: str, lines: list[bytes]) -> bool:
    """Whether each word has phones after it: by the name, a tab, capitals or repeats."""
    rows = [row for line in lines if (row := line.split()) and not line.startswith(b";;;")]
    if 10 * sum(len(row) > 1 for row in rows) < 9 * len(rows) or len(rows) < 2:
        return False
    phones = [phone for row in rows for phone in row[1:]]
    is_arpabet = all(len(p) <= 3 and p.isupper() for p in phones) and any(r[0][1:] for r in rows)
    is_marked = re.search("dic|lex", name.rpartition("/")[2].lower()) or lines[-1].count(b"\t") == 1
    return bool(is_marked or is_arpabet or 2 * len(set(phones)) < len(phones))


def _check_entries(path: PathLike, lines: list[bytes]) -> None:
    """Read as a plain list, a table with one odd line would add all its numbers as words."""
    for number, line in enumerate(lines, 1):
        if line.strip() and not _ENTRY.fullmatch(line):
            raise UserError(
                f"{path}, line {number:,}: {line.decode()[:60]!r} is not a word, white space and a "
                "number; write every line so, with no header or quotes, or list the words alone."
            )
