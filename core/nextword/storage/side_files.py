"""The JSON file beside an exported text, which says what the text's own format cannot.

`x.arpa` and `x.arpa.gz` have one side file, so that it still applies after either is compressed or
unpacked. Its top level describes the file that was written last. `siblings` has, by ending, the
size and the notes of each other one that was there at the time.
"""

import json
from contextlib import suppress
from typing import Any

from nextword.storage.compression import COMPRESSIONS, uncompressed_name
from nextword.storage.folder import Folder

Notes = dict[str, Any]


def ending_of(uri: str) -> str:
    """Return the ending that names a file's compression, which may be empty."""
    return uri.removeprefix(uncompressed_name(uri))


def sizes_by_ending(uri: str) -> dict[str, int]:
    """Return the sizes of the files that are there and share the side files of `uri`."""
    endings = [f".{ending}" for kind in COMPRESSIONS.values() for ending in kind.endings.split("|")]
    stem = uncompressed_name(uri)
    found = {end: Folder.at(stem + end).info() for end in ["", *endings, ending_of(uri)]}
    return {ending: info.size for ending, info in found.items() if info.is_file}


def notes_for(side: Notes, uri: str) -> Notes:
    """Return the part of a side file that describes the file `uri`. It may be empty.

    A sibling whose size has changed was overwritten, most likely by unpacking the last file.
    """
    sibling = side.get("siblings", {}).get(ending_of(uri))
    own = sibling["notes"] if sibling and sibling["bytes"] == Folder.at(uri).info().size else side
    return {key: value for key, value in own.items() if key not in ("siblings", "replaces")}


def read_earlier(side_file: Folder) -> Notes:
    """Return a side file that is about to be replaced, or nothing if it is missing or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(side := json.loads(side_file.read_bytes("")), dict):
            return side
    return {}


def with_siblings(notes: Notes, uri: str, earlier: Notes) -> Notes:
    """Return the side file for a new `uri`, keeping what `earlier` says of the others."""
    siblings = {}
    for ending, size in sizes_by_ending(uri).items():
        if ending != ending_of(uri):
            with suppress(AttributeError, LookupError, TypeError):  # the earlier file is damaged
                own = notes_for(earlier, uncompressed_name(uri) + ending)
                siblings[ending] = {"bytes": size, "notes": own}
    return notes | {"siblings": siblings} if siblings else notes
