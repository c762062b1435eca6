"""The folder of compiled kernels, named after the source that they were compiled from.

Numba checks only the file that defines a function. It would go on running old code after an edit to
a helper or a constant in another file.
"""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).parents[1]
_SIGNS_OF_NUMBA = (b"nextword.jit", b"numba", b"kernel\n", b"@helper")
_CONSTANT_IMPORT = re.compile(
    rb"^from nextword\.(\S+) import (?:\([^)]*|.*)\b[A-Z0-9_]{3,}\b", re.M
)


def _source_digest() -> str:
    """Return a digest of the files with kernels or helpers, or with constants that those use."""
    sources = {path: path.read_bytes() for path in _PACKAGE.rglob("*.py")}
    used = {path for path, text in sources.items() if any(map(text.__contains__, _SIGNS_OF_NUMBA))}
    for module in {found for path in used for found in _CONSTANT_IMPORT.findall(sources[path])}:
        stem = _PACKAGE.joinpath(*module.decode().split("."))
        used |= {stem.with_suffix(".py"), stem / "__init__.py"} & sources.keys()
    return xxhash.xxh3_64_hexdigest(b"".join(sources[path] for path in sorted(used)))


@cache
def kernel_cache() -> str | None:
    """Return the first writable cache folder. If it is None, every process compiles anew."""
    own, name = _PACKAGE / "__pycache__", f"nextword-kernels-{_source_digest()}"
    users = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    for parent in filter(None, [os.environ.get("NUMBA_CACHE_DIR"), own, f"{users}/nextword"]):
        folder = Path(parent, name)
        with suppress(OSError):
            if parent == own and not folder.exists():  # other installs may share the other places
                for outdated in own.glob("nextword-kernels-*"):
                    shutil.rmtree(outdated)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None
