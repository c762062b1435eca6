"""Reads the files that say how a recogniser spells: its alphabet, and a table of replacements."""

import re
import unicodedata

from nextword.errors import UserError
from nextword.storage.folder import PathLike
from nextword.text.reading.labels import json_or_lines, read_labels

# Labels such as <pad> and [UNK], and the marks of a word's end, start or middle.
_NOT_LETTERS = re.compile(r"^<.+>$|^\[.+\]$|^##|[|▁⁇\s\0]")


def read_alphabet(path: PathLike, encoding: str) -> str:
    """Return the sorted characters of a file's labels."""
    labels = read_labels(path, encoding)
    spelled = "".join(unicodedata.normalize("NFC", _NOT_LETTERS.sub("", label)) for label in labels)
    if not any(map(str.isalpha, spelled)):
        raise UserError(f"The alphabet {path} has no letters; list the recogniser's labels.")
    return "".join(sorted(set(re.sub("[’ʼ]", "'", spelled))))


def _is_pair(old: str, new: str) -> bool:
    return bool(old.strip()) and not re.search(r"[\n\r\0]", old + new)


def read_replacements(path: PathLike, encoding: str) -> tuple[tuple[str, str], ...]:
    """Return the sorted pairs of a JSON object, or of lines that have a tab between the two."""
    listed, lines = json_or_lines(path, encoding)
    if listed is None:
        listed = [line.split("\t") for line in lines if line.strip()]
    elif not isinstance(listed, dict | list):
        listed = [listed]
    table: dict[str, str] = {}
    for pair in listed.items() if isinstance(listed, dict) else listed:
        match pair:
            case [str(old), str(new), *rest] if _is_pair(old, new) and not any(rest):
                if table.setdefault(old, new) != new:
                    raise UserError(f"{path} has two replacements for {old!r}; keep one.")
            case _:
                raise UserError(
                    f"{path}: {str(pair)[:60]} is not a text and its replacement; put one tab "
                    "between the two, and each pair on a line of its own."
                )
    if not table:
        raise UserError(f"{path} has no replacements; list some, or leave out --replacements.")
    return tuple(sorted(table.items()))
