"""A job's claim on a folder, which keeps other jobs out and protects the user's files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from nextword.errors import UserError
from nextword.storage.folder import Folder
from nextword.storage.lease import LOCK, Lease, busy
from nextword.storage.manifest import (
    MARKER,
    held_kind,
)
from nextword.storage.staging import UNFINISHED


def check_claimable(root: Folder, kind: str) -> None:
    """Refuse a folder that holds someone's other files, or another kind of output."""
    if root.info().is_file:
        raise UserError(f"{root} is a file; give --out a new or empty folder.")
    claims = (MARKER, f"{LOCK}*", UNFINISHED)
    names = [name for name in root.names() if not any(fnmatch(name, ours) for ours in claims)]
    if not names:
        return
    if (held := held_kind(root)) is None:
        raise UserError(
            f"{root} holds other files, such as {names[0]}; give --out a new or empty folder."
        )
    if held != kind:
        raise UserError(
            f"{root} holds nextword output of the kind {held!r}, which {kind!r} would replace; "
            "give --out another folder."
        )


@contextmanager
def claim(root: Folder, kind: str) -> Iterator[Lease | None]:
    """Mark `root` as holding `kind`, and keep other jobs out of it until the block ends."""
    check_claimable(root, kind)
    with ExitStack() as stack:
        lease = None if root.is_local else stack.enter_context(Lease(root))
        if root.is_local:
            try:
                stack.enter_context(FileLock(root.path(LOCK), blocking=False))
            except Timeout:
                raise busy(root) from None
            for abandoned in Path(root.uri).glob(UNFINISHED):  # by a job that was killed
                Folder(str(abandoned)).delete()
        marker = f"{kind}\n".encode()
        if not root.exists(MARKER) or root.read_bytes(MARKER) != marker:
            root.write_bytes(MARKER, marker)
        yield lease


def remove_if_unused(root: Folder, kind: str) -> None:
    """Remove a folder that holds nothing but a claim, unless another job has taken it."""
    with suppress(UserError, OSError):
        if root.exists(MARKER):
            with claim(root, kind):
                if all(name.startswith(MARKER) for name in root.names()):
                    root.delete()
