"""Reads the in-domain and evaluation texts, which need not share the corpus's format or column."""

from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from nextword.errors import UserError
from nextword.storage.folder import PathLike
from nextword.text.reading import read_lines
from nextword.text.settings import ReadSettings

Reading = TypeVar("Reading", bound=ReadSettings)


def reading_of(path: PathLike, settings: Reading, *, is_checked: bool = True) -> Reading:
    """Return the corpus's settings, less its format and column if the text opens without them."""
    if settings.format or settings.text_field:
        for field in (settings.text_field, None):
            with suppress(UserError):
                reading = replace(settings, format=None, text_field=field)
                next(read_lines(path, reading, is_checked=is_checked), None)
                return reading
    return settings


def evaluation_text(path: PathLike, settings: ReadSettings) -> list[str]:
    parts = read_lines(path, reading_of(path, settings, is_checked=False), is_checked=False)
    if not (lines := [line for part in parts for line in part]):
        raise UserError(f"{path} has no text; check the file.")
    return lines
