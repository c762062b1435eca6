"""The file that holds one user's sentences. See docs/reference/formats/history.md."""

import json
import os
import re
from typing import TypedDict

from nextword.errors import UserError
from nextword.storage.facts import conforms
from nextword.storage.folder import Folder, PathLike, damaged, read_file

_FORMAT, _VERSION = "nextword-history", 1
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"format"\s*:\s*"%b"' % _FORMAT.encode())


class Saved(TypedDict):
    model: str | None  # the folder of the model that it was saved with
    half_life: float
    sentences: list[str]  # oldest first


def is_history(location: str) -> bool:
    if not os.path.isfile(location):
        return False
    with open(location, "rb") as file:
        return bool(_START.match(file.read(100)))


def write_history(path: PathLike, saved: Saved) -> None:
    """Replace the file in one step. On a disk, only its owner may read it."""
    file = Folder.at(path)
    if file.exists() and not file.info().is_file:
        raise UserError(f"{file} is a folder; save the history under another name.")
    fields = {"format": _FORMAT, "version": _VERSION, **saved}
    with file.create("") as stream:
        os.chmod(stream.path, 0o600)
        stream.write(json.dumps(fields, indent=0, ensure_ascii=False).encode() + b"\n")


def read_history(path: PathLike) -> Saved:
    content = read_file(name := os.fspath(path), "history")
    try:
        fields = json.loads(content)
        is_newer = fields["format"] == _FORMAT and fields["version"] > _VERSION
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged(name, "is not a history that `save` wrote, or is damaged") from None
    if is_newer:
        raise UserError(f"{name} is a history of version {fields['version']}; upgrade nextword.")
    if fields["format"] != _FORMAT or not conforms(fields, Saved):
        raise damaged(name, "is not a history that `save` wrote, or is damaged")
    return fields
