"""An unfinished run on disk: one safetensors file, replaced atomically."""

import json
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from nextword.errors import UserError
from nextword.storage.folder import Folder
from nextword.storage.manifest import FORMAT_VERSION

CHECKPOINT = "checkpoint.safetensors"
_REQUEST = "request.json"


@dataclass(frozen=True)
class Checkpoint:
    facts: dict[str, Any]  # what JSON holds
    groups: dict[str, dict[str, Tensor]]

    def write(self, folder: Folder) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, named in self.groups.items()
            for name, tensor in named.items()
        }
        facts = self.facts | {"format_version": FORMAT_VERSION, "xxh3": _checksum(tensors)}
        tensors["facts"] = torch.tensor(list(json.dumps(facts).encode()), dtype=torch.uint8)
        with folder.create(CHECKPOINT, durable=True) as stream:
            stream.write(safetensors.torch.save(tensors))

    @classmethod
    def read(cls, folder: Folder) -> "Checkpoint | None":
        if not folder.exists(CHECKPOINT):
            return None
        try:
            tensors = safetensors.torch.load(folder.read_bytes(CHECKPOINT))
            facts = json.loads(tensors.pop("facts").numpy().tobytes())
            if facts["xxh3"] != _checksum(tensors):
                raise ValueError
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise UserError(
                f"{folder / CHECKPOINT} is damaged; restore it, or begin again with --restart."
            ) from None
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        return cls(facts, groups)


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().ravel().data)
    return digest.hexdigest()


def record_request(scratch: Folder, request: dict[str, Any]) -> None:
    scratch.write_bytes(_REQUEST, json.dumps(request).encode(), durable=True)


def refuse_changed_request(root: Folder, scratch: Folder, request: dict[str, Any]) -> None:
    """Stop if `root` holds the checkpoint of a run that was asked for differently."""
    request = json.loads(json.dumps(request))
    for other in (root / name for name in root.names() if name.startswith("work-")):
        if other == scratch or not other.exists(CHECKPOINT):
            continue
        earlier = json.loads(other.read_bytes(_REQUEST))
        changes = [
            f"the {key} has changed"
            if key in ("dataset", "initial model")
            else f"{key} was {earlier.get(key, 'unset')} and is now {request.get(key, 'unset')}"
            for key in sorted(earlier.keys() | request.keys())
            if earlier.get(key, "unset") != request.get(key, "unset")
        ]
        raise UserError(
            f"{root} holds an unfinished run, but {'; '.join(changes[:6])}. Repeat the first "
            "command to resume it, add --restart to discard it, or give --out another folder."
        )
