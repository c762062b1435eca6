"""Recognises and opens files of spelled-out counts, as text or Parquet, with their side notes."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from nextword.errors import UserError
from nextword.ngram.settings import MAX_ORDER
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import Folder
from nextword.storage.side_files import notes_for
from nextword.text.reading import read_documents, read_text
from nextword.text.reading.columns import NUMBER
from nextword.text.reading.decoding import ReadCounts
from nextword.text.reading.doubts import are_ngram_counts
from nextword.text.reading.formats import HEAD_BYTES, format_of, lines_of, read_head
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import COUNT_NAME
from nextword.text.reading.tables import parquet_file, table_errors
from nextword.text.settings import ENDS, CorpusSettings, ReadSettings, weight_field
from nextword.text.tokenizers import Tokenizer
from nextword.text.vocabulary import BOS, EOS, UNK
from nextword.text.vocabulary.spellings import Spellings

NOTES_KEY = b"nextword"  # in Parquet's metadata

_NAMED_AS_COUNTS = re.compile(r"\.(counts?|cnt|ngrams)(\.txt)?$", re.IGNORECASE)
_NGRAM_NAME = re.compile(r"(n|uni|bi|tri|\d)[-_ ]?grams?|words?|tokens?|词", re.IGNORECASE)
_FOREIGN_MARKERS = {b"<S>": BOS, b"</S>": EOS, b"<UNK>": UNK, b"_START_": BOS, b"_END_": EOS}


@dataclass(frozen=True)
class CountFile:
    uri: str
    reading: CorpusSettings  # with a `weight_field` if it is a table of columns
    is_parquet: bool
    tokenizer: Tokenizer
    unknown_word: str = UNK
    order: int | None = None  # which its longest n-gram may fall short of
    vocabulary_limit: str | None = None
    is_count_first: bool = False

    def blocks(self) -> Iterator[bytes]:
        """Its rows as whole lines of count text."""
        for block in self._rows():
            for foreign, marker in () if self.order else _FOREIGN_MARKERS.items():
                block = block.replace(foreign, marker.encode()) if foreign[:1] in block else block
            yield block

    def _rows(self) -> Iterator[bytes]:
        span = FileRange(self.uri)
        if self.reading.weight_field:
            for rows in read_documents(span, self.reading, ReadCounts()):
                pairs = zip(rows.texts, rows.weights or (), strict=True)
                yield "".join(f"{' '.join(text.splitlines())}\t{n}\n" for text, n in pairs).encode()
            return
        if not self.is_parquet:
            for at, block in enumerate(
                read_text(span, replace(self.reading, format="text"), ReadCounts())
            ):
                first = [] if at else block[:4096].decode(errors="replace").split("\n")[:2]
                yield block[block.find(b"\n") :] if _header(first) else block
            return
        from pyarrow import compute

        with table_errors(self.uri, "parquet"):
            for batch in _parquet(self.uri).iter_batches(columns=["ngram", "count"]):
                batch.validate(full=True)
                ngrams, totals = (column.cast(pa.large_string()).fill_null("") for column in batch)
                ngrams = compute.replace_substring(ngrams, "\n", " ")
                yield bytes(as_lines(ngrams, compute.if_else(batch[1].is_null(), "?", totals)))


def join(columns: list[Any], separator: str) -> pa.Array:
    from pyarrow import compute

    return compute.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))


def as_lines(ngrams: pa.Array, totals: pa.Array) -> memoryview:
    lines = join([ngrams, totals.cast(pa.large_string())], "\t")
    offsets, text = Spellings.of(join([lines, pa.scalar("", pa.large_string())], "\n"))
    return text[: offsets[-1]].data


def notes_path(path: str) -> str:
    """The side file of count text. Compressing or unpacking the text does not change it."""
    return f"{uncompressed_name(path)}.counts.json"


def _cells(line: str) -> list[str]:
    return [
        cell.strip(' "') for cell in re.split("[,;\t]" if re.search("[,;\t]", line) else " ", line)
    ]


def _header(lines: list[str]) -> tuple[str, str] | None:
    """Return the names of the columns of n-grams and of counts, if a header has just those."""
    for cells, below in pairwise(map(_cells, lines[:11])):
        ngrams, counts = ([*filter(name.fullmatch, cells)] for name in (_NGRAM_NAME, COUNT_NAME))
        others = {cell.lower() for cell in cells if cell not in ngrams + counts}
        is_counted = any(map(NUMBER.fullmatch, below))
        if len(ngrams) == len(counts) == 1 and is_counted and others <= {"", "id", "rank", "order"}:
            return ngrams[0], counts[0]
    return None


def _first_lines(uri: str, reading: ReadSettings) -> tuple[str, list[str], bool]:
    """Return a file's format, its first lines if it has lines, and whether those are all."""
    kind = format_of(uri, head := read_head(uri), ReadSettings(encoding=reading.encoding))
    lines = lines_of(head, uri, reading) if kind in ("text", "tsv", "csv") else []
    return kind, lines, len(head) < HEAD_BYTES


def is_count_file(uri: str, reading: ReadSettings = ReadSettings()) -> bool:
    """Tell by its side file, its name or its columns, or by lines that only n-grams would make."""
    kind, lines, is_whole = _first_lines(uri, reading)
    if kind == "parquet":
        with table_errors(uri, kind):
            return {"ngram", "count"} <= set(_parquet(uri).schema_arrow.names)
    if Folder.at(notes_path(uri)).exists() or _NAMED_AS_COUNTS.search(uncompressed_name(uri)):
        return True
    is_headed = _header(lines if kind != "text" else lines[:2])
    return bool(is_headed) or any(are_ngram_counts(lines, end, is_whole) for end in ENDS)


def open_count_file(uri: str, reading: CorpusSettings, tokenizer: Tokenizer) -> CountFile:
    """`tokenizer` is for a file with no notes."""
    (kind, lines, _), side = _first_lines(uri, reading), Folder.at(notes_path(uri))
    if is_parquet := kind == "parquet":
        with table_errors(uri, "parquet"):
            noted = (_parquet(uri).schema_arrow.metadata or {}).get(NOTES_KEY)
    else:
        noted = side.read_bytes("") if side.exists() else None
    reading = replace(reading, format=None, weight_field=weight_field(reading))
    if noted is None:
        columns = _header(lines if kind != "text" else lines[:2])
        has_cells = (kind == "csv" and columns) or (
            bool(lines) and all(re.search(r"[,;]\s*\d+$", x) and "\t" not in x for x in lines[1:])
        )
        if not reading.weight_field and (has_cells or (columns and re.search("[,;\t]", lines[0]))):
            text, count = columns or ("1", "2")
            reading = replace(reading, text_field=text, weight_field=count)
        if lines and reading.weight_field not in (None, *ENDS):
            reading = replace(reading, format="tsv" if "\t" in lines[-1] else "csv")
        numbers = [sum(bool(NUMBER.fullmatch(x.split()[at])) for x in lines) for at in (0, -1)]
        # With a number at both ends, the padding of `uniq -c` shows that the count comes first.
        is_padded = numbers[0] == numbers[1] and any(line[0] == " " for line in lines)
        is_count_first = not reading.weight_field and (numbers[0] > numbers[1] or is_padded)
        return CountFile(uri, reading, is_parquet, tokenizer, is_count_first=is_count_first)
    try:
        notes = notes_for(json.loads(noted), uri) or json.loads(noted)
        word, order, limit = notes["unknown_word"], notes["order"], notes["vocabulary_limit"]
        if word in (BOS, EOS) or limit not in (None, "capped", "supplied"):
            raise ValueError
        return CountFile(
            *(uri, reading, is_parquet, Tokenizer.from_dict(notes["tokenizer"])),
            *(word.encode().decode(), range(1, MAX_ORDER + 1).index(order) + 1, limit),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"The notes in {uri if is_parquet else side} are damaged; write the counts again."
        ) from None


def _parquet(uri: str) -> Any:
    return parquet_file(Folder.at(uri).open())
