"""`info`: what a folder, a model or a registered name holds, as facts and as text."""

import os
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nextword.errors import listed
from nextword.kinds import report
from nextword.loading import load
from nextword.ngram.binary.probing_model import ProbingModel
from nextword.personal.history_file import is_history, read_history
from nextword.registry import names
from nextword.registry.store import connect
from nextword.registry.tags import tag_key
from nextword.reports import key_values, labelled
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import read_lineage, source_files
from nextword.storage.manifest import MARKER, Stored, open_stored
from nextword_cli.printing import file_size
from nextword_serving.pinned_text import TEXT_TAG
from nextword_serving.promotion import decisions
from nextword_serving.registration import KIND_TAG


class Description(NamedTuple):
    facts: dict[str, Any]
    text: str


def describe(location: PathLike, *, verify: bool = False) -> list[Description]:
    """Return one description; for the folder of a `run`, one for each stage that it has begun.

    `models:/NAME` gives the name's versions and decisions. `verify` checks every checksum, and
    raises UserError for the first file that fails.
    """
    location = os.fspath(location)
    name = location.removeprefix(names.SCHEME)
    if location.startswith(names.SCHEME) and not {"/", "@"} & set(name):
        return [_describe_name(name, verify)]
    if location.startswith("models:"):
        address = names.find_version(location).uri
        return [_describe_stored(address, open_stored(names.resolve(address)), verify)]
    root = Folder.at(location)
    if is_history(location):
        return [_describe_history(location)]
    if root.info().is_file:
        return [_describe_file(root, verify)]
    folders = [root]
    if root.exists(MARKER) and root.read_bytes(MARKER).strip() == b"run":
        folders = [root / name for name in root.names() if (root / name).exists(MARKER)] or folders
    return [_describe_stored(folder.uri, open_stored(folder), verify) for folder in folders]


def _describe_history(location: str) -> Description:
    saved = read_history(location)
    count = len(saved["sentences"])
    rows = {
        "History": f"{count:,} sentences of one user, with a half-life of {saved['half_life']:g}",
        "Model": saved["model"] or "not recorded",
    }
    facts = {"path": location, "kind": "history", **saved, "sentences": count}
    return Description(facts, labelled(rows))


def _describe_file(file: Folder, verify: bool) -> Description:
    """Report an ARPA or KenLM file's own size, not that of the temporary model behind it."""
    model, size = load(file.uri), file.info().size
    assert model.stored is not None
    facts = _describe_stored(file.uri, model.stored, verify).facts | {"files": 1, "bytes": size}
    form = model.stored.manifest.info.get("kenlm_form")
    checked = f"every {'entry' if form else 'line'} was read"
    if isinstance(model, ProbingModel):
        model.tables.check(whole=verify)
        checked = checked if verify else "--verify reads every entry"
    form = f"KenLM's binary form ({form})" if form else "ARPA"
    rows = {
        "Unknown": model.vocabulary[model.vocabulary.unk_id],
        "File": f"{file_size(size)} of {form}, which has no checksum; {checked}",
        "Fingerprint": facts["fingerprint"],
    }
    return Description(facts, f"{report(file.uri, model.stored)}\n\n{labelled(rows)}")


def _describe_stored(location: str, stored: Stored, verify: bool) -> Description:
    stored.check(checksums=verify)
    manifest, size = stored.manifest, stored.size_bytes
    steps = read_lineage(stored)
    sources = source_files(steps)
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
        "sources": sources,
        "lineage": steps,
    }
    rows = {
        "Files": f"{len(manifest.files):,}, of {file_size(size)} in all; "
        + ("every checksum is right" if verify else "--verify checks their checksums"),
        "Fingerprint": stored.content_fingerprint,
        "Settings": key_values(manifest.settings),
    }
    if links := steps[0]["made_from"]:
        rows["Made from"] = listed([f"{link['role']} {link['fingerprint']}" for link in links])
    if sources:
        rows["Sources"] = listed([f"{file['uri']} ({file['checksum']})" for file in sources])
    return Description(facts, f"{report(location, stored)}\n\n{labelled(rows)}")


def _describe_name(name: str, verify: bool) -> Description:
    """Describe a registered name's versions, and the decisions to promote or roll back."""
    names.check_name(name)
    names.require_store(name)
    with connect() as client:
        registered = names.get_registered(client, name)
        found = names.list_versions(client, name)
    aliases, past = names.alias_numbers(registered), decisions(registered)
    versions = [
        {
            "version": int(version.version),
            "kind": version.tags.get(tag_key(KIND_TAG), "other"),
            "time": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
            "aliases": [alias for alias in aliases if aliases[alias] == int(version.version)],
            "run_id": version.run_id,
        }
        for version in found
    ]
    if verify:
        for version in versions:
            address = f"{names.SCHEME}{name}/{version['version']}"
            open_stored(names.resolve(address)).check(checksums=True)
    facts = {
        "name": name,
        "aliases": aliases,
        "pinned_text": registered.tags.get(tag_key(TEXT_TAG)),
        "verified": verify,
        "versions": versions,
        "decisions": [asdict(decision) for decision in past],
    }
    lines = [
        labelled({"Name": name, "Pinned text": facts["pinned_text"] or "none"}),
        f"\nversion  {'kind':<8} {'registered':<26} aliases",
    ]
    for row in versions:
        shown = ", ".join(row["aliases"])
        lines.append(f"{row['version']:>7}  {row['kind']:<8} {row['time']:<26} {shown}".rstrip())
    if past:
        lines += ["\nDecisions", *(f"{decision.time}  {decision}" for decision in past)]
    if verify:
        lines.append("\nEvery checksum of every version is right.")
    return Description(facts, "\n".join(lines))
