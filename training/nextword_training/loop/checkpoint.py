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
from nextword.storage.output import CHECKPOINT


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
        facts = self.facts | {"format_version": FORMAT_VERSION, "xxh3": checksum(tensors)}
        tensors["facts"] = torch.tensor(list(json.dumps(facts).encode()), dtype=torch.uint8)
        with folder.create(CHECKPOINT) as stream:
            stream.write(safetensors.torch.save(tensors))

    @classmethod
    def read(cls, folder: Folder) -> "Checkpoint | None":
        if not folder.exists(CHECKPOINT):
            return None
        try:
            tensors = safetensors.torch.load(folder.read_bytes(CHECKPOINT))
            facts = json.loads(tensors.pop("facts").numpy().tobytes())
            if facts["xxh3"] != checksum(tensors):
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


def checksum(tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().ravel().data)
    return digest.hexdigest()
