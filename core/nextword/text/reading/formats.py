"""Settles how each file is read: by flags, magic bytes, its name or a header's names.

What the lines look like chooses nothing. It can only cause a refusal; see `doubts`.
"""

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from nextword.errors import UserError
from nextword.executor import map_in_order
from nextword.progress import note
from nextword.storage.compression import uncompressed_name
from nextword.text.reading.columns import DIGIT
from nextword.text.reading.decoding import text_encoding
from nextword.text.reading.delimited import column_numbers
from nextword.text.reading.doubts import doubt, id_fields
from nextword.text.reading.files import named_format, shown
from nextword.text.reading.opening import open_decompressed
from nextword.text.reading.ranges import FileRange
from nextword.text.reading.records import named, split_weight
from nextword.text.reading.wrapping import unwrap
from nextword.text.settings import ENDS, FORMATS, CorpusSettings, ReadSettings, weight_field

HEAD_BYTES = 1 << 16
NAMING_BYTES = 1 << 12  # of a file's start, on which its format may depend
_JSON_START = re.compile(rb'(?P<document>\[\s*|(?=\{\s*\n))?\{\s*"[^"\n]*"\s*:')
_SAMPLED_FILES = 100
_TOLERATED = 0.02  # of a corpus's bytes and of its files: an odd document among many is noise


def format_of(name: str, head: bytes, settings: ReadSettings) -> str:
    """Return the format of a file that starts with `head`, once it is decompressed."""
    if settings.format:
        return settings.format
    head = head[:NAMING_BYTES].removeprefix(codecs.BOM_UTF8)
    for key, known in FORMATS.items():
        if known.magic and re.match(known.magic, head):
            return key
    fields = [f for f in (settings.text_field, weight_field(settings)) if f and f not in ENDS]
    if not (fields or settings.remove) and _is_kaldi(name, head, settings):
        return "kaldi"
    if (kind := named_format(name)) and not (kind == "text" and fields):
        return kind
    line, newline, _ = head.lstrip().partition(b"\n")
    if start := _JSON_START.match(head.lstrip()):
        # One large JSON document is taken for JSON Lines too, whose reader explains its refusal.
        with suppress(ValueError, RecursionError):
            json.loads(line if newline and start["document"] is None else "0")
            return "jsonl"
    cells = re.split("[,;\t|]", line.partition(b"\r")[0].decode(errors="replace").replace('"', ""))
    if fields:
        is_numbered = column_numbers(settings) and (b"\t" in line or b"|" in line)
        is_table = is_numbered or named(cells, fields[0]) is not None
    else:
        is_table = len(cells) > 1 and "text" in cells and " " not in "".join(cells)
    return "text" if not is_table else "tsv" if b"\t" in line else "csv"


def _is_kaldi(name: str, head: bytes, settings: ReadSettings) -> bool:
    """Kaldi names its transcripts `text`. Other files may have that name, so it needs ids too."""
    name = uncompressed_name(name)
    if name.rpartition("/")[2] != "text":
        return bool(re.search(r"\d\.trans\.txt$", name))  # LibriSpeech
    lines = lines_of(head, name, settings, NAMING_BYTES - 3)
    return all(DIGIT.search(x.split()[0]) for x in lines) and bool(id_fields(lines, "first", 2))


def read_head(uri: str) -> bytes:
    with open_decompressed(uri) as stream:
        return stream.read(HEAD_BYTES)


def lines_of(head: bytes, name: str, settings: ReadSettings, cut_at: int = HEAD_BYTES) -> list[str]:
    """Return the lines of a file's start, less the blank ones and any that is cut short."""
    text = head.decode(text_encoding(head, name, settings), "replace").lstrip("\ufeff")
    lines = text.replace("\r", "\n").split("\n")
    lines = lines[:-1] if len(head) >= cut_at and len(lines) > 1 else lines
    if (end := weight_field(settings)) in ENDS:
        lines = [split_weight(line, end == "first")[1] for line in lines]
    if settings.remove:
        lines = list(map(partial(re.compile(settings.remove).sub, ""), lines))
    return list(filter(str.strip, lines))


def inspect_head(head: bytes, name: str, settings: ReadSettings) -> tuple[str | None, str | None]:
    """Return the cause for refusing a file, and a remark on how it is read; each may be None."""
    kind = format_of(name, head, settings)
    if kind != "text":
        left_out = FORMATS[kind].leaves_out
        return None, left_out and f"Read as --format {kind}, without {left_out}."
    lines = lines_of(head, name, settings)
    takes_weights = isinstance(settings, CorpusSettings) and weight_field(settings) not in ENDS
    if cause := doubt(lines, takes_weights):
        name += ", even after --remove," * bool(settings.remove)
        return f"{name} {cause}; or give --format text to take each line as it is.", None
    start = "\n".join([*head[:NAMING_BYTES].decode(errors="replace").splitlines(), ""])
    if (
        not settings.split_sentences
        and len(lines) > 10
        and 2 * unwrap(start).count("\n") < start.count("\n")
    ):
        return None, "The text is wrapped at a fixed width; --split-sentences would join its lines."
    return None, None


def check_files(files: Sequence[tuple[FileRange, int]], settings: ReadSettings) -> None:
    """Refuse files, given with their sizes, whose lines are not sentences. Many are sampled."""
    if settings.format:
        return
    total, stride = sum(size for _, size in files), len(files) // _SAMPLED_FILES + 1
    sample = [  # each with its size, and the number of files that it stands for
        (file, size, 1 if size > _TOLERATED * total else stride)
        for at, (file, size) in enumerate(files)
        if size > _TOLERATED * total or (size and at % stride == 0)
    ]
    threads = 16 if sample and "://" in sample[0][0].uri else 1
    heads = list(map_in_order(read_head, [file.uri for file, _, _ in sample], threads))
    names = [file.name or shown(file.uri) for file, _, _ in sample]
    if len(heads) > 2 and all(len(h) < NAMING_BYTES and h.strip().count(b"\n") < 2 for h in heads):
        # A file of a line or two shows nothing alone, so such files are checked as one.
        name = f"{names[0]}, like the files beside it,"
        kinds = {format_of(*pair, settings) for pair in zip(names, heads, strict=True)}
        if kinds == {"text"} and (cause := inspect_head(b"\n".join(heads), name, settings)[0]):
            raise UserError(cause)
    found = [inspect_head(*pair, settings) for pair in zip(heads, names, strict=True)]
    doubted = [(cause, *each[1:]) for (cause, _), each in zip(found, sample, strict=True) if cause]
    if sum(size * times for _, size, times in doubted) > _TOLERATED * total or (
        sum(times for *_, times in doubted) > _TOLERATED * len(files)
    ):
        raise UserError(max(doubted, key=lambda each: each[1])[0])
    for remark in dict.fromkeys(filter(None, (remark for _, remark in found))):
        note(remark)
    for cause, *_ in doubted:
        note(f"Read as plain text, though {cause.partition(';')[0]}.")
