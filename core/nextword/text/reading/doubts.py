"""Checks that a file which is taken for plain text holds sentences and nothing else.

A check returns the cause of its doubt and the flag for each reading of the file.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice
from typing import Any

from nextword.text.reading.columns import (
    DIGIT,
    NUMBER,
    are_codes,
    are_counts,
    column_flags,
    has_header,
)
from nextword.text.vocabulary import BOS, EOS

_GAP, _CODE = r"[]}\s,;|]", r"[^]}\s,;|\x80-\uffff]"  # an id may touch the text of other scripts
_FIELDS = re.compile(rf"{_CODE}+|[^]}}\s,;|]+")
_TIME = re.compile(r"\d:\d\d")
_TAG = re.compile(r"<(?:/(?!s>)|[!?]|\w[\w:]{0,20}\s*(?=/>|\s[\w:-]{1,20}=))[^<>]{1,300}>", re.I)
# How SRILM sets a count apart at the end of a line, and `uniq -c` at its start.
_SET_APART = {"last": re.compile("\t"), "first": re.compile(r"^ +\d+ |^\d+\t\S+\t\S+$")}
_LEAST_LINES = 3
_LEAST_LINES_OF_NUMBERS = 8  # a few sentences may well all end in a number
_MOST_LINES = 300


def doubt(lines: Sequence[str], takes_weights: bool) -> str | None:
    """Return why these first lines, none of them blank, do not seem to be sentences."""
    if "\\data\\" in lines[:20] and any(line.startswith("ngram ") for line in lines[:25]):
        return "is an ARPA model; see `nextword convert`"
    head = lines[:_MOST_LINES]
    several_ids = _ids(head) if id_fields(head, "first") > 1 else None
    return (
        _markup(head)
        or _table(head, takes_weights)
        or several_ids
        or _counts(head, takes_weights)
        or _ids(head)
    )


def _nearly_all(verdicts: Iterable[object], lines: Sequence[str]) -> bool:
    """Whether nine in ten hold. A short file may have one odd line, such as a header or a title."""
    allowed = max(len(lines) // 10, len(lines) > 2)
    return bool(lines) and next(islice(filterfalse(bool, verdicts), allowed, None), True) is True


def _markup(lines: Sequence[str]) -> str | None:
    """A line that is a tag and nothing else counts as five lines with tags."""
    tagged = [line for line in lines if "<" in line]
    tags = list(map(_TAG.findall, tagged))
    tag_characters = sum(len(tag) for found in tags for tag in found)
    bare = sum(bool(_TAG.fullmatch(line.strip())) for line in tagged)
    tag_lines = sum(map(bool, tags)) + 4 * bare
    if 10 * tag_characters > sum(map(len, lines)) or 2 * tag_lines > len(lines):
        return "is largely markup; give --format html for the text without it"
    if 5 * sum(bool(_TIME.search(x)) and not re.search(r"[^\W\d]", x) for x in lines) > len(lines):
        return "has times between its lines; give --format subtitles to leave them out"
    return None


def _table(lines: Sequence[str], takes_weights: bool) -> str | None:
    """Prose has commas and semicolons too, so they make a table only with a column of codes."""
    for delimiter in "\t|;,":
        if not _nearly_all((delimiter in line.strip() for line in lines), lines):
            continue
        is_tab = delimiter == "\t"
        quoting: Any = csv.QUOTE_NONE if is_tab else csv.QUOTE_MINIMAL
        rows = [next(csv.reader([line], delimiter=delimiter, quoting=quoting)) for line in lines]
        rows = [row for row in rows if len(row) > 1 and (is_tab or len(row) == len(rows[-1]))]
        columns = zip(*rows[len(rows) > 2 :], strict=False)  # without what may be a header
        has_codes = any(are_codes(cells, 1 + (delimiter != ",")) for cells in columns)
        is_table = has_codes or (is_tab and len({*map(len, rows[1:])}) == 1)
        least = _LEAST_LINES - has_codes * (1 + is_tab)
        if is_table and len(rows) >= max(least, 0.9 * len(lines) - 1):
            flags = column_flags(rows, takes_weights, has_header(rows))
            return f"is a table; give --format {'tsv' if is_tab else 'csv'} {flags}"
    return None


def counted(lines: Sequence[str], end: str) -> list[tuple[tuple[str, ...], str]]:
    """Return each line's words and its number, if nearly all have one at that `end` alone."""
    at, rest = (0, slice(1, None)) if end == "first" else (-1, slice(-1))
    if not _nearly_all((NUMBER.fullmatch(line.split()[at]) for line in lines), lines):
        return []
    rows = [(tuple(row[rest]), row[at]) for row in map(str.split, lines)]
    rows = [(words, number) for words, number in rows if words and NUMBER.fullmatch(number)]
    words = [word for row in rows for word in row[0]]
    has_words = 2 * sum(map(str.isdecimal, words)) <= len(words) or all("\t" in x for x in lines)
    return rows if has_words and are_counts([number for _, number in rows]) else []


def _are_varied(texts: Sequence[Sequence[str]]) -> bool:
    """Whether the texts differ in more than their numbers, as "room 1" and "room 2" do not."""
    return 2 * len({tuple(filterfalse(str.isdecimal, words)) for words in texts}) > len(texts)


def _counts(lines: Sequence[str], takes_weights: bool) -> str | None:
    for end in "last", "first":
        rows = counted(lines, end)
        is_varied = end == "first" or _are_varied([words for words, _ in rows])
        is_padded = end == "first" and all(map(_SET_APART[end].search, lines))
        least = 2 if is_padded else _LEAST_LINES_OF_NUMBERS
        if (len(rows) >= least and is_varied) or are_ngram_counts(lines, end):
            remove = r"--remove '^\s*\S+'" if end == "first" else r"--remove '\S+\s*$'"
            weigh = f"--weight-field {end} if it counts the line, --format counts for n-grams, or "
            return (
                f"has a number {end} on each line; give {weigh * takes_weights}{remove} to leave "
                "it out"
            )
    return None


def are_ngram_counts(lines: Sequence[str], end: str, is_whole: bool = True) -> bool:
    """Whether the lines have the structure of counted n-grams, which counted sentences lack.

    N-grams have only one of the sentence markers, or one length and no repeats, or else are listed
    with their prefixes and suffixes. Unless `is_whole`, a suffix may lie beyond these lines.
    """
    totals, extended = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for words, number in (rows := counted(lines, end)):
        count = float(number) if re.fullmatch(r"\d+(\.\d+)?([eE]\+?\d\d?)?", number) else 0
        totals[words] += count  # type: ignore[assignment]
        extended[words[:-1]] += count  # type: ignore[assignment]
    has_years_or_ranks = any(all(words[at].isdecimal() for words in totals) for at in (0, -1))
    if len(totals) < 2 or (has_years_or_ranks and lines[-1].count("\t") > 1):
        return False
    marked = [(w[0].lower() == BOS) + (w[-1].lower() == EOS) for w in totals]
    if 1 in marked:
        return marked.count(1) >= marked.count(2)
    if len(orders := {*map(len, totals)}) == 1:
        is_set_apart = all(_SET_APART[end].search(line) for line in lines[1:])
        return (is_set_apart or orders == {1}) and all(totals.values()) and len(totals) == len(rows)
    longer = [words for words in totals if len(words) > 1]
    fitting = sum(
        totals[w[:-1]] >= 0.999 * extended[w[:-1]] > 0 and (w[1:] in totals or not is_whole)
        for w in longer
    )
    return fitting >= 0.9 * len(longer)


def id_fields(lines: Sequence[str], end: str, least: int = _LEAST_LINES) -> int:
    """Return how many fields at that `end` of nearly every line are its id or time, or 0."""
    if 2 * sum(map(bool, map(DIGIT.search, lines))) < len(lines):  # a short cut for most prose
        return 0
    rows = [_FIELDS.findall(line)[:: 1 if end == "first" else -1] for line in lines]
    count, is_fixed = 0, True
    for at in range(6 if end == "first" else 2):
        cells = ["".join(row[at : at + 1]) for row in rows]
        is_time = is_fixed and 5 * len([*filter(_TIME.search, cells)]) > 3 * len(cells)
        if is_time or ((count or not at) and _nearly_all(map(DIGIT.search, cells), lines)):
            count = at + 1
        is_fixed &= count > at or 3 * len(set(cells)) <= len(
            cells
        )  # such as a log's month or level
    return next((n for n in (count, min(count, 1)) if n and _are_ids(rows, n, end, least)), 0)


def _are_ids(rows: Sequence[list[str]], count: int, end: str, least: int) -> bool:
    """Whether the first `count` fields differ from row to row, and are unlike the other words."""
    codes = [code for row in rows if DIGIT.search(code := " ".join(row[:count]))]
    is_own = 2 * len(set(codes)) > len(rows) or all(map(_TIME.search, codes))
    are_numbers = any(re.fullmatch(r"[\d. ]+[^\w\s)]*", code) for code in codes)
    ends_sentence = are_numbers and not all(code[-1].isdecimal() for code in codes)
    if end == "last" and (ends_sentence or not _are_varied([row[count:] for row in rows])):
        return False
    words = [word for row in rows for word in row[count:]]
    alike = [
        w for w in words if DIGIT.search(w) and (are_numbers or count > 1 or not w.isdecimal())
    ]
    least -= all(re.search(r"\d{3}", code) for code in codes) and least > 2  # ids beyond doubt
    is_enough = len(codes) >= (_LEAST_LINES_OF_NUMBERS if are_numbers or end == "last" else least)
    return is_own and is_enough and 2 * len(alike) < len(words)


def _ids(lines: Sequence[str]) -> str | None:
    if count := id_fields(lines, "first"):
        is_kaldi = count == 1 and re.match(rf"\s*{_CODE}++(\s|$)", lines[-1])
        flag = "--format kaldi" if is_kaldi else rf"--remove '^\s*({_CODE}++{_GAP}*){{{count}}}'"
        return f"begins each line with an id or a time; give {flag} to leave it out"
    if count := id_fields(lines, "last"):
        flag = rf"--remove '({_GAP}++{_CODE}++){{{count}}}{_GAP}*$'"
        return f"ends each line with an id or a time; give {flag} to leave it out"
    return None
