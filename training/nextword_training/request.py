"""What a run was asked for, kept so that a later command can be told how it differs."""

import json
from dataclasses import asdict
from typing import Any

from nextword.errors import UserError
from nextword.progress import note
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder
from nextword.storage.manifest import MANIFEST, read_manifest
from nextword.storage.output import CHECKPOINT, work_folders

_REQUEST, _LEFT_OUT = "request.json", "left-out.json"
_INPUTS = {
    "dataset": "the dataset has changed",
    "other datasets": "the other datasets have changed",
    "initial model": "the initial model has changed",
}


def record_request(scratch: Folder, request: dict[str, Any]) -> None:
    scratch.write_bytes(_REQUEST, json.dumps(request).encode())


def record_left_out(folder: Folder, left_out: LeftOut) -> None:
    if left_out:
        folder.write_bytes(_LEFT_OUT, json.dumps(asdict(left_out)).encode())
    else:
        folder.delete(_LEFT_OUT)


def read_left_out(folder: Folder) -> LeftOut:
    if not folder.exists(_LEFT_OUT):
        return LeftOut()
    with folder.reading(_LEFT_OUT):
        return LeftOut(**json.loads(folder.read_bytes(_LEFT_OUT)))


def refuse_changed_request(root: Folder, scratch: Folder, request: dict[str, Any]) -> None:
    """Stop if `root` holds the checkpoint of a run that was asked for differently."""
    for other in work_folders(root):
        if other != scratch and other.exists(CHECKPOINT):
            changes = _changes(json.loads(other.read_bytes(_REQUEST)), request)
            raise UserError(
                f"{root} holds an unfinished run, but {changes}. Repeat the first command to "
                "resume it, add --restart to discard it, or give --out another folder."
            )


def note_replacement(root: Folder, request: dict[str, Any]) -> None:
    """Say so while there is still time to stop, if `root` holds another finished model."""
    if root.exists(MANIFEST):
        manifest = read_manifest(root)
        earlier = {k: v for k, v in (manifest.settings | manifest.inputs).items() if k in request}
        changes = _changes(earlier, request) or "the settings have changed"
        note(f"The model in {root} will be replaced when this run ends, as {changes}.")


def _changes(earlier: dict[str, Any], request: dict[str, Any]) -> str:
    request = json.loads(json.dumps(request))
    changes = []
    for key in sorted(earlier.keys() | request.keys()):
        old, new = earlier.get(key, "unset"), request.get(key, "unset")
        if old != new:
            changes.append(_INPUTS.get(key, f"{key} was {old} and is now {new}"))
    return "; ".join(changes[:6])
