"""The rows of a CSV or TSV file, as batches of documents."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from nextword.text.reading.columns import DIGIT, NUMBER, column_flags, has_header
from nextword.text.reading.decoding import Origin
from nextword.text.reading.ranges import OpenFile
from nextword.text.reading.records import (
    BATCH_CHARACTERS,
    SAMPLE_ROWS,
    SURROGATE,
    Documents,
    choose_field,
    named,
    weighed,
    weight_column,
)
from nextword.text.settings import CorpusSettings, ReadSettings, weight_field

Row = tuple[int, list[str]]  # the number of its first line, and its cells

_NO_DELIMITER = "\x1f"
_HEAD_CHARACTERS = 1 << 23  # in which a TSV shows what its quotes mean
_SNIFFED_CHARACTERS = 1 << 16  # of each line
_MAX_CELL_CHARACTERS = 1 << 27  # the parser takes four bytes for each
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
_NAME = re.compile(r"\w+( \w+){0,2}")
_SENTENCE = re.compile(r"(?:[^ ]* ){3}|.* [a-z]{3,}[.!]$|.*[。！]|[\u3040-\u9fff]{10}")
_USUAL_NAME = re.compile(
    r"(?:(?:text|body|content|sentence|paragraph|passage|document|article|abstract|summary|title"
    r"|headline|description|review|comment|message|tweet|utterance|transcript|transcription|caption"
    r"|question|answer|prompt|response|quote|line|post|story|speech|dialogue|lyric|translation"
    r"|label|category|sentiment|author|speaker|user|name|lang|language|origin|url|id|query"
    r"|文本|内容|正文|句子|标题|评论|标签)s?[ _]?){1,3}",
    re.IGNORECASE,
)


def _delimiter(head: list[str], origin: Origin) -> str:
    """Prefer the delimiter that reveals a header, then one in every line, then the widest row."""

    def fit(delimiter: str) -> tuple[bool, bool, int]:
        starts = (line[:_SNIFFED_CHARACTERS] for line in head)
        rows = list(islice(csv.reader(starts, delimiter=delimiter), 10))
        width = len(next((row for row in rows if any(row)), []))
        marks = {line.count(delimiter) for line in head[:10] if line.strip()}
        is_even = delimiter in "\t|" and len(marks) == 1 and 0 not in marks  # prose has neither
        return _header_row(rows, origin) is not None, is_even, width

    best = max(",;\t|", key=fit)
    # Under a header of one name, a comma is part of the text.
    return _NO_DELIMITER if fit(best) == fit(_NO_DELIMITER) == (True, False, 1) else best


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether a quoted cell spans lines that are each a row with all its cells."""
    lines = [line.split(delimiter) for line in delimiter.join(row).split("\n") if line]
    if len(lines) < 2 or len(row) < 2 or any(len(cells) != len(row) for cells in lines):
        return False
    others = [at for at, cell in enumerate(row) if "\n" not in cell and delimiter != "\t"]
    return all(
        len({(bool(DIGIT.search(x[at])), " " in x[at]) for x in lines}) == 1 for at in others
    )


def _has_own_quotes(head: list[str], delimiter: str, is_whole: bool) -> bool:
    """Whether quotes break the rules of quoting, and few are doubled as those rules demand."""
    reader, faults = csv.reader(head, delimiter=delimiter, strict=True), 0
    doubled = sum('""' in line.replace(f'{delimiter}""', "") for line in head if '"' in line)
    while 10 * faults < max(doubled, 1):
        try:
            if not any(_swallows_rows(row, delimiter) for row in reader if "\n" in "".join(row)):
                return False
        except csv.Error as error:
            if "end of data" in str(error) and not is_whole:
                return False
        faults += 1
    return True


def _header_row(rows: Sequence[list[str]], origin: Origin) -> int | None:
    """The row that names the text's column, if the user named it or only titles come before it."""
    wanted = origin.settings.text_field or weight_field(origin.settings)
    for index, row in enumerate(rows):
        is_named = any(named(row, name) is not None for name in (wanted or "text", "text"))
        if is_named or not (wanted or sum(map(bool, row)) <= 1):
            return index if is_named else None
    return None


def _csv_rows(blocks: Iterable[bytes], kind: str, origin: Origin) -> Iterator[Row]:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    texts = (block.decode(errors="surrogateescape") for block in blocks)
    head, size = list[str](), 0
    while size < _HEAD_CHARACTERS and (text := next(texts, None)) is not None:
        head += io.StringIO(text, newline="\n")
        size += len(text)
    if head and re.fullmatch(r"sep=.\n", head[0]):  # Excel's hint
        delimiter, head[0] = head[0][4], "\n"
    else:
        delimiter = _delimiter(head[: 10 * SAMPLE_ROWS], origin) if kind == "csv" else "\t"
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    if kind == "tsv-unquoted" or (
        delimiter in "\t|" and _has_own_quotes(head, delimiter, size < _HEAD_CHARACTERS)
    ):
        dialect["quoting"] = csv.QUOTE_NONE
    lines = chain.from_iterable(io.StringIO(text, newline="\n") for text in texts)
    reader = csv.reader(chain(head, lines), strict=True, **dialect)
    remedy = "give --format tsv-unquoted" if delimiter == "\t" else "mend it"
    is_trusted = origin.settings.format == "csv"  # or after one sound cell of several lines
    while True:
        line = reader.line_num + 1
        try:
            for row in reader:
                if reader.line_num > line and not is_trusted:
                    if _swallows_rows(row, delimiter):
                        remedy += ", or give --format csv if it is one cell"
                        raise origin.refuse(line, "a quote swallows the rows after it", remedy)
                    is_trusted = True
                if origin.settings.skip_bad_lines and any(map(SURROGATE.search, row)):
                    origin.reject_bytes(line)
                elif any(map(str.strip, row)):
                    yield line, row
                line = reader.line_num + 1
            return
        except csv.Error as error:
            if "field limit" in str(error):
                fault = f"a cell passes the limit of {_MAX_CELL_CHARACTERS:,} characters"
                raise origin.refuse(line, fault, "close its quote, or break it up") from None
            if reader.line_num > line:  # skipping would lose the rows that the quote swallowed
                raise origin.refuse(line, "a quote is never closed", remedy) from None
            origin.reject(line, "a quote is out of place", remedy)


def _is_header(rows: list[list[str]]) -> bool:
    """Whether the first row is made of names that the rows below could not have held as data."""
    first, *below = [[cell.strip() for cell in row] for row in rows]
    columns = list(
        zip(first, *(row for row in below if len(row) >= len(first) and row != first), strict=False)
    )
    shapes = [[re.sub(r"\d+", "0", cell[:80]) for cell in column] for column in columns]
    if any(NUMBER.fullmatch(c) or _SENTENCE.match(c) for c in first) or any(
        top and top in rest for top, *rest in shapes
    ):
        return False

    def heads_prose(top: str, *rest: str) -> bool:
        alike = [x for x in rest if _NAME.fullmatch(x) and x.count(" ") <= top.count(" ")]
        return bool(_NAME.fullmatch(top)) and len(rest) >= max(10, 20 * len(alike))

    return (
        any(map(_USUAL_NAME.fullmatch, first))
        or has_header(rows)
        or any(heads_prose(*c) for c in columns)
    )


def column_numbers(settings: ReadSettings) -> list[int]:
    """Return the columns that the settings give by number, unless they give any by name."""
    fields = [field for field in (settings.text_field, weight_field(settings)) if field]
    return list(map(int, fields)) if all(re.fullmatch("[0-9]{1,4}", f) for f in fields) else []


def _header(head: list[Row], origin: Origin) -> tuple[list[str], int]:
    """Return the columns' names, and how many of the first rows are titles or the header."""
    rows, line = [row for _, row in head], head[0][0]
    takes_weights = isinstance(origin.settings, CorpusSettings)
    if numbers := column_numbers(origin.settings):
        is_named = all(named(rows[0], str(number)) for number in numbers)  # as pandas names them
        if is_named and not re.search(r"[^\W\d]", "".join(rows[0][numbers[0] - 1 :][:1])):
            return rows[0], 1
        if has_header(rows) or named(rows[0], "text"):
            flags = column_flags(rows, takes_weights, by_name=True)
            raise origin.refuse(line, "this is a header", f"name the columns, as in {flags}")
        return [str(at + 1) for at in range(len(rows[0]))], 0
    at = _header_row(rows[:10], origin)
    if at is None and not _is_header(rows):
        as_data, as_header = (column_flags(rows, takes_weights, by) for by in (False, True))
        as_header = as_header.partition(" --weight")[0]
        remedy = f"if it is data, give {as_data}; if it is a header, give {as_header}"
        raise origin.refuse(line, "this may not be a header", remedy)
    return rows[at or 0], (at or 0) + 1


def read_csv(file: OpenFile) -> Iterator[Documents]:
    origin = file.origin
    blocks = file.blocks(keep_bad_lines=origin.settings.skip_bad_lines)
    rows = _csv_rows(blocks, file.format, origin)
    if not (head := list(islice(rows, SAMPLE_ROWS))):
        return
    header, skipped = _header(head, origin)
    while not header[-1].strip():
        header.pop()
    body = [row for _, row in head[skipped:]]
    samples = {key: [row[at] for row in body if at < len(row)] for at, key in enumerate(header)}
    weight = weight_column(header, origin)
    field = choose_field(samples, origin)
    if header.count(field) > 1:
        fault = f"two columns are called {field!r}" if field else "several columns have no name"
        raise origin.refuse(head[skipped - 1][0], fault, "give each a name of its own, in one row")
    origin.tally.columns.add(field)
    column, width = header.index(field), len(header)
    totals: list[int] = []  # the weight of all rows but the last, and that of the last

    def documents(batch: list[Row]) -> Documents:
        found = Documents([row[column] for _, row in batch], [row for _, row in batch], header)
        if weight is None:
            return found
        at = header.index(weight)
        found = weighed(found, weight, ((line, row[at]) for line, row in batch), origin)
        totals.extend(found.weights or ())
        totals[:] = [sum(totals[:-1]), *totals[-1:]]
        if batch and totals[0] == totals[-1] and _TOTAL.fullmatch(batch[-1][1][column].strip()):
            raise origin.refuse(batch[-1][0], "this row is the total of the others", "delete it")
        return found

    batch, size = list[Row](), 0
    for line, row in chain(head[skipped:], rows):
        if len(row) != width and (len(row) <= column or any(map(str.strip, row[width:]))):
            fault = (
                f"the row has {len(row)} cells and the {'header' if skipped else 'first'} {width}"
            )
            origin.reject(line, fault, "put quotes around a text that holds the delimiter")
        elif row != header:  # files that were joined repeat their header
            batch.append((line, row if len(row) == width else (row + [""] * width)[:width]))
            size += len(row[column]) + 100
        if size > BATCH_CHARACTERS:
            yield documents(batch)
            batch, size = [], 0
    yield documents(batch)
