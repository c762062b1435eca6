"""The task that first reads a corpus: it finds checksums, formats, and places to cut lines."""

from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import xxhash

from nextword.errors import UserError
from nextword.storage.compression import compression_of
from nextword.text.reading import tables
from nextword.text.reading.decoding import CUTTABLE_SPACE, Origin, ReadCounts, decode, text_encoding
from nextword.text.reading.formats import NAMING_BYTES, format_of
from nextword.text.reading.json_lines import json_field
from nextword.text.reading.opening import open_file
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.wrapping import BREAK_BYTES, first_break
from nextword.text.settings import ENDS, ReadSettings, weight_field

READ_BYTES = 1 << 20


class Range(NamedTuple):
    group: tuple[str, int]  # and the source's weight
    file: FileRange
    start: int
    stop: int
    size: int  # of the file

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.size


class Block(NamedTuple):
    """A stretch of a file with one digest. One task reads it, and the ranges that start in it."""

    uri: str
    start: int
    stop: int
    ranges: list[Range]


class Finding(NamedTuple):
    """The lines' ends within a range, as positions from the start of the file."""

    layout: dict[str, Any] | None  # of the file, for its first range
    first_line_end: int | None = None
    last_line_end: int | None = None
    space_end: int | None = None  # where a line that fills the range may be cut


def inspect_blocks(settings: ReadSettings, blocks: list[Block]) -> list[tuple[str, list[Finding]]]:
    """Return each block's digest and the findings of its ranges, from one pass over its bytes."""
    results = []
    for block in blocks:
        findings, first = [], block.ranges[0].start if block.ranges else block.stop
        with open_file(block.uri) as stream:
            digest = xxhash.xxh3_128(_read(stream, block.uri, block.start, first))
            for each in block.ranges:
                content = _read(stream, block.uri, each.start, each.stop)
                digest.update(memoryview(content)[: block.stop - each.start])
                head = content[:NAMING_BYTES]
                layout = None if each.start else _layout(stream, head, each, settings)
                ends = () if each.is_whole else _ends(content, each.start, settings)
                findings.append(Finding(layout, *ends))
        results.append((digest.hexdigest(), findings))
    return results


def _read(stream: Any, uri: str, start: int, stop: int) -> bytes:
    if start:
        stream.seek(start)
    if len(content := stream.read(stop - start)) < stop - start:
        raise UserError(f"{uri} is changing; wait until it is written.")
    return content


def _ends(content: bytes, start: int, settings: ReadSettings) -> tuple[int | None, ...]:
    """Return the last three fields of a range's `Finding`."""
    for ending, limit in (b"\n", len(content)), (b"\r", len(content) - 1):  # CR may precede LF
        if first := content.find(ending, 0, limit) + 1:
            first = (settings.split_sentences and first_break(content[:BREAK_BYTES])) or first
            return start + first, start + content.rfind(ending, 0, limit) + 1, None
    space = CUTTABLE_SPACE.search(content)
    return None, None, start + space.end() if space else None


def _layout(stream: Any, head: bytes, each: Range, settings: ReadSettings) -> dict[str, Any]:
    """Return a file's format. The result has the key `field` if the file can be read in ranges."""
    name = each.file.name or each.file.uri
    compression = compression_of(head)
    kind = format_of(name, b"" if compression else head, settings)
    layout: dict[str, Any] = {"format": kind, "is_plain": False}
    source = Origin(name, settings, ReadCounts())
    if compression or (kind == "arrow" and not head.startswith(tables.ARROW_FILE)):
        return layout
    if kind in ("parquet", "arrow"):
        with tables.table_errors(name, kind):
            sizes = tables.row_group_sizes(stream, kind, each.size)
            stream.seek(0)
            for batch in islice(filter(len, tables.table_batches(stream, kind)), 1):
                layout |= {"row_groups": sizes, "field": tables.table_field(batch, source)}
        return layout | {"remarks": sorted(source.tally.remarks)}
    is_utf8 = kind in ("text", "jsonl") and text_encoding(head, name, settings) == "utf-8"
    is_changed = settings.remove or weight_field(settings) in ENDS
    layout["is_plain"] = kind == "text" and (is_utf8 or each.is_whole) and not is_changed
    if is_utf8 and each.size and kind == "text":
        layout["field"] = None
    elif is_utf8 and not each.is_whole and kind == "jsonl":
        stream.seek(0)
        blocks = decode(iter(partial(stream.read, READ_BYTES), b""), "utf-8", source)
        lines = chain.from_iterable(block.split(b"\n")[:-1] for block in blocks)
        layout |= {"field": json_field(lines, source), "remarks": sorted(source.tally.remarks)}
    return layout
