"""`lineage.json`: every step between a stored folder and the source files behind it.

A folder holds the records of all its ancestors, since they may be moved or deleted. The file lies
beside the manifest and is no part of the content, so it changes no fingerprint.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict

import xxhash

from nextword.progress import note
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import LINEAGE, Stored, fingerprint_of

# A larger file is hashed in blocks of this size, so that many tasks can share the work.
BLOCK_BYTES = 64 << 20


class SourceFile(TypedDict):
    uri: str
    size: int
    checksum: str | None  # None for an ARPA file in an object store, which is read only as a stream
    role: str  # the split that its name gave it, or "counts" or "arpa"


class Link(TypedDict):
    role: str  # what the folder was to the step, such as "dataset", "parent" or "member"
    fingerprint: str


class Step(TypedDict):
    """One stored folder, and what it was directly made from."""

    kind: str
    fingerprint: str
    uri: str
    settings: dict[str, Any]
    made_from: list[Link]
    files: list[SourceFile]


@dataclass(frozen=True)
class Origins:
    """What a job reads: stored folders, by their role, and source files."""

    folders: Mapping[str, Sequence[Stored]] = field(default_factory=dict)
    files: Sequence[SourceFile] = ()


def file_checksum(blocks: Sequence[str]) -> str:
    """Combine the XXH3-128 digests, in hex, of a file's blocks of `BLOCK_BYTES`."""
    if len(blocks) == 1:
        return f"xxh128:{blocks[0]}"
    listing = "".join(f"{digest}\n" for digest in blocks)
    return f"xxh128-64MiB:{xxhash.xxh3_128_hexdigest(listing.encode())}"


def whole_file(file: Folder, entry: FileEntry | None, role: str) -> SourceFile:
    """Describe a source file that `Folder.entry` hashed in one piece, or that has no digest."""
    checksum = file_checksum([entry["xxh3"]]) if entry else None
    return {"uri": file.uri, "size": file.info().size, "checksum": checksum, "role": role}


def read_lineage(stored: Stored) -> list[Step]:
    """Return the folder's own step, then each ancestor's, once. Without a record, just its own."""
    if stored.root.exists(LINEAGE):
        with suppress(ValueError, LookupError, TypeError):
            record = json.loads(stored.root.read_bytes(LINEAGE))
            is_intact = record["checksum"] == fingerprint_of(steps := record["steps"])
            # A job that was killed just after its commit leaves the record of the earlier content.
            if is_intact and steps[0]["fingerprint"] == stored.content_fingerprint:
                return steps
        note(f"{stored.root / LINEAGE} is damaged or out of date, so it is not used.")
    return [_step(stored, Origins())]


def write_lineage(stored: Stored, origins: Origins) -> None:
    """Record what a finished folder was made from. Without origins, remove any earlier record."""
    own = _step(stored, origins)
    if not (own["made_from"] or own["files"]):
        stored.root.delete(LINEAGE)
        return
    inherited = [
        s for folders in origins.folders.values() for f in folders for s in read_lineage(f)
    ]
    if all(link["fingerprint"] == own["fingerprint"] for link in own["made_from"]) and inherited:
        steps = inherited  # a copy has the history of its original
        steps[0]["uri"] = own["uri"]
    else:
        steps = _distinct([own, *inherited])
    content = json.dumps({"steps": steps, "checksum": fingerprint_of(steps)}).encode() + b"\n"
    if not stored.root.exists(LINEAGE) or stored.root.read_bytes(LINEAGE) != content:
        stored.root.write_bytes(LINEAGE, content)


def source_files(steps: Iterable[Step]) -> list[SourceFile]:
    """Return the files that any of the steps read, each once."""
    found = {(file["uri"], file["checksum"]): file for step in steps for file in step["files"]}
    return list(found.values())


def _step(stored: Stored, origins: Origins) -> Step:
    return {
        "kind": stored.manifest.kind,
        "fingerprint": stored.content_fingerprint,
        "uri": stored.root.uri,
        "settings": stored.manifest.settings,
        "made_from": [
            {"role": role, "fingerprint": folder.content_fingerprint}
            for role, folders in origins.folders.items()
            for folder in folders
        ],
        "files": list(origins.files),
    }


def _distinct(steps: Iterable[Step]) -> list[Step]:
    """Equal content may have come from different files, so a repeated step adds its own."""
    found: dict[str, Step] = {}
    for step in steps:
        if (first := found.setdefault(step["fingerprint"], step)) is not step:
            first["files"] = source_files([first, step])
            first["made_from"] += [to for to in step["made_from"] if to not in first["made_from"]]
    return list(found.values())
