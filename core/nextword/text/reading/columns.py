"""Tells a table's columns of text from those of numbers, ids and times."""

import re
from collections.abc import Sequence
from itertools import pairwise

NUMBER = re.compile(r"[-+]?\d[\d.,]{0,40}(?<=\d)(?:[eE][-+]?\d+)?")
DIGIT = re.compile(r"\d")


def are_codes(cells: Sequence[str], most_words: int = 2) -> bool:
    """Whether a column holds numbers, ids or times."""
    return bool(cells) and all(
        DIGIT.search(cell) and len(cell.split()) <= most_words for cell in cells
    )


def are_counts(cells: Sequence[str]) -> bool:
    """Whether a column holds numbers that do not merely number its rows."""
    if not cells or not all(NUMBER.fullmatch(cell.strip()) for cell in cells):
        return False
    steps = sum(a.isdecimal() and b.lstrip("0") == str(int(a) + 1) for a, b in pairwise(cells))
    return steps < max(2, 0.9 * len(cells) - 1)


def column_flags(rows: Sequence[Sequence[str]], takes_weights: bool, by_name: bool) -> str:
    """Return the flags to suggest: the text is the column with most letters, unless it is codes."""
    columns = list(zip(*rows[len(rows) > 1 :], strict=False))
    names = [str(at + 1) for at in range(len(columns))]
    if by_name:
        names = [repr(name[:60]) for name in rows[0]] + names[len(rows[0]) :]
    sizes = [len(re.findall(r"[^\W\d]", "".join(c))) / (1 + 99 * are_codes(c)) for c in columns]
    flag = f"--text-field {names[sizes.index(max(sizes))]}"
    counts = [name for name, cells in zip(names, columns, strict=False) if are_counts(cells)]
    if not (counts and takes_weights):
        return flag
    return (
        f"{flag} --weight-field {' or '.join(counts)} if that column counts the rows (add --format "
        "counts if they are n-grams), or else --weight-field none"
    )


def has_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has a name, and no digit, above a column of numbers, ids or times."""
    columns = zip(*rows, strict=False)
    return any(are_codes(below) and re.fullmatch(r"[^\W\d][^\d/]*", top) for top, *below in columns)
