"""The file beside an ARPA or KenLM file that keeps its model's support and blocked words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.progress import note
from nextword.safety.blocking import BlockList
from nextword.safety.support import Support, tables_name
from nextword.safety.writing import with_root
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.text.vocabulary import Vocabulary

_COLUMNS = ("tables", "slots")


def support_file(model_file: Folder) -> Folder:
    return Folder(f"{uncompressed_name(model_file.uri)}.support.arrow")


def support_inputs(model_file: Folder) -> dict[str, FileEntry]:
    """Return what the side file adds to the inputs of an import."""
    side = support_file(model_file)
    return {"support": side.entry("")} if side.exists() else {}


def _identity(words: Vocabulary, ngrams: Sequence[int]) -> NDArray[np.uint64]:
    """Equal under any ids and any spelling of the unknown word, both of which KenLM changes."""
    return np.array([np.delete(words.table[1], words.unk_id).sum(), *ngrams[1:]], np.uint64)


def export_support(
    stored: Stored | None, words: Vocabulary, ngrams: Sequence[int], file: Folder
) -> None:
    """Write the side file of `file`, or delete an earlier one if the model has nothing for it."""
    support, blocked, side = Support.of(stored, words), BlockList.of(stored), support_file(file)
    if not (support or blocked):
        return side.delete() if side.exists() else None
    entries = np.frombuffer("\n".join(blocked.entries).encode(), np.uint8)
    arrays: dict[str, NDArray[Any]] = {"identity": _identity(words, ngrams), "blocked": entries}
    if support:
        arrays["shape"] = np.array([support.bits, support.order, len(support.files)])
        arrays["lone_keys"] = words.table[1][support.lone_words]
        for index, own in enumerate(support.files):
            arrays |= {f"{column}-{index}": own[column] for column in _COLUMNS}
    side.write_arrays("", arrays)


def import_support(
    file: Folder, words: Vocabulary, ngrams: Sequence[int], data: Folder
) -> dict[str, FileEntry]:
    """Write what the side file of `file` holds, if there is one, into a model's folder."""
    if not (side := support_file(file)).exists():
        return {}
    with side.reading(""):
        arrays = side.read_arrays("")
        files = BlockList(arrays["blocked"].tobytes().decode().split("\n")).write(data)
        if "shape" not in arrays:
            return files
        if not np.array_equal(arrays["identity"], _identity(words, ngrams)):
            note(f"{side} was written for another model, so rare phrases are not withheld.")
            return files
        bits, order, count = arrays["shape"].tolist()
        written = [
            data.write_arrays(tables_name(index), {c: arrays[f"{c}-{index}"] for c in _COLUMNS})
            for index in range(count)
        ]
        lone_words = np.isin(words.table[1], arrays["lone_keys"])
        return files | with_root(data, written, lone_words, bits, order)
