"""Which of a corpus's files are for training, and which their names hold out."""

import re
from collections.abc import Sequence

from nextword.errors import UserError, listed
from nextword.progress import note
from nextword.settings import as_list
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import Folder, PathLike
from nextword.text.reading.files import CorpusFile, find_files

_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ["valid", "validation", "val", "dev"], "valid"
)


def find_corpus(
    corpus: PathLike | Sequence[PathLike], outside: Folder, weights: Sequence[int] = ()
) -> dict[CorpusFile, int]:
    """Return the files of one source or several, each once, with the weight of its source."""
    found: dict[CorpusFile, int] = {}
    for at, source in enumerate(as_list(corpus)):
        for file in find_files(source, outside=outside, is_loud=True):
            weight = weights[at] if weights else 1
            if found.setdefault(file, weight) != weight:
                raise UserError(f"{file.uri} is in two sources of different weights; give it once.")
    return found


def named_splits(files: Sequence[CorpusFile]) -> list[str]:
    """Return each file's split. Among many documents, a few will have a split's name by chance."""
    paths = [uncompressed_name(file.uri).lower().split("/") for file in files]
    stems = [_NAMES.get(path[-1].rsplit(".", 1)[0]) for path in paths]
    words = [{_NAMES.get(w) for w in re.split(r"[\W\d_]+", p[-1])} - {None} for p in paths]
    in_names = [found.pop() if len(found) == 1 else None for found in words]
    columns = enumerate(zip(*paths, strict=False))
    fork = next((at for at, names in columns if len(set(names)) > 1), 0)  # where the paths part
    folders = [_NAMES.get(path[fork]) or _NAMES.get(path[-2:][0]) for path in paths]
    named: Sequence[str | None] = [None] * len(files)
    if "train" in folders and ("valid" in folders or "test" in folders):
        named = folders
    elif "train" in in_names and 2 * sum(map(bool, in_names)) > len(files):
        named = in_names
    elif len({*stems} - {None}) > 1 or 2 * sum(map(bool, stems)) >= len(files):
        named = stems
    splits = [split or "train" for split in named]
    splits = splits if "train" in splits else ["train"] * len(files)
    rows = zip(files, stems, splits, strict=True)
    if len(files) > 1 and (odd := [f.uri for f, stem, split in rows if stem not in (None, split)]):
        note(f"Not held out, as no other file is named for a split: {listed(odd)}.")
    return splits


def without_held_out(
    found: dict[CorpusFile, int], corpus: PathLike | Sequence[PathLike]
) -> dict[CorpusFile, int]:
    """Leave out the files that `prepare` would hold out, unless `corpus` names them itself."""
    given = {Folder.at(source).uri for source in as_list(corpus)}
    pairs = zip(found, named_splits(list(found)), strict=True)
    held = {file.uri: file.uri in given for file, split in pairs if split != "train"}
    if left_out := [uri for uri, is_given in held.items() if not is_given]:
        note(f"Left out as validation or test text: {listed(left_out)}; name a file to use it.")
    if used := [uri for uri, is_given in held.items() if is_given]:
        note(f"Used as given, though named as validation or test text: {listed(used)}.")
    return {file: weight for file, weight in found.items() if held.get(file.uri, True)}
