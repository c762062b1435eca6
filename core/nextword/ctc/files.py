"""Reads the decoder's inputs from files: logits, and lists of hot words."""

import io
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from zipfile import BadZipFile

import numpy as np

from nextword.ctc.logits import as_logits
from nextword.ctc.search import Logits
from nextword.errors import UserError
from nextword.storage.folder import Folder, PathLike
from nextword.text.reading import plain_lines
from nextword.text.reading.files import find_files

_SAVING = "save each utterance with numpy.save, or them all with numpy.savez"
_COMMENT, _SEPARATOR = re.compile(r"(^|\s)#\s.*"), re.compile("[\t,;，；、]")


class LogitFiles(Mapping[str, Logits]):
    """Utterances by id, each read when it is asked for.

    The id of a `.npy` file is its path below the folder that the files share, without the ending.
    A `.npz` file holds utterances under their ids, or one under any name, which is then the file's.
    """

    def __init__(self, source: PathLike, columns: int) -> None:
        uris = [f.uri for f in find_files(source) if f.uri.lower().endswith((".npy", ".npz"))]
        if not uris:
            raise UserError(f"{source} has no .npy or .npz file; {_SAVING}.")
        shared = len(os.path.commonprefix(uris).rpartition("/")[0]) + 1  # noqa: RUF071
        self._columns, self._places = columns, dict[str, tuple[str, str | None]]()
        self._held: tuple[str, np.lib.npyio.NpzFile] | None = None
        for uri in uris:
            stem, is_archive = uri[shared:-4], uri.lower().endswith(".npz")
            keys: list[str | None] = [*self._archive(uri).files] if is_archive else [None]
            is_named_by_file = keys in ([None], ["arr_0"], ["logits"]) or len(keys) == 1 < len(uris)
            for key in keys:
                name = stem if is_named_by_file else str(key)
                if self._places.setdefault(name, (uri, key)) != (uri, key):
                    raise UserError(f"{source} has two utterances named {name!r}; rename one.")

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __getitem__(self, name: str) -> Logits:
        uri, key = self._places[name]
        try:
            array = np.load(_opened(uri)) if key is None else self._archive(uri)[key]
        except (ValueError, EOFError, BadZipFile, MemoryError, SyntaxError, zlib.error):
            raise _unreadable(uri) from None
        logits = as_logits(array, self._columns, f" of {name!r}")
        if len(logits) and not np.isfinite(logits.max(axis=1)).all():
            raise UserError(f"The logits of {name!r} hold NaN or infinity; check the recogniser.")
        return logits

    def _archive(self, uri: str) -> np.lib.npyio.NpzFile:
        if not self._held or self._held[0] != uri:
            try:
                self._held = uri, np.lib.npyio.NpzFile(_opened(uri))
            except BadZipFile:
                raise _unreadable(uri) from None
        return self._held[1]


def _opened(uri: str) -> io.BytesIO:
    return io.BytesIO(Folder.at(uri).read_bytes(""))


def _unreadable(uri: str) -> UserError:
    return UserError(f"{uri} is damaged, or holds objects and not an array of numbers; {_SAVING}.")


def read_hotwords(path: PathLike, encoding: str = "utf-8") -> list[str]:
    """Return a file's words and phrases. Line ends, tabs, commas and semicolons separate them."""
    lines = plain_lines(path, encoding)
    cells = (cell for line in lines for cell in _SEPARATOR.split(_COMMENT.sub("", line)))
    return [cell.strip() for cell in cells if any(map(str.isalpha, cell))]
