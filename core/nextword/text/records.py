"""Rows of JSON Lines, CSV, Parquet and Arrow files, as batches of documents."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from nextword.errors import UserError
from nextword.text.decoding import Source, Tally

_SAMPLE_ROWS = 100
_SNIFFED_CHARACTERS = 1 << 16  # of each line
_BATCH_CHARACTERS = 1 << 20
_MAX_CELL_CHARACTERS = 1 << 27  # the parser takes four bytes for each
# Two words, or a run of a script that is written without spaces.
_PROSE = re.compile(
    r"[^\W\d]\S{0,40}\s+\S{0,40}[^\W\d]|[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]{5}"
)
_WORD = re.compile(r"(?<!\d)[^\W\d_]")  # not the letters of a time stamp
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_SENTENCE = re.compile(r"(?:[^ ]* ){3}|.* [a-z]{3,}[.!]$|.*[。！]|[\u3040-\u9fff]{10}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Documents:
    """A batch of documents. `rows` has all the fields of each, as its format has them.

    JSON Lines gives each row's line as bytes, CSV its cells (named by `header`), Parquet and Arrow
    a record batch, and plain text nothing. A null text is the empty string.
    """

    texts: list[str]
    rows: list[bytes] | list[list[str]] | pa.RecordBatch | None = None
    header: Sequence[str] = ()


def named(names: Sequence[str], wanted: str) -> str | None:
    loosely = (name for name in names if name.strip().lower() == wanted.strip().lower())
    return wanted if wanted in names else next(loosely, None)


def _characters(value: Any) -> int:
    """How much text or binary a value holds, however deep."""
    size, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
    return size


def choose_field(samples: Mapping[str, Sequence[Any]], source: Source) -> str:
    """The field that the user named, or the one called `text`, or the only one that could be."""
    wanted = source.settings.text_field
    if (name := named(list(samples), wanted or "text")) is not None:
        return name
    strings = {key: [v for v in values if isinstance(v, str)] for key, values in samples.items()}
    worded = [key for key in samples if any(map(_WORD.search, strings[key]))]
    prose = [key for key in worded if any(_PROSE.search(value[:400]) for value in strings[key])]
    # A column that is empty so far may be the text, and the one beside it a label.
    has_blank = any(values and all(v in (None, "") for v in values) for values in samples.values())
    if not wanted and (len(prose) == 1 or (len(worded) == 1 and not has_blank)):
        name = (prose or worded)[0]
        # Where lists, objects or binary hold more, they are the text and this is an id or a label.
        others = (samples[key] for key in samples if not strings[key])
        if _characters(strings[name]) >= max(map(_characters, others), default=0):
            return name
    fault = f"no column {wanted!r}" if wanted else "no one obvious column of text"
    raise UserError(
        f"{source.name} has {fault}; give --text-field with one of its columns: "
        f"{', '.join(repr(key[:60]) for key in islice(samples, 50))}."
    )


def _json_objects(
    lines: Iterable[bytes], first_line: int, source: Source
) -> Iterator[tuple[int, bytes, dict[str, Any]]]:
    for number, line in enumerate(lines, first_line):
        if not line.strip():
            continue
        try:
            row = json.loads(line.decode(), strict=False)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            yield number, line, row
        elif number == 1 and line.strip()[:2] in (b"[", b"[{", b'["', b"{"):
            fault = "this is one JSON document, not JSON Lines"
            remedy = "write one object a line, as `jq -c '.[]'` does, or give --format text"
            raise source.refuse(number, fault, remedy)
        else:
            source.reject(number, "not a JSON object")


def json_field(lines: Iterable[bytes], source: Source) -> str | None:
    """The key of the text, judged by the first rows; None if there are no rows."""
    quiet = Source(source.name, source.settings, Tally())
    rows = [row for _, _, row in islice(_json_objects(lines, 1, quiet), _SAMPLE_ROWS)]
    samples = {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
    return choose_field(samples, source) if rows else None


def read_json_lines(
    blocks: Iterable[bytes], source: Source, field: str | None = None
) -> Iterator[Documents]:
    first_line = 1
    for block in blocks:
        lines, texts, rows = block.split(b"\n")[:-1], [], []
        field = json_field(lines, source) if field is None else field
        for number, line, row in _json_objects(lines, first_line, source):
            text = row.get(field or "", False)
            if not isinstance(text, str | None):
                source.reject(number, f"the row has no string {field!r}", "check --text-field")
            elif text and not text.isascii() and _SURROGATE.search(text):
                source.reject(number, "the text holds half of a surrogate pair")
            else:
                source.tally.empty_documents += text is None
                texts.append(text or "")
                rows.append(line)
        first_line += len(lines)
        source.tally.columns.update([] if field is None else [field])
        yield Documents(texts, rows)


def _dialect(head: list[str], kind: str, source: Source) -> dict[str, Any]:
    """How cells are set apart. Spreadsheets write semicolons where the comma is a decimal mark."""
    if kind != "csv":
        unquoted = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
        try:
            list(islice(csv.reader(head, delimiter="\t", strict=True), _SAMPLE_ROWS))
        except csv.Error as error:  # so the quotes are the text's own, unless `head` ends in them
            if "end of data" not in str(error) or len(head) < 10 * _SAMPLE_ROWS:
                return unquoted
        return {"delimiter": "\t"} if kind == "tsv" else unquoted

    def fit(delimiter: str) -> tuple[bool, int]:
        starts = (line[:_SNIFFED_CHARACTERS] for line in head)
        rows = list(islice(csv.reader(starts, delimiter=delimiter), 10))
        width = len(next((row for row in rows if any(row)), []))
        return _header_row(rows, source) is not None, width

    return {"delimiter": max(",;\t|", key=fit)}


def _header_row(rows: Sequence[list[str]], source: Source) -> int | None:
    """The row that names the text's column, if the user named it or only titles come before it."""
    for index, row in enumerate(rows):
        is_title = sum(map(bool, row)) <= 1 or source.settings.text_field
        is_named = named(row, source.settings.text_field or "text") is not None
        if is_named or not is_title:
            return index if is_named else None
    return None


def _csv_rows(
    blocks: Iterable[bytes], kind: str, source: Source
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    texts = (block.decode(errors="surrogateescape") for block in blocks)
    lines = chain.from_iterable(io.StringIO(text, newline="\n") for text in texts)
    head = list(islice(lines, 10 * _SAMPLE_ROWS))
    if head and re.fullmatch(r"sep=.\n", head[0]):  # Excel's hint
        dialect: dict[str, Any] = {"delimiter": head[0][4]}
        head[0] = "\n"
    else:
        dialect = _dialect(head, kind, source)
    reader = csv.reader(chain(head, lines), strict=True, skipinitialspace=True, **dialect)
    while True:
        line = reader.line_num + 1
        try:
            for row in reader:
                if source.settings.skip_bad_lines and any(map(_SURROGATE.search, row)):
                    source.reject_bytes(line)
                elif any(map(str.strip, row)):
                    yield line, row
                line = reader.line_num + 1
            return
        except csv.Error as error:
            if "field limit" in str(error):
                fault = f"a cell passes the limit of {_MAX_CELL_CHARACTERS:,} characters"
                raise source.refuse(line, fault, "close its quote, or break it up") from None
            remedy = "mend it" if kind == "csv" else "give --format tsv-unquoted"
            if reader.line_num > line:  # skipping would lose the rows that the quote swallowed
                raise source.refuse(line, "a quote is never closed", remedy) from None
            source.reject(line, "a quote is out of place", remedy)


def _is_data(first: list[str], rows: list[list[str]]) -> bool:
    """Whether a first row holds a number, a sentence, or a label or id as the others have them."""
    if any(_NUMBER.fullmatch(cell) or _SENTENCE.match(cell) for cell in first):
        return True

    def shapes(row: list[str]) -> set[tuple[int, str]]:
        return {(at, re.sub(r"\d+", "0", cell[:80])) for at, cell in enumerate(row) if cell.strip()}

    own = shapes(first)
    return any(own & shapes(row) for row in rows if row[: len(first)] != first)


def read_csv(blocks: Iterable[bytes], kind: str, source: Source) -> Iterator[Documents]:
    rows = _csv_rows(blocks, kind, source)
    head = list(islice(rows, _SAMPLE_ROWS))
    if not head:
        return
    named_at = _header_row([row for _, row in head[:10]], source)
    (header_line, header), *head = head[named_at or 0 :]
    while not header[-1].strip():
        header.pop()
    if named_at is None and _is_data(header, [row for _, row in head]):
        remedy = "add a row that names the columns, or give --text-field, or --format text"
        raise source.refuse(header_line, "this seems data or a title, and not a header", remedy)
    if len(header) == 1 and named_at is None and not source.settings.text_field:
        remedy = "name the text's column with --text-field, or give --format text for whole lines"
        if not re.fullmatch(r"\w+", header[0].strip()) or not any(" " in r[0] for _, r in head):
            raise source.refuse(header_line, "this may not be a header", remedy)
    samples = {key: [row[at] for _, row in head if at < len(row)] for at, key in enumerate(header)}
    field = choose_field(samples, source)
    if header.count(field) > 1:
        fault = f"two columns are called {field!r}" if field else "several columns have no name"
        raise source.refuse(header_line, fault, "give each a name of its own, in one row")
    source.tally.columns.add(field)
    column, width = header.index(field), len(header)
    batch: list[list[str]] = []
    size = 0
    for line, row in chain(head, rows):
        if len(row) != width and (len(row) <= column or any(map(str.strip, row[width:]))):
            fault = f"the row has {len(row)} cells and the header {width}"
            source.reject(line, fault, "put quotes around a text that holds the delimiter")
        elif row != header:  # files that were joined repeat their header
            batch.append(row if len(row) == width else (row + [""] * width)[:width])
            size += len(row[column]) + 100
        if size > _BATCH_CHARACTERS:
            yield Documents([cells[column] for cells in batch], batch, header)
            batch, size = [], 0
    yield Documents([cells[column] for cells in batch], batch, header)


@contextmanager
def table_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, MemoryError, OverflowError) as error:
        if getattr(error, "errno", None):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"{name} cannot be read as {kind} ({cause}); check the file.") from None


def table_field(batch: pa.RecordBatch, source: Source) -> str:
    sample = batch.slice(0, _SAMPLE_ROWS)
    sample.validate(full=True)
    is_guess = named(batch.schema.names, source.settings.text_field or "text") is None
    samples: dict[str, list[Any]] = {
        field.name: values.to_pylist() if is_guess and _holds_text(field.type) else []
        for field, values in zip(sample.schema, sample.columns, strict=True)
    }
    name = choose_field(samples, source)
    if batch.schema.names.count(name) > 1:
        raise UserError(f"{source.name} has two columns called {name!r}; rename one.")
    if not _is_text(kind := batch.schema.field(name).type):
        raise UserError(f"{source.name}: the column {name!r} holds {kind}; name one of strings.")
    return name


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _holds_text(kind: pa.DataType) -> bool:
    """Strings or binary, however deep."""
    inner = (kind.field(at).type for at in range(kind.num_fields))
    is_binary = kind in (pa.binary(), pa.large_binary())
    return _is_text(kind) or is_binary or any(map(_holds_text, inner))


def read_batches(
    batches: Iterable[pa.RecordBatch], source: Source, field: str | None = None
) -> Iterator[Documents]:
    for whole in filter(len, batches):
        field = table_field(whole, source) if field is None else field
        whole[field].validate(full=True)
        source.tally.columns.add(field)
        step = max(1, len(whole) * _BATCH_CHARACTERS // max(whole.get_total_buffer_size(), 1))
        for start in range(0, len(whole), step):
            batch = whole.slice(start, step)
            source.tally.empty_documents += batch[field].null_count
            yield Documents([text or "" for text in batch[field].to_pylist()], batch)
