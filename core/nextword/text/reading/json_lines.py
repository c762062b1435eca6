"""The rows of a JSON Lines file, as batches of documents."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from nextword.jit.byte_ops import count_lines
from nextword.text.reading.decoding import Origin, ReadCounts
from nextword.text.reading.json_scanning import scan_rows
from nextword.text.reading.ranges import OpenFile
from nextword.text.reading.records import (
    SAMPLE_ROWS,
    SURROGATE,
    Documents,
    choose_field,
    weighed,
    weight_column,
)
from nextword.text.settings import weight_field
from nextword.text.strings import Strings


def _json_objects(
    lines: Iterable[bytes], first_line: int, origin: Origin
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
            raise origin.refuse(number, fault, remedy)
        else:
            origin.reject(number, "not a JSON object")


def json_field(lines: Iterable[bytes], origin: Origin) -> str | None:
    """The key of the text, judged by the first rows; None if there are no rows."""
    quiet = Origin(origin.name, origin.settings, ReadCounts())
    rows = [row for _, _, row in islice(_json_objects(lines, 1, quiet), SAMPLE_ROWS)]
    samples = {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
    return choose_field(samples, origin) if rows else None


def read_json_lines(file: OpenFile) -> Iterator[Documents]:
    origin, field, weight, first_line = file.origin, file.span.field, None, 1
    is_weighted = weight_field(origin.settings)
    for block in file.blocks():
        field = json_field(io.BytesIO(block), origin) if field is None else field
        origin.tally.columns.update([] if field is None else [field])
        if field is not None and not is_weighted and (scanned := scan_rows(block, field)):
            first_line += count_lines(block)
            yield scanned
            continue
        lines, texts, rows, weights, keys = block.split(b"\n")[:-1], [], [], [], set[str]()
        for number, line, row in _json_objects(lines, first_line, origin):
            text = row.get(field or "", False)
            if not isinstance(text, str | None):
                origin.reject(number, f"the row has no string {field!r}", "check --text-field")
            elif text and not text.isascii() and SURROGATE.search(text):
                origin.reject(number, "the text holds half of a surrogate pair")
            else:
                origin.tally.empty_documents += text is None
                texts.append(text or "")
                if file.all_fields:
                    rows.append(line.strip())
                    keys.update(row)
                if is_weighted:
                    weight = weight or weight_column(list(row), origin)
                    weights.append((number, row.get(weight or "")))
        first_line += len(lines)
        documents = Documents(texts, Strings.of(rows), sorted(keys))
        yield weighed(documents, weight, weights, origin) if weight else documents
