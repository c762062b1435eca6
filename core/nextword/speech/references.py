"""Reads reference transcripts, and finds each utterance's own."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nextword.errors import UserError, listed
from nextword.progress import note
from nextword.storage.folder import PathLike
from nextword.text.reading import plain_lines

Reading = tuple[str, list[str]]  # what may be a row's id, and the cells that would be its text
Row = tuple[int, list[Reading]]  # a line's number, and its readings, the surest first

_ENDING = re.compile(r"\.(wav|flac|mp3|ogg|opus|m4a|sph|np[yz])$", re.IGNORECASE)
_FIRST_CELL = re.compile(r'\s*("[^"]*"|[^\s,;|]+) *([,;|]?)(.*)')
_TRN = re.compile(r"(.*)\(([^()]+)\)\s*")
_WIDE_HEADER = re.compile(r'[\w"]+([,;][\w"]+){2,}\s*')
_NUMBER_CELL = re.compile(r"[\d.]+[,;]\D")
_MARKERS = re.compile(r"</?s>")
_ID_FIELDS = (
    *("id", "key", "utt_id", "utterance_id", "audio_filepath", "file_name", "path"),
    *("file", "filename", "wav_filename", "audio", "audio_path"),
)
_TEXT_FIELDS = ("text", "txt", "transcript", "transcription", "sentence")


def read_references(path: PathLike, ids: Sequence[str], encoding: str = "utf-8") -> list[str]:
    """Return the transcript of each of `ids`.

    A line is an id and its text, with white space, a comma, a semicolon or a bar between them; or
    sclite's `text (id)`; or a JSON object; or a row of a table whose header names those columns.
    """
    lines, names = plain_lines(path, encoding, keep_empty=True), _Names(ids)
    found: dict[str, str] = {}
    others, has_columns = 0, False
    for number, readings in _table_rows(path, lines) or _line_rows(lines, names):
        matches = ((names.find(name), cells) for name, cells in readings)
        key, cells = next(((key, cells) for key, cells in matches if key), ("", []))
        if not key:  # A header says whether commas separate more columns, or belong to the text.
            has_columns |= not found and bool(_WIDE_HEADER.fullmatch(lines[number - 1]))
            others += bool(found)
            continue
        if len(cells) > 1 or has_columns:
            raise _too_wide(f"{path}, line {number:,},")
        text = _MARKERS.sub(" ", "".join(cells)).strip()
        if found.setdefault(key, text) != text:
            raise UserError(f"{path} has two transcripts for {key!r}; keep one.")
    if missing := [repr(key) for key in ids if key not in found]:
        first = "" if found else next(filter(str.strip, lines), "")
        raise UserError(
            f"{path} has no transcript for {listed(missing)}; give each utterance a line of its "
            "id, a tab and its text." + f" The file begins with {first[:60]!r}." * bool(first)
        )
    if len(found) > 1 and all(map(_NUMBER_CELL.match, found.values())):
        raise _too_wide(str(path))
    if others:
        note(f"{others:,} of the lines in {path} name no utterance here, and were not counted.")
    return [found[key] for key in ids]


def _too_wide(place: str) -> UserError:
    return UserError(
        f"{place} has more columns than an id and its text; keep only those two, or call them id "
        "and text in a header."
    )


class _Names:
    """Matches names to ids. One may have folders or an ending that the other lacks."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.count = len(ids)
        self._by_name = {_ends(key)[0]: key for key in ids} | {key: key for key in ids}
        uses = Counter(end for key in ids for end in _ends(key))
        self._by_end = {end: key for key in ids for end in _ends(key) if uses[end] == 1}

    def find(self, name: str) -> str | None:
        ends = _ends(name)
        known = (self._by_name[end] for end in (name.strip(), *ends) if end in self._by_name)
        return next(known, self._by_end.get(ends[0]))


def _ends(name: str) -> list[str]:
    """Return a path without its ending, and then without each of its leading folders in turn."""
    parts = _ENDING.sub("", name.strip().replace("\\", "/")).split("/")[-20:]
    return ["/".join(parts[at:]) for at in range(len(parts))]


def _table_rows(path: PathLike, lines: list[str]) -> list[Row]:
    """Return the rows under a header that names an id and a text, or nothing if there is none."""
    start = next((at for at, line in enumerate(lines) if line.strip()), len(lines))
    first = "".join(lines[start : start + 1])
    delimiter = max("\t,;|", key=first.count)
    header = [cell.strip('" ').lower() for cell in first.split(delimiter)]
    if not _named_readings(dict.fromkeys(header, "")) or header[1:] in ([f] for f in _TEXT_FIELDS):
        return []  # With just an id and then a text, the text may hold the delimiter unquoted.
    reader = csv.reader(
        (f"{line}\n" for line in lines[start + 1 :]),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if delimiter in "\t|" else csv.QUOTE_MINIMAL,
    )
    rows = []
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                raise csv.Error("it has more cells than the header")
            if readings := _named_readings(dict(zip(header, cells, strict=False))):
                rows.append((start + 1 + reader.line_num, readings))
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start + 1 + reader.line_num:,}: {error}; check its quotes."
        ) from None
    return rows


def _named_readings(row: Mapping[str, Any]) -> list[Reading]:
    texts = [row[field] for field in _TEXT_FIELDS if isinstance(row.get(field), str)]
    return [(str(row[key]).strip('"'), texts[:1]) for key in _ID_FIELDS if texts and key in row]


def _line_rows(lines: list[str], names: _Names) -> list[Row]:
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    in_brackets = sum(bool((trn := _TRN.fullmatch(x)) and names.find(trn[2])) for _, x in numbered)
    is_trn = 2 * in_brackets >= min(len(numbered), names.count)
    return [(number, list(_readings(line, is_trn))) for number, line in numbered]


def _readings(line: str, is_trn: bool) -> Iterator[Reading]:
    if is_trn and (trn := _TRN.fullmatch(line)):
        yield trn[2], [trn[1]]
    if line.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            yield from _named_readings(json.loads(line))
    if "\t" in line:
        name, *cells = line.strip().split("\t")
        yield name.strip('"'), list(filter(str.strip, cells))
    if row := _FIRST_CELL.match(line):
        name, separator, text = row.groups()
        cells = [text]
        if separator == "|" or (separator and text.lstrip().startswith('"')):
            cells = next(csv.reader([text[:100_000].strip()], delimiter=separator))
        yield name.strip('"'), list(filter(str.strip, cells))
