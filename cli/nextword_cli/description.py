"""`info`: what a folder, a model or a registered name holds, as facts and as text."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nextword.errors import UserError
from nextword.loading import load
from nextword.mlflow_store import connect
from nextword.ngram.report import counts_report, model_report
from nextword.registry import (
    SCHEME,
    alias_numbers,
    check_name,
    find_version,
    get_registered,
    require_store,
    resolve,
)
from nextword.storage.dataset import Dataset
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import MANIFEST, MARKER, Stored, open_stored
from nextword.text.codec import Codec
from nextword.text.report import dataset_report
from nextword_serving.pinned_text import TEXT_TAG
from nextword_serving.promotion import decisions
from nextword_serving.registration import KIND_TAG, list_versions


class Description(NamedTuple):
    facts: dict[str, Any]
    text: str


def describe(location: PathLike, *, verify: bool = False) -> list[Description]:
    """One description, or for the folder of a `run`, one for each stage that it has begun.

    `models:/NAME` gives the name's versions and decisions. `verify` checks every checksum, and
    raises UserError for the first file that fails.
    """
    location = os.fspath(location)
    name = location.removeprefix(SCHEME)
    if location.startswith(SCHEME) and not {"/", "@"} & set(name):
        return [_describe_name(name, verify)]
    if location.startswith("models:"):
        address = find_version(location).uri
        return [_describe_stored(address, open_stored(resolve(address)), verify)]
    root = Folder.at(location)
    if root.info().is_file:
        stored = load(location).stored
        assert stored is not None
        return [_describe_stored(root.uri, stored, verify)]
    folders = [root]
    if root.exists(MARKER) and root.read_bytes(MARKER).strip() == b"run":
        folders = [root / name for name in root.names() if (root / name).exists(MARKER)] or folders
    return [_describe_stored(folder.uri, open_stored(folder), verify) for folder in folders]


def _describe_stored(location: str, stored: Stored, verify: bool) -> Description:
    stored.check(checksums=verify)
    manifest = stored.manifest
    size = sum(entry["size"] for entry in manifest.files.values())
    facts = {
        "path": location,
        "kind": manifest.kind,
        "format_version": manifest.format_version,
        "fingerprint": stored.content_fingerprint,
        "files": len(manifest.files),
        "bytes": size,
        "verified": verify,
        "settings": manifest.settings,
        "inputs": manifest.inputs,
        "info": manifest.info,
    }
    rows = {
        "Files": f"{len(manifest.files):,}, of {size / 1e6:,.1f} MB in all; "
        + ("every checksum is right" if verify else "--verify checks their checksums"),
        "Fingerprint": stored.content_fingerprint,
        "Settings": _pairs(manifest.settings),
    }
    try:
        report = _report(location, stored)
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        raise UserError(f"{stored.root / MANIFEST} is damaged; restore it from a copy.") from None
    return Description(facts, f"{report}\n\n{_labelled(rows)}")


def _report(location: str, stored: Stored) -> str:
    kind, info = stored.manifest.kind, stored.manifest.info
    if kind == "dataset":
        return dataset_report(Dataset(stored))
    if kind in ("counts", "ngram"):
        return (counts_report if kind == "counts" else model_report)(location, info)
    if kind == "ngram-quantized":
        return model_report(f"{location} (quantised)", info)
    rows = {"Path": location, "Kind": kind}
    if kind in ("neural", "mixture"):
        codec = Codec.load(stored.data)
        rows |= {"Tokenizer": str(codec.tokenizer), "Vocabulary": f"{len(codec.vocabulary):,}"}
    for key, value in info.items():
        rows[key.replace("_", " ").capitalize()] = _shown(value)
    return _labelled(rows)


def _describe_name(name: str, verify: bool) -> Description:
    check_name(name)
    require_store(name)
    with connect() as client:
        registered = get_registered(client, name)
        listed = list_versions(client, name)
    aliases, past = alias_numbers(registered), decisions(registered)
    versions = [
        {
            "version": int(version.version),
            "kind": version.tags.get(KIND_TAG, "other"),
            "time": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
            "aliases": [alias for alias in aliases if aliases[alias] == int(version.version)],
            "run_id": version.run_id,
        }
        for version in listed
    ]
    if verify:
        for version in versions:
            open_stored(resolve(f"{SCHEME}{name}/{version['version']}")).check(checksums=True)
    facts = {
        "name": name,
        "aliases": aliases,
        "pinned_text": registered.tags.get(TEXT_TAG),
        "verified": verify,
        "versions": versions,
        "decisions": [asdict(decision) for decision in past],
    }

    def lines() -> Iterator[str]:
        yield _labelled({"Name": name, "Pinned text": facts["pinned_text"] or "none"})
        yield f"\nversion  {'kind':<8} {'registered':<26} aliases"
        for row in versions:
            shown = ", ".join(row["aliases"])
            yield f"{row['version']:>7}  {row['kind']:<8} {row['time']:<26} {shown}".rstrip()
        if past:
            yield "\nDecisions"
            yield from (f"{decision.time}  {decision}" for decision in past)
        if verify:
            yield "\nEvery checksum of every version is right."

    return Description(facts, "\n".join(lines()))


def _labelled(rows: Mapping[str, Any]) -> str:
    width = max(11, *map(len, rows))
    return "\n".join(f"{label:<{width}} {value}" for label, value in rows.items())


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_shown(value)}" for key, value in values.items() if value is not None)


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return _pairs(value)
    if isinstance(value, list):
        return ",".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
