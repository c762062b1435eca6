"""Finds the files that a CORPUS names."""

import glob
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

from nextword.errors import UserError, listed
from nextword.progress import note
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import MARKER, held_kind, open_stored
from nextword.text.settings import FORMATS

STDIN = "-"

_BY_PRODUCTS = re.compile(
    r"/(\.|(_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini|__MACOSX|mlruns|mlflow\.db[-\w]*"
    r"|dataset_(dict|infos?)\.json"  # of Hugging Face's `save_to_disk`
    r"|\dgms/(total|vocab_cs\.gz|\dgm\.idx))(/|$))"  # of Web 1T
)
_MODEL_FILES = re.compile(
    r"\.(arpa|lm|onnx|(tokenizer|counts)\.json|support\.arrow)$", re.IGNORECASE
)
NOTES = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|citation|changelog|authors|dataset_?card|datasheet)"
    r"([-_.][a-z]{2,6})?(\.(md|markdown|rst|txt|html|pdf))?",
    re.IGNORECASE,
)
_SHARD = re.compile(r"part-\d+|(.*[\W_])?train(?![^\W\d_])", re.IGNORECASE)


class CorpusFile(NamedTuple):
    uri: str
    size: int | None  # None for a pipe, which can be read only once


def shown(uri: str) -> str:
    return "standard input" if uri == STDIN else uri


def named_format(name: str) -> str | None:
    """The format that a file's ending names, under any compression."""
    ending = uncompressed_name(name).rpartition(".")[2].lower()
    return next((key for key, kind in FORMATS.items() if ending in kind.endings), None)


def find_files(
    source: PathLike, *, outside: Folder | None = None, is_loud: bool = False
) -> list[CorpusFile]:
    """The files of a path, folder, glob or URL, in the order of their names.

    A folder or glob leaves out all within `outside`. It also leaves out hidden files, nextword's
    own output and the notes that come with a data set, and with `is_loud` names them.
    """
    if os.fspath(source) == STDIN:
        return [CorpusFile(STDIN, None)]
    place = Folder.at(_named_in_utf8(os.fspath(source)))
    if place.uri.startswith(("http://", "https://")):
        raise UserError(f"{place} is a web address; download it, or pipe it in and give `-`.")
    if place.exists():
        if place.info().type != fs.FileType.Directory:
            if outside and place.uri.startswith(f"{outside}/"):
                raise UserError(f"{place} is inside --out; give --out another folder.")
            return [CorpusFile(place.uri, place.info().size)]
        kind = held_kind(place)
        files = _walk(place) if kind is None else _filtered(place, kind)
    elif glob.has_magic(place.uri):
        files = _match(place)
    else:
        raise UserError(f"{source} does not exist; check the path.")
    files = [file for file in files if not (outside and file.uri.startswith(f"{outside}/"))]
    others = _others(files)
    if not (files := sorted(file for file in files if file.uri not in others)):
        raise UserError(f"{source} has no files to read, so the corpus is empty; check the path.")
    if others and is_loud:
        note(f"Left out as no part of the corpus: {listed(others)}; name a file to read it.")
    return files


def _others(files: list[CorpusFile]) -> dict[str, None]:
    """Return what `_walk` passed over, models and their side files, and notes on the data."""
    uris = {file.uri for file in files if file.size is not None}
    names = {uri: uri.rpartition("/")[2] for uri in uris}
    others = {file.uri for file in files if file.size is None}
    others |= {uri for uri in uris if _MODEL_FILES.search(uncompressed_name(uri))}
    for uri in [uri for uri in others if uri.endswith(".tokenizer.json")]:  # of ARPA by any name
        others |= {uri.removesuffix(".tokenizer.json")} & uris
    others |= {uri.replace("dataset_info.json", "state.json") for uri in others} & uris
    if notes := [u for u, name in names.items() if NOTES.fullmatch(name) and not _is_data(name)]:
        holders = {folder for uri in uris if _is_data(names[uri]) for folder in Path(uri).parents}
        others.update(uri for uri in notes if Path(uri).parent in holders)
    exports = {uri for uri in uris if f"{uncompressed_name(uri)}.counts.json" in uris}
    return dict.fromkeys(sorted(others | (exports if uris - others - exports else set())))


def _is_data(name: str) -> bool:
    return named_format(name) not in (None, "text", "html") or bool(_SHARD.match(name))


def _filtered(place: Folder, kind: str) -> list[CorpusFile]:
    """The documents that `nextword filter` kept: the only output of ours that is a corpus."""
    if kind != "filtered":
        raise UserError(f"{place} holds nextword output of the kind {kind!r}; give text files.")
    return _walk(open_stored(place).verify().data / "documents")


def _named_in_utf8(uri: str) -> str:
    if not uri.isascii() and (readable := uri.encode(errors="replace").decode()) != uri:
        raise UserError(f"The name of {readable} is not UTF-8; rename it.")
    return uri


def _local_sizes(top: str) -> Iterator[tuple[str, int]]:
    """Links are followed, but no folder is entered twice, as a loop would repeat the corpus."""
    entered, waiting = {os.path.realpath(top)}, deque([top])
    while waiting:
        for entry in sorted(os.scandir(waiting.popleft()), key=lambda entry: entry.name):
            if _BY_PRODUCTS.match(f"/{entry.name}"):
                yield entry.path.encode(errors="replace").decode(), 0
            elif not entry.is_dir():
                if stat.S_ISREG(entry.stat().st_mode):
                    yield _named_in_utf8(entry.path), entry.stat().st_size
            elif (real := os.path.realpath(entry)) not in entered:
                entered.add(real)
                waiting.append(entry.path)


def _walk(folder: Folder) -> list[CorpusFile]:
    """Return a folder's files. By-products and the folders of nextword's outputs have no size."""
    found: Iterable[tuple[str, int]]
    if folder.is_local:
        found = _local_sizes(folder.uri) if os.path.isdir(folder.uri) else ()
    else:
        found = ((info.path, info.size) for info in folder.listing(recursive=True) if info.is_file)
    sizes = {path.removeprefix(folder.path()): size for path, size in found}
    outputs = tuple(name.removesuffix(MARKER) for name in sizes if name.endswith(f"/{MARKER}"))
    return [CorpusFile(folder.uri + name, None) for name in outputs] + [
        CorpusFile(folder.uri + name, None if _BY_PRODUCTS.search(name) else size)
        for name, size in sizes.items()
        if not name.startswith(outputs)
    ]


def _match(pattern: Folder) -> list[CorpusFile]:
    parts = pattern.uri.split("/")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    root = Folder("/".join(parts[:fixed]) or "/")
    if pattern.is_local and "**" not in parts:  # spares listing the folders that cannot match
        matches = map(Folder, glob.glob(pattern.uri))
        return [file for match in matches for file in _matched(match)]
    return [file for file in _walk(root) if _fits(file.uri.split("/")[fixed:], parts[fixed:])]


def _matched(match: Folder) -> list[CorpusFile]:
    if _BY_PRODUCTS.match(match.uri, match.uri.rfind("/")):
        return [CorpusFile(match.uri, None)]
    return _walk(match) if os.path.isdir(match.uri) else find_files(match.uri)


def _fits(names: list[str], patterns: list[str]) -> bool:
    """Whether the patterns match the path, or a folder above it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _fits(names, patterns[1:]) or _fits(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])
