"""A job's hold on its output folder: a rerun skips finished work, and a crash loses nothing."""

import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from nextword.errors import SetupError, UserError
from nextword.storage.claims import claim, remove_if_unused
from nextword.storage.folder import FileEntry, Folder, PathLike
from nextword.storage.lease import Lease
from nextword.storage.lineage import Origins, write_lineage
from nextword.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    OUR_SUBFOLDER,
    Manifest,
    NewerFormatError,
    Stored,
    fingerprint_of,
    read_manifest,
)
from nextword.storage.staging import UNFINISHED, flush, job_boot_id

# Raise a kind's number when its tasks, scratch files or results change their meaning. A rerun then
# starts afresh, and reuses no work of an older release. Neural models have no number, because their
# checkpoints must resume across releases.
_REVISIONS = {"dataset": 2, "counts": 4, "ngram": 3, "filtered": 4, "mixture": 1}
CHECKPOINT = "checkpoint.safetensors"  # in the scratch folder of an unfinished training
_JOB = "job"  # in `info`: the job's fingerprint, where that does not name the data folder


def work_folders(root: Folder) -> list[Folder]:
    """Return the scratch folders of the jobs that have begun in `root`."""
    names = filter(OUR_SUBFOLDER.fullmatch, root.names())
    return [root / name for name in names if name.startswith("work-")]


class Output:
    """Use as a context manager. If `finished` is None, write under `data` and then `commit`.

    `data` and `scratch` are named by the fingerprint of the settings and inputs, so what an
    interrupted run left there is safe to reuse, and the earlier output stays whole until `commit`.
    No rerun can succeed on input that was refused, so a UserError discards the work, unless it is
    a SetupError or `keep_if_refused` is set. `origins` become the folder's lineage.
    """

    def __init__(
        self,
        location: PathLike | Folder,
        kind: str,
        settings: Mapping[str, Any],
        inputs: Mapping[str, Any],
        *,
        keep_if_refused: bool = False,
        origins: Origins | None = None,
    ) -> None:
        self.root, self.origins = Folder.at(location), origins or Origins()
        self.kind, self.settings, self.inputs = kind, dict(settings), dict(inputs)
        version = [FORMAT_VERSION, _REVISIONS[kind]] if kind in _REVISIONS else FORMAT_VERSION
        self.fingerprint = fingerprint_of(kind, version, self.settings, self.inputs)
        self._is_durable = self.root.flush != "never"
        self.data = Folder(
            f"{self.root}/data-{self.fingerprint}", "at commit" if self._is_durable else "never"
        )
        # Work that must outlive a refusal, such as a checkpoint, must outlive a power cut too.
        self.scratch = Folder(
            f"{self.root}/work-{self.fingerprint}", "now" if keep_if_refused else "never"
        )
        self.finished: Stored | None = None
        self._stack = ExitStack()
        self._keep_if_refused, self._is_new = keep_if_refused, False
        self._lease: Lease | None = None

    def __enter__(self) -> "Output":
        with ExitStack() as stack:
            self._is_new = not self.root.exists()
            self._lease = stack.enter_context(claim(self.root, self.kind))
            if self.kind == "neural" and not self._keep_if_refused:
                self._refuse_unfinished_training()
            if self.root.exists(MANIFEST):
                self._adopt()
            if self.root.is_local and not (self.finished or self._keep_if_refused):
                self._discard_if_restarted()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        is_refused = isinstance(error, UserError) and not isinstance(error, SetupError)
        with self._stack:
            if is_refused and not (self.finished or self._keep_if_refused):
                self.scratch.delete()
                self.data.delete()
        if self._is_new and error:
            remove_if_unused(self.root, self.kind)

    def _refuse_unfinished_training(self) -> None:
        """A commit deletes all scratch folders, and a checkpoint may stand for days of work."""
        if any(folder.exists(CHECKPOINT) for folder in work_folders(self.root)):
            raise SetupError(
                f"{self.root} holds an unfinished training; resume it, delete the folder, or give "
                "another one."
            )

    def _discard_if_restarted(self) -> None:
        """Unfinished work is not flushed, so a power cut may have left holes in its files."""
        stamp = f"boot-{fingerprint_of(job_boot_id())}"
        if not self.scratch.exists(stamp):
            self.scratch.delete()
            self.data.delete()
            self.scratch.write_bytes(stamp, b"")

    def _adopt(self) -> None:
        """Take the folder's finished output if it is this job's and is whole."""
        try:
            earlier = Stored(self.root, read_manifest(self.root))
        except NewerFormatError:
            raise
        except UserError:  # damaged, so `commit` replaces it
            return
        if earlier.manifest.info.get(_JOB, earlier.manifest.fingerprint) != self.fingerprint:
            return
        try:
            earlier.verify() if self.root.is_local else earlier.check()
        except UserError:  # damaged, so the job builds it again
            self.scratch.delete()
            self.root.delete(MANIFEST)
            earlier.data.delete()
            self.data.delete()
        else:
            self._finish(earlier)

    def require_space(self, size: float) -> None:
        """Refuse now if the disk cannot hold `size` bytes of data and scratch files."""
        self.root.require_space(size, self.data, self.scratch)

    def commit(
        self, files: Mapping[str, FileEntry], info: Mapping[str, Any], version: int = FORMAT_VERSION
    ) -> Stored:
        """Flush the files and swap the manifest. Then delete scratch and the earlier output."""
        manifest = Manifest(
            kind=self.kind,
            format_version=version,
            fingerprint=self.fingerprint,
            settings=self.settings,
            inputs=self.inputs,
            files=dict(sorted(files.items())),
            info=json.loads(json.dumps(info)),  # as it will be read
        )
        manifest.info.pop(_JOB, None)
        if self._lease:
            self._lease.check()
        try:
            Stored(self.root, manifest).check()
        except UserError:
            self.scratch.delete()
            raise UserError(
                f"Files that this job had written to {self.data} are gone or have changed; run it "
                "again, and it will start afresh."
            ) from None
        stored = Stored(self.root, manifest)
        if self.kind == "dataset" and self.root.is_local:
            stored = self._named_by_content(stored)
        if self.root.is_local and self._is_durable:  # the files, then the folders that name them
            paths = [Path(stored.data.path(name)) for name in files]
            top = Path(self.root.uri).parent
            folders = {parent for path in paths for parent in path.parents} - set(top.parents)
            with ThreadPoolExecutor() as pool:  # a file system commits waiting flushes together
                list(pool.map(flush, paths))
                list(pool.map(flush, folders))
        self.root.write_bytes(MANIFEST, stored.manifest.to_json())
        return self._finish(stored)

    def _named_by_content(self, stored: Stored) -> Stored:
        """Link the files into a folder named by their content's fingerprint, which reports print.

        The job's own folder stays whole until the manifest is written, so a kill loses nothing.
        A disk without hard links keeps the job's name, as an object store does.
        """
        info = stored.manifest.info | {_JOB: self.fingerprint}
        manifest = replace(stored.manifest, fingerprint=stored.content_fingerprint, info=info)
        named, link = Stored(self.root, manifest), Path(self.data.path(".link"))
        Path(named.data.uri).mkdir(exist_ok=True)
        for name in manifest.files:
            link.unlink(missing_ok=True)
            try:
                os.link(self.data.path(name), link)
            except OSError:
                return stored
            link.replace(named.data.path(name))  # the earlier output may have the same content
        return named

    def _finish(self, stored: Stored) -> Stored:
        """Record the lineage, and delete scratch and the earlier output."""
        self.finished = stored
        write_lineage(stored, self.origins)
        for name in reversed(self.root.names()):  # so that no work-* outlasts its data-*
            if OUR_SUBFOLDER.fullmatch(name) and self.root / name != stored.data:
                _delete_quickly(self.root / name)
        if self.root.is_local:
            root, data = Path(self.root.uri), Path(stored.data.uri)
            for partial in [*root.glob(UNFINISHED), *data.rglob(UNFINISHED)]:
                partial.unlink(missing_ok=True)
        return stored


def _delete_quickly(folder: Folder) -> None:
    """Freeing a large file takes a core for a while, so those go several at a time."""
    if folder.is_local:
        large = [file.path for file in folder.listing(recursive=True) if (file.size or 0) > 1 << 20]
        with ThreadPoolExecutor() as pool:
            pool.map(os.unlink, large)  # `delete` tries again, and reports, any that fail
    folder.delete()
