"""Reads a file of any supported kind, or a range of one, under the text rules."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pkgutil import resolve_name

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.progress import note
from nextword.storage.folder import PathLike
from nextword.text.reading.decoding import (
    CUTTABLE_SPACE,
    Origin,
    ReadCounts,
    note_reading,
    with_newlines,
    without_byte_order_marks,
)
from nextword.text.reading.files import STDIN, find_files, shown
from nextword.text.reading.formats import HEAD_BYTES, check_files, format_of, inspect_head
from nextword.text.reading.opening import open_decompressed, open_file
from nextword.text.reading.ranges import FileRange, OpenFile, lines_before
from nextword.text.reading.records import Documents
from nextword.text.reading.sentences import split_sentences
from nextword.text.reading.wrapping import unwrap, whole_paragraphs
from nextword.text.settings import FORMATS, ReadSettings
from nextword.text.strings import Strings

Weights = NDArray[np.int64]  # for each line of a block

_NOT_BLANK = re.compile(  # blanks: spaces, and characters that show nothing
    r"(?!_*+(?:<s>_*+)?(?:</s>_*+)?$)".replace("_", r"[\s\0-\x1f\x7f-\xa0\xad\u200b-\u200f\ufeff]")
).match


def _read(
    span: FileRange,
    settings: ReadSettings,
    tally: ReadCounts,
    cut_after: int | None,
    all_fields: bool,
) -> Iterator[bytes | Documents]:
    """Yield blocks of a file of lines, or batches of the documents of any other format."""
    name = span.name or shown(span.uri)
    source = Origin(name, settings, tally, partial(lines_before, span))
    with (open_decompressed if span.stop is None else open_file)(span.uri) as stream:
        kind = span.format or format_of(name, stream.peek(1), settings)
        reader = resolve_name(FORMATS[kind].reader)
        items = reader(OpenFile(stream, span, kind, source, cut_after, all_fields))
        if (first := next(items, None)) is None:
            return
        items = chain([first], items)
        if isinstance(first, bytes):  # a live pipe's lines cannot wait for their paragraph's end
            is_held = settings.split_sentences and span.uri != STDIN
            yield from whole_paragraphs(items) if is_held else items
            return
        for documents in items:
            tally.documents += len(documents.texts)
            yield documents


def _as_block(texts: Iterable[str]) -> bytes:
    lines = (text if text.endswith(("\n", "\r")) else f"{text}\n" for text in texts)
    return without_byte_order_marks(with_newlines("".join(lines).encode()))


def _cleaned(text: str, settings: ReadSettings) -> str:
    """Apply `remove` to a document's lines, and join those that are wrapped."""
    if settings.remove:
        text = "\n".join(map(partial(re.compile(settings.remove).sub, ""), text.split("\n")))
    return unwrap(text) if settings.split_sentences else text


def _document(text: str, settings: ReadSettings) -> str:
    """Return a document with a sentence on each line."""
    text = _cleaned(_as_block([text]).decode(), settings)
    return split_sentences(text) if settings.split_sentences else text


def _cut(text: bytes, size: int) -> Iterator[bytes]:
    start = 0
    while len(text) - start > 2 * size:
        end = text.find(b"\n", start + size, start + 2 * size) + 1
        space = None if end else CUTTABLE_SPACE.search(text, start + size)
        end = end or (space.end() if space else len(text))
        yield text[start:end]
        start = end
    yield text[start:]


def _weighted(documents: Documents, settings: ReadSettings) -> tuple[bytes, Weights]:
    text, weights = _as_block(documents.texts), np.array(documents.weights, np.int64)
    if settings.remove or settings.split_sentences or text.count(b"\n") != len(weights):
        texts = [_document(each, settings) for each in documents.texts]
        text, weights = "".join(texts).encode(), weights.repeat([t.count("\n") for t in texts])
    return text, weights


def read_blocks(
    span: FileRange, settings: ReadSettings, tally: ReadCounts, cut_after: int | None = None
) -> Iterator[tuple[bytes, Weights | None]]:
    """Yield blocks of valid UTF-8 lines, with each line's weight if the rows have weights.

    `decoding.decode` says what `cut_after` does. A block with weights holds whole lines.
    """
    is_mid_line, is_changed = span.is_mid_line, settings.remove or settings.split_sentences
    for item in _read(span, settings, tally, cut_after, all_fields=False):
        if isinstance(item, bytes):
            text = _cleaned(item.decode(), settings).encode() if is_changed else item
        elif item.weights:
            yield _weighted(item, settings)
            continue
        elif is_changed:
            text = _as_block(_cleaned(_as_block([t]).decode(), settings) for t in item.texts)
        else:
            text = item.lines.text.tobytes() if item.lines else _as_block(item.texts)
        for block in filter(None, _cut(text, cut_after) if cut_after else [text]):
            if settings.split_sentences:
                block = split_sentences(block.decode(), is_mid_line).encode()
            is_mid_line = block.endswith(b" ")
            yield block, None


def read_text(
    span: FileRange, settings: ReadSettings, tally: ReadCounts, cut_after: int | None = None
) -> Iterator[bytes]:
    """Yield the blocks of `read_blocks` alone."""
    return (block for block, _ in read_blocks(span, settings, tally, cut_after))


def read_documents(
    span: FileRange, settings: ReadSettings, tally: ReadCounts
) -> Iterator[Documents]:
    """Yield whole documents with all their fields. A file of lines is one, however long."""
    blocks = []
    for item in _read(span, settings, tally, None, all_fields=True):
        if isinstance(item, Documents):
            yield item
        elif item:
            blocks.append(item)
    if blocks:
        yield Documents(whole := Strings.of([b"".join(blocks)]), lines=whole)


def _lines(text: str, settings: ReadSettings) -> list[str]:
    lines = text.split("\n")[:-1]
    return lines if settings.keep_empty_lines else list(filter(_NOT_BLANK, lines))


def is_blank(line: str) -> bool:
    """Whether a line shows nothing but sentence markers, and so is no sentence."""
    return not _NOT_BLANK(line)


def document_blocks(documents: Documents, settings: ReadSettings) -> Strings:
    """Return the documents end to end, with a sentence or a blank on each line."""
    if settings.remove or settings.split_sentences:
        return Strings.of([_document(text, settings) for text in documents.texts])
    return documents.lines or Strings.of([_as_block([text]) for text in documents.texts])


def document_lines(text: str, settings: ReadSettings = ReadSettings()) -> list[str]:
    """Return a document's sentences."""
    return _lines(_document(text, settings), settings)


def read_lines(
    source: PathLike, settings: ReadSettings = ReadSettings(), *, is_checked: bool = True
) -> Iterator[list[str]]:
    """Yield the sentences of a file, folder, glob, URL or `-`, about a megabyte at a time.

    From a pipe, lines come as soon as they have arrived. `is_checked` refuses lines that hold ids,
    counts or markup.
    """
    blocks = _checked_blocks(source, settings, is_checked, None)
    return filter(None, (_lines(block.decode(), settings) for block in blocks))


def read_lines_or_parts(
    source: PathLike, settings: ReadSettings, cut_after: int | None, *, is_checked: bool = True
) -> Iterator[list[str] | tuple[bytes, ...]]:
    """As `read_lines`, but a line of over `cut_after` bytes may come alone, as a tuple of parts."""
    needs_whole_lines = settings.remove or settings.skip_bad_lines or settings.split_sentences
    parts: list[bytes] = []
    for block in _checked_blocks(
        source, settings, is_checked, None if needs_whole_lines else cut_after
    ):
        if parts and b"\n" in block:
            last, _, block = block.partition(b"\n")
            yield (*parts, last)
            parts = []
        end = block.rfind(b"\n") + 1
        if lines := _lines(block[:end].decode(), settings):
            yield lines
        if end < len(block):
            parts.append(block[end:])


def _checked_blocks(
    source: PathLike, settings: ReadSettings, is_checked: bool, cut_after: int | None
) -> Iterator[bytes]:
    tally, files = ReadCounts(), find_files(source, is_loud=True)
    if is_checked:
        check_files([(FileRange(file.uri), file.size) for file in files if file.size], settings)
    for file in files:
        for at, block in enumerate(read_text(FileRange(file.uri), settings, tally, cut_after)):
            is_piped = not (at or file.size or settings.format or tally.columns)
            if (
                is_checked
                and is_piped
                and (cause := inspect_head(block[:HEAD_BYTES], shown(file.uri), ReadSettings())[0])
            ):
                raise UserError(cause)
            yield block
    note_reading(tally, settings)
    if tally.bad_lines:
        note(f"Bad lines skipped in {shown(str(source))}: {tally.bad_lines:,}.")


def all_lines(source: PathLike, settings: ReadSettings = ReadSettings()) -> list[str]:
    """Return the sentences of a text that fits in memory."""
    return list(chain.from_iterable(read_lines(source, settings)))


def plain_lines(path: PathLike, encoding: str = "utf-8", *, keep_empty: bool = False) -> list[str]:
    """Return the lines of a small file, whatever format its name or content suggests."""
    settings = ReadSettings(encoding=encoding, format="text", keep_empty_lines=keep_empty)
    return all_lines(path, settings)
