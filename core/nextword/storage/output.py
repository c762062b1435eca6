"""A job's hold on its output folder: a rerun skips finished work, and a crash loses nothing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nextword.errors import UserError
from nextword.storage.folder import UNFINISHED_SUFFIX, FileEntry, Folder, PathLike
from nextword.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MARKER,
    Manifest,
    Stored,
    fingerprint_of,
    read_manifest,
)

_LOCK = ".nextword.lock"
_OUR_SUBFOLDER = re.compile(r"(data|work)-[0-9a-f]{16}")


def check_claimable(root: Folder, kind: str) -> None:
    """Refuse a folder that holds someone's other files, or another kind of output."""
    if root.info().is_file:
        raise UserError(f"{root} is a file; give --out a new or empty folder.")
    names = [n for n in root.names() if n != _LOCK and not n.endswith(UNFINISHED_SUFFIX)]
    if MARKER in names:
        held = root.read_bytes(MARKER).decode(errors="replace").strip()
        if not any(name != MARKER for name in names):
            return
    elif MANIFEST in names and any(map(_OUR_SUBFOLDER.fullmatch, names)):
        held = read_manifest(root).kind  # a copy that lost its hidden files
    elif names:
        raise UserError(
            f"{root} holds other files, such as {names[0]}; give --out a new or empty folder."
        )
    else:
        return
    if held != kind:
        raise UserError(
            f"{root} holds nextword output of the kind {held!r}, which {kind!r} would replace; "
            "give --out another folder."
        )


@contextmanager
def claim(root: Folder, kind: str) -> Iterator[None]:
    """Mark `root` as holding `kind`, and keep other jobs out of it until the block ends."""
    check_claimable(root, kind)
    with ExitStack() as stack:
        if root.is_local:
            try:
                stack.enter_context(FileLock(root.path(_LOCK), blocking=False))
            except Timeout:
                raise UserError(
                    f"Another job is writing to {root}; wait for it, or give --out another folder."
                ) from None
        root.write_bytes(MARKER, f"{kind}\n".encode())
        yield


class Output:
    """Use as a context manager. If `finished` is None, write under `data` and then `commit`.

    `data` and `scratch` are named by the fingerprint of the settings and inputs, so what an
    interrupted run left there is safe to reuse, and the earlier output stays whole until `commit`.
    """

    def __init__(
        self,
        location: PathLike | Folder,
        kind: str,
        settings: Mapping[str, Any],
        inputs: Mapping[str, Any],
    ) -> None:
        self.root = Folder.at(location)
        self.kind, self.settings, self.inputs = kind, dict(settings), dict(inputs)
        self.fingerprint = fingerprint_of(kind, FORMAT_VERSION, self.settings, self.inputs)
        self.data = self.root / f"data-{self.fingerprint}"
        self.scratch = self.root / f"work-{self.fingerprint}"
        self.finished: Stored | None = None
        self._stack = ExitStack()

    def __enter__(self) -> "Output":
        with ExitStack() as stack:
            stack.enter_context(claim(self.root, self.kind))
            if self.root.exists(MANIFEST):
                self._adopt(Stored(self.root, read_manifest(self.root)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def _adopt(self, earlier: Stored) -> None:
        if earlier.manifest.fingerprint != self.fingerprint:
            return
        try:
            earlier.check(checksums=True)
        except UserError:  # damaged, so the job builds it again
            self.root.delete(MANIFEST)
            self.data.delete()
            self.scratch.delete()
        else:
            self.finished = earlier
            self._sweep()

    def commit(self, files: Mapping[str, FileEntry], info: Mapping[str, Any]) -> Stored:
        """Swap the manifest, then delete the scratch files and the earlier output."""
        manifest = Manifest(
            kind=self.kind,
            fingerprint=self.fingerprint,
            settings=self.settings,
            inputs=self.inputs,
            files=dict(sorted(files.items())),
            info=dict(info),
        )
        self.root.write_bytes(MANIFEST, manifest.to_json())
        self.finished = Stored(self.root, manifest)
        self._sweep()
        return self.finished

    def _sweep(self) -> None:
        for name in self.root.names():
            if _OUR_SUBFOLDER.fullmatch(name) and self.root / name != self.data:
                self.root.delete(name)
        if self.root.is_local:
            root, data = Path(self.root.uri), Path(self.data.uri)
            pattern = f".*{UNFINISHED_SUFFIX}"
            for partial in [*root.glob(pattern), *data.rglob(pattern)]:
                partial.unlink(missing_ok=True)
