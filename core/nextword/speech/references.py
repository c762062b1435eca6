"""Reads reference transcripts, and finds each utterance's own."""

import csv
import json
import re
from collections.abc import Iterator, Sequence

from nextword.errors import UserError
from nextword.progress import note
from nextword.storage.folder import PathLike
from nextword.text.reading import all_lines
from nextword.text.reading.files import listed
from nextword.text.settings import ReadSettings

_ENDING = re.compile(r"\.(wav|flac|mp3|ogg|opus|m4a|sph|np[yz])$", re.IGNORECASE)
_FIRST_CELL = re.compile(r'\s*("[^"]*"|[^\s,;|]+) *([,;|]?)(.*)')
_TRN = re.compile(r"(.*)\(([^()]+)\)\s*")
_MARKERS = re.compile(r"</?s>")
_ID_FIELDS = ("id", "key", "utt_id", "audio_filepath", "file_name", "path")
_TEXT_FIELDS = ("text", "txt", "transcript", "transcription", "sentence")


def read_references(path: PathLike, ids: Sequence[str], encoding: str = "utf-8") -> list[str]:
    """Return the transcript of each of `ids`.

    A line is an id and its text, with white space, a comma, a semicolon or a bar between them; or
    sclite's `text (id)`; or a JSON object. An id may have a folder and an audio file's ending.
    """
    settings = ReadSettings(encoding=encoding, format="text", keep_empty_lines=True)
    lines = [(n, line) for n, line in enumerate(all_lines(path, settings), 1) if line.strip()]
    by_name = {_bare(key): key for key in ids} | {key: key for key in ids}
    is_trn = sum(bool((m := _TRN.fullmatch(x)) and _match(m[2], by_name)) for _, x in lines)
    found: dict[str, str] = {}
    others, has_columns = 0, False
    for number, line in lines:
        readings = _readings(line, 2 * is_trn >= min(len(lines), len(ids)))
        matches = ((_match(name, by_name), cells) for name, cells in readings)
        key, cells = next(((key, cells) for key, cells in matches if key), ("", []))
        if not key:  # a header says whether commas separate more columns, or belong to the text
            has_columns |= not found and bool(re.fullmatch(r'[\w"]+([,;][\w"]+){2,}\s*', line))
            others += bool(found)
            continue
        if len(cells) > 1 or has_columns:
            raise UserError(
                f"{path}, line {number:,}, has more columns than an id and its text; keep only two."
            )
        text = _MARKERS.sub(" ", "".join(cells)).strip()
        if found.setdefault(key, text) != text:
            raise UserError(f"{path} has two transcripts for {key!r}; keep one.")
    if missing := [repr(key) for key in ids if key not in found]:
        raise UserError(
            f"{path} has no transcript for {listed(missing)}; give each utterance a line of its "
            "id, a tab and its text."
        )
    if others:
        note(f"{others:,} of the lines in {path} name no utterance here, and were not counted.")
    return [found[key] for key in ids]


def _bare(name: str) -> str:
    return _ENDING.sub("", name.strip().replace("\\", "/"))


def _match(name: str, by_name: dict[str, str]) -> str | None:
    """Return the id that `name` is, or that the longest end of its path is."""
    parts = _bare(name).split("/")[-20:]
    ends = (name.strip(), *("/".join(parts[at:]) for at in range(len(parts))))
    return next((by_name[end] for end in ends if end in by_name), None)


def _readings(line: str, is_trn: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to cut a line into an id and further cells, the surest first."""
    if is_trn and (trn := _TRN.fullmatch(line)):
        yield trn[2], [trn[1]]
    if line.lstrip().startswith("{"):
        yield from _json_readings(line)
    if "\t" in line:
        name, *cells = line.strip().split("\t")
        yield name.strip('"'), list(filter(str.strip, cells))
    if row := _FIRST_CELL.match(line):
        name, separator, text = row.groups()
        is_cut = separator == "|" or (separator and text.lstrip().startswith('"'))
        cells = (
            next(csv.reader([text[:100_000].strip()], delimiter=separator)) if is_cut else [text]
        )
        yield name.strip('"'), list(filter(str.strip, cells))


def _json_readings(line: str) -> Iterator[tuple[str, list[str]]]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return
    texts = [row[field] for field in _TEXT_FIELDS if isinstance(row.get(field), str)]
    yield from ((str(row[field]), texts[:1]) for field in _ID_FIELDS if texts and field in row)
