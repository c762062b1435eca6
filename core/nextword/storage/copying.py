"""Copies a stored folder to another output."""

from collections.abc import Mapping
from typing import Any

from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output


def copy_stored(
    stored: Stored,
    out: PathLike | Folder,
    inputs: Mapping[str, Any],
    role: str,
    replaced: Mapping[str, bytes] = {},
) -> Stored:
    """Copy `stored`, which has `role` in the copy's lineage. A damaged source is refused.

    `replaced` gives the new content of some files, of which an empty one is left out. `inputs`
    are added to the source's own, and must identify its content and those changes.
    """
    manifest, origins = stored.manifest, Origins({role: [stored]})
    stored.verify()
    inputs = {**manifest.inputs, **inputs}
    with Output(out, manifest.kind, manifest.settings, inputs, origins=origins) as output:
        if output.finished:
            return output.finished
        output.require_space(stored.size_bytes)
        files = {name: entry for name, entry in manifest.files.items() if name not in replaced}
        for name in files:
            with output.data.create(name) as stream:
                stream.write(stored.data.read_buffer(name))
        for name, content in replaced.items():
            if content:
                files[name] = output.data.write_bytes(name, content)
        return output.commit(files, manifest.info, manifest.format_version)
