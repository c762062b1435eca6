"""The file beside an ARPA or KenLM file that keeps its model's support and blocked words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.progress import note
from nextword.safety.blocking import BlockList
from nextword.safety.support import Support, tables_name
from nextword.safety.writing import with_root
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.storage.side_files import ending_of, sizes_by_ending
from nextword.text.vocabulary import Vocabulary

_COLUMNS = ("tables", "slots")
_LAST = None  # stands for an ending, for the model that was written last

Arrays = dict[str, NDArray[Any]]


def support_file(model_file: Folder) -> Folder:
    return Folder(f"{uncompressed_name(model_file.uri)}.support.arrow")


def support_inputs(model_file: Folder) -> dict[str, FileEntry]:
    """Return what the side file adds to the inputs of an import."""
    side = support_file(model_file)
    return {"support": side.entry("")} if side.exists() else {}


def _identity(words: Vocabulary, ngrams: Sequence[int]) -> NDArray[np.uint64]:
    """Equal under any ids and any spelling of the unknown word, both of which KenLM changes."""
    return np.array([np.delete(words.table[1], words.unk_id).sum(), *ngrams[1:]], np.uint64)


def support_arrays(stored: Stored | None, words: Vocabulary, ngrams: Sequence[int]) -> Arrays:
    """Return what the side file says of one model."""
    support, blocked = Support.of(stored, words), BlockList.of(stored)
    entries = np.frombuffer("\n".join(blocked.entries).encode(), np.uint8)
    arrays: Arrays = {"identity": _identity(words, ngrams), "blocked": entries}
    if support:
        arrays["shape"] = np.array([support.bits, support.order, len(support.files)])
        arrays["lone_keys"] = words.table[1][support.lone_words]
        for index, own in enumerate(support.files):
            arrays |= {f"{column}-{index}": own[column] for column in _COLUMNS}
    return arrays


@contextmanager
def replacing_support(file: Folder, new: Arrays) -> Iterator[None]:
    """Write the side file for a block that replaces `file`.

    Two files cannot be replaced at once, so until the block ends the side file serves both models.
    """
    side = support_file(file)
    others = _other_models(file, new["identity"])
    _write(side, new, others)
    yield
    if others.pop(ending_of(file.uri), None):
        _write(side, new, others)


def _other_models(file: Folder, identity: NDArray[np.uint64]) -> dict[str, Arrays]:
    """Return, by ending, what the side file says of each file that is there with another model."""
    others = {}
    with suppress(UserError, LookupError):  # the side file is damaged, and will be replaced
        if (side := support_file(file)).exists():
            models = _read(side)
            for ending, size in sizes_by_ending(file.uri).items():
                kept = models.get(ending)  # if the size differs, the file was overwritten since
                own = kept if kept and kept["bytes"].tolist() == [size] else models[_LAST]
                if not np.array_equal(own["identity"], identity):
                    others[ending] = own | {"bytes": np.array([size])}
    return others


def _write(side: Folder, last: Arrays, others: dict[str, Arrays]) -> None:
    named = {f"{end}/{key}": value for end, own in others.items() for key, value in own.items()}
    if any("shape" in own or len(own["blocked"]) for own in (last, *others.values())):
        side.write_arrays("", last | named)
    elif side.exists():
        side.delete()


def _read(side: Folder) -> dict[str | None, Arrays]:
    """Return the model that was written last, and then the others by their files' endings."""
    models: dict[str | None, Arrays] = {_LAST: {}}
    for name, values in side.read_arrays("").items():
        ending, slash, key = name.rpartition("/")
        models.setdefault(ending if slash else _LAST, {})[key] = values
    return models


def import_support(
    file: Folder, words: Vocabulary, ngrams: Sequence[int], data: Folder
) -> dict[str, FileEntry]:
    """Write what the side file of `file` holds, if there is one, into a model's folder."""
    if not (side := support_file(file)).exists():
        return {}
    with side.reading(""):
        models, identity = _read(side), _identity(words, ngrams)
        fitting = [own for own in models.values() if np.array_equal(own["identity"], identity)]
        arrays = fitting[0] if fitting else models[_LAST]
        files = BlockList(arrays["blocked"].tobytes().decode().split("\n")).write(data)
        if "shape" not in arrays:
            return files
        if not fitting:
            note(f"{side} was written for another model, so rare phrases are not withheld.")
            return files
        bits, order, count = arrays["shape"].tolist()
        written = [
            data.write_arrays(tables_name(index), {c: arrays[f"{c}-{index}"] for c in _COLUMNS})
            for index in range(count)
        ]
        lone_words = np.isin(words.table[1], arrays["lone_keys"])
        return files | with_root(data, written, lone_words, bits, order)
