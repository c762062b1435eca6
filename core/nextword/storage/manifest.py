"""The manifest that makes a folder a dataset, a set of count tables or a model."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import xxhash
from filelock import FileLock

from nextword.errors import UserError
from nextword.storage.facts import conforms
from nextword.storage.folder import FileEntry, Folder, PathLike, altered, damaged
from nextword.storage.staging import staged
from nextword.storage.verified import cache_folder, verify_changed

MANIFEST = "manifest.json"
LINEAGE = "lineage.json"
MARKER = ".nextword"
FORMAT_VERSION = 1
# The newest that is read, by kind. A folder has it only if an older release would misread it.
_NEWEST_VERSIONS = {"dataset": 2, "neural": 2, "neural-quantized": 2}
OUR_SUBFOLDER = re.compile(r"(data|work)-[0-9a-f]{16}")

_FEW_FILES = 16
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
_SHARD = re.compile(r"-\d{5,}\.")
_FILE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")  # cannot climb out of the folder

T = TypeVar("T")


class NewerFormatError(UserError):
    """The folder may well be sound, so no job replaces it."""


def fingerprint_of(*values: Any) -> str:
    """A short digest of anything that JSON holds."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


@dataclass(frozen=True, kw_only=True)
class Manifest:
    kind: str
    format_version: int = FORMAT_VERSION
    fingerprint: str  # names the data subfolder; see `Output.commit`
    settings: dict[str, Any]
    inputs: dict[str, Any]
    files: dict[str, FileEntry]  # by name within the data subfolder
    info: dict[str, Any] = field(default_factory=dict)  # the kind's own facts and figures

    def to_json(self) -> bytes:
        fields = json.loads(json.dumps({"format": "nextword", **asdict(self)}))  # as it is read
        return json.dumps(fields | {"checksum": fingerprint_of(fields)}, indent=1).encode() + b"\n"


@dataclass(frozen=True)
class Stored:
    """A finished folder."""

    root: Folder
    manifest: Manifest

    @property
    def data(self) -> Folder:
        return self.root / f"data-{self.manifest.fingerprint}"

    @property
    def content_fingerprint(self) -> str:
        """A digest of the files: equal for equal content, wherever and however it was made."""
        return fingerprint_of(self.manifest.kind, self.manifest.files)

    @property
    def size_bytes(self) -> int:
        return sum(entry["size"] for entry in self.manifest.files.values())

    def __repr__(self) -> str:
        return f"<stored {self.manifest.kind} in {self.root}>"

    def __fspath__(self) -> str:
        """The folder's path or URL, provided that no later job has replaced its content."""
        if read_manifest(self.root).files != self.manifest.files:
            raise UserError(f"{self.root} has been replaced since it was opened; open it again.")
        return self.root.uri

    def facts(self, kind: type[T]) -> T:
        """The manifest's `info`, checked against its kind's type in `nextword.storage.facts`."""
        if not conforms(self.manifest.info, kind):
            raise damaged(self.root / MANIFEST)
        return cast(T, self.manifest.info)

    def check(self, *, checksums: bool = False) -> None:
        """Refuse a missing or resized file, and with `checksums` an altered one."""
        names = list(self.manifest.files)
        if not (self.root.is_local or checksums) and len(names) > _FEW_FILES:
            # One request lists a thousand objects, so only those that differ are asked about.
            sizes = {info.path: info.size for info in self.data.listing(recursive=True)}
            files = self.manifest.files
            names = [
                name for name in names if sizes.get(self.data.path(name)) != files[name]["size"]
            ]
        self.data.for_each(partial(self._check_file, checksums), names)

    def verify(self, *, shards: bool = True) -> "Stored":
        """Refuse an altered local file. It reads only those that may have changed."""
        if self.root.is_local:
            files = {n: e for n, e in self.manifest.files.items() if shards or not _SHARD.search(n)}
            verify_changed(self.data, files, partial(self._check_file, True))
        return self

    def _check_file(self, checksums: bool, name: str) -> None:
        check_file(self.data, name, self.manifest.files[name], checksums)

    def copy_to(self, target: Folder) -> "Stored":
        """Copy the manifest, its files and the lineage, checking each file. Others stay behind."""
        copy = Stored(target, self.manifest)
        target.require_space(self.size_bytes, copy.data)
        for name, entry in self.manifest.files.items():
            if copy.data.write_bytes(name, self.data.read_buffer(name)) != entry:
                raise altered(self.data / name)
        if self.root.exists(LINEAGE):
            target.write_bytes(LINEAGE, self.root.read_buffer(LINEAGE))
        target.write_bytes(MANIFEST, self.manifest.to_json())
        return copy

    def on_disk(self) -> "Stored":
        """Return itself if local, or else its copy in the cache folder. Either is verified."""
        if self.root.is_local:
            return self.verify()
        key = fingerprint_of(self.content_fingerprint, self.manifest.fingerprint)
        return fetched_once(key, self.copy_to)


@dataclass(frozen=True, repr=False)
class StoredIn(Stored):
    """A stored folder whose files are read through another `Folder`, such as a cache."""

    folder: Folder

    @property
    def data(self) -> Folder:
        return self.folder


def check_file(data: Folder, name: str, entry: FileEntry, checksum: bool) -> None:
    if (size := data.info(name).size) is None:
        raise damaged(data / name, "is missing")
    if size != entry["size"]:
        raise damaged(data / name, f"has {size:,} bytes where {entry['size']:,} were written")
    if checksum and data.entry(name) != entry:
        raise altered(data / name)


def fetched_once(key: str, fetch: Callable[[Folder], object]) -> Stored:
    """Open the download cache's folder `key`. If it is not whole, `fetch` writes it first."""
    target = cache_folder() / key
    with suppress(UserError):
        return open_stored(target).verify()
    with FileLock(f"{target}.lock"):  # so that a machine's processes share one download
        with suppress(UserError):
            return open_stored(target).verify()
        target.delete()
        with staged(Path(target.uri)) as hidden:
            fetch(Folder(str(hidden), "never"))
    return open_stored(target).verify()


def read_manifest(root: Folder) -> Manifest:
    if not root.exists():
        raise UserError(f"{root} does not exist; check the path.")
    if not root.exists(MANIFEST):
        if root.exists(MARKER):
            raise UserError(f"{root} is unfinished; run the command that began it again.")
        raise UserError(f"{root} is not a nextword dataset, count table or model: no {MANIFEST}.")
    try:
        fields = json.loads(root.read_bytes(MANIFEST))
        is_intact = fields.pop("checksum", None) in (None, fingerprint_of(fields))
        is_ours = fields.pop("format") == "nextword"
        newest = _NEWEST_VERSIONS.get(fields.get("kind"), FORMAT_VERSION)
        is_newer = fields["format_version"] > newest
        manifest = None if is_newer else Manifest(**fields)
        if not is_ours or (manifest and not _is_well_formed(manifest)):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise damaged(root / MANIFEST, "is damaged or is not nextword's") from None
    if manifest is None:
        raise NewerFormatError(
            f"{root} has format version {fields['format_version']}, and this release reads up to "
            f"{newest}; upgrade nextword."
        )
    if not is_intact:
        raise altered(root / MANIFEST)
    return manifest


def held_kind(root: Folder) -> str | None:
    """The kind of output, finished or not, that a folder holds; None if it is not nextword's."""
    if root.exists(MARKER):
        return root.read_bytes(MARKER).decode(errors="replace").strip()
    if root.exists(MANIFEST) and any(map(OUR_SUBFOLDER.fullmatch, root.names())):
        return read_manifest(root).kind  # a copy that lost its hidden files
    return None


def _is_well_formed(manifest: Manifest) -> bool:
    tables = (manifest.settings, manifest.inputs, manifest.info)
    return (
        isinstance(manifest.kind, str)
        and all(isinstance(table, dict) for table in tables)
        and bool(_FINGERPRINT.fullmatch(manifest.fingerprint))
        and all(
            _FILE_NAME.fullmatch(name) and isinstance(entry["size"], int) and entry["xxh3"]
            for name, entry in manifest.files.items()
        )
    )


def open_stored(location: PathLike | Folder, *kinds: str) -> Stored:
    """Open a finished folder of one of `kinds` (or of any), checking that its files are there."""
    root = Folder.at(location)
    stored = Stored(root, read_manifest(root))
    if kinds and stored.manifest.kind not in kinds:
        raise UserError(
            f"{root} is of the kind {stored.manifest.kind!r}; give one of the kind "
            f"{' or '.join(map(repr, kinds))}."
        )
    stored.check()
    return stored
