"""Opens what a user names as things to count, cheaply enough to tell whether the work is done."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nextword.errors import UserError
from nextword.ngram import counts
from nextword.ngram.counts import CountTables
from nextword.ngram.sources import Source, stream_source, table_source
from nextword.storage import dataset
from nextword.storage.dataset import Dataset
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import open_stored
from nextword.text.tokenizers import Tokenizer

Location = PathLike | Folder | Dataset | CountTables


@dataclass(frozen=True)
class Input:
    name: str
    fingerprint: str
    read: Callable[[Folder], Source]  # given a scratch folder
    tables: CountTables | None = None


def as_list(locations: Location | Sequence[Location]) -> list[Location]:
    is_one = isinstance(locations, str | os.PathLike | Folder | Dataset | CountTables)
    return [locations] if is_one else list(locations)  # type: ignore[list-item, arg-type]


def open_inputs(
    locations: Location | Sequence[Location], tokenizer: Tokenizer | None
) -> list[Input]:
    if not (locations := as_list(locations)):
        raise UserError("There is nothing to count; give a dataset or counts.")
    return [_open(location, tokenizer) for location in locations]


def _open(location: Location, tokenizer: Tokenizer | None) -> Input:
    if isinstance(location, Dataset | CountTables):
        stored = location.stored
    else:
        stored = open_stored(location, dataset.KIND, counts.KIND)
    name, fingerprint = stored.root.uri, stored.content_fingerprint
    if stored.manifest.kind == dataset.KIND:
        return Input(name, fingerprint, lambda _: stream_source(Dataset(stored)))
    tables = CountTables(stored)
    return Input(name, fingerprint, lambda _: table_source(tables), tables)
