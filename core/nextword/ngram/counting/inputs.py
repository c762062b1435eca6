"""Opens what a user names as things to count, cheaply enough to tell whether the work is done."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from nextword.errors import UserError
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_files import CountFile, is_count_file, open_count_file
from nextword.ngram.counting.count_import import file_sources
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.counting.sources import Source, stream_source, table_source
from nextword.progress import note
from nextword.settings import to_dict
from nextword.storage import dataset
from nextword.storage.dataset import Dataset
from nextword.storage.folder import Folder, PathLike
from nextword.storage.lineage import Origins, SourceFile, whole_file
from nextword.storage.manifest import Stored, fingerprint_of, held_kind, open_stored
from nextword.text.reading.files import NOTES, as_list, find_files, listed
from nextword.text.settings import CorpusSettings, weights_of
from nextword.text.tokenizers import Tokenizer

Locations = PathLike | Sequence[PathLike]
COUNT_FILE_SETTINGS = ("encoding", "format", "text_field", "weight_field", "remove")


@dataclass(frozen=True)
class Input:
    name: str
    fingerprint: str
    tokenizer: Tokenizer
    read: Callable[[Folder], list[Source]]  # given a scratch folder
    tables: CountTables | None = None
    is_file: bool = False  # whose order is known only once it is read
    weight: int = 1
    origins: Origins = field(default_factory=Origins)


def origins_of(inputs: Sequence[Input], files: Sequence[SourceFile] = ()) -> Origins:
    """Join the inputs' origins, and add the text `files` that are read beside them."""
    folders: dict[str, list[Stored]] = {}
    for given in inputs:
        for role, stored in given.origins.folders.items():
            folders.setdefault(role, []).extend(stored)
    return Origins(folders, [*(file for given in inputs for file in given.origins.files), *files])


def open_inputs(
    locations: Locations,
    reading: CorpusSettings,
    tokenizer: Callable[[], Tokenizer],
) -> tuple[list[Input], dict[str, int]]:
    """Return the datasets, count tables and count files, and the other sources with their weights.

    `tokenizer` gives that of a count file that does not name its own.
    """
    inputs, texts, unnoted = list[Input](), dict[str, int](), dict[int, list[CountFile]]()
    weights = weights_of(len(as_list(locations)), reading.source_weights)
    for location, weight in zip(as_list(locations), weights, strict=True):
        if _is_stored(Folder.at(location)):
            stored = open_stored(location, dataset.KIND, count_tables.KIND).verify()
            inputs.append(_weighted(stored_input(stored), weight))
            continue
        counts, others = _count_files(location, reading)
        for other in others:
            texts.setdefault(os.fspath(other), weight)
        how = CorpusSettings(**{key: getattr(reading, key) for key in COUNT_FILE_SETTINGS})
        for file in (open_count_file(uri, how, tokenizer()) for uri in counts):
            if file.order:
                inputs.append(_weighted(_file_input([file]), weight))
            else:  # it may hold just one order of several
                unnoted.setdefault(weight, []).append(file)
    inputs += [_weighted(_file_input(files), weight) for weight, files in unnoted.items()]
    if not inputs and not texts:
        raise UserError("There is nothing to count; give a corpus, a dataset or counts.")
    return inputs, texts


def _weighted(given: Input, weight: int) -> Input:
    if weight == 1:
        return given
    return replace(given, fingerprint=fingerprint_of(given.fingerprint, weight), weight=weight)


def stored_input(stored: Stored) -> Input:
    name, fingerprint = stored.root.uri, stored.content_fingerprint
    given = partial(Input, name, fingerprint, origins=Origins({stored.manifest.kind: [stored]}))
    if stored.manifest.kind == dataset.KIND:
        return given(Dataset(stored).codec.tokenizer, partial(_stored_sources, stored))
    tables = CountTables(stored)
    return given(tables.codec.tokenizer, partial(_stored_sources, stored), tables)


def _stored_sources(stored: Stored, _: Folder) -> list[Source]:
    is_text = stored.manifest.kind == dataset.KIND
    return [stream_source(Dataset(stored)) if is_text else table_source(CountTables(stored))]


def _is_stored(place: Folder) -> bool:
    if place.uri.startswith(("http://", "https://")) or place.info().is_file:
        return False
    return held_kind(place) not in (None, "filtered")  # whose documents are a corpus


def _count_files(location: PathLike, reading: CorpusSettings) -> tuple[list[str], list[PathLike]]:
    """Divide a source into count files and text. If its first file is text, all of it is."""
    if reading.format != "counts" and (
        reading.format or reading.text_field or reading.weight_field
    ):
        return [], [location]
    files = [file for file in find_files(location) if file.size]
    notes = [file.uri for file in files if NOTES.fullmatch(file.uri.rpartition("/")[2])]
    uris = [file.uri for file in files if file.uri not in notes]
    if not (uris and (reading.format or is_count_file(uris[0], reading))):
        return [], [location]
    find_files(location, is_loud=True)
    if notes:
        note(f"Left out as notes on the counts: {listed(notes)}.")
    counts = {uri: None for uri in uris if reading.format or is_count_file(uri, reading)}
    return list(counts), [uri for uri in uris if uri not in counts]


def _file_input(files: list[CountFile]) -> Input:
    entries = {file.uri: Folder.at(file.uri).entry("") for file in files}
    described = [
        [
            entries[file.uri],
            to_dict(file.reading),
            file.tokenizer.fingerprint,
            file.unknown_word,
            file.order,
            file.vocabulary_limit,
        ]
        for file in files
    ]
    origins = Origins(files=[whole_file(Folder.at(u), e, "counts") for u, e in entries.items()])
    first, read = files[0], partial(file_sources, files)
    return Input(
        first.uri, fingerprint_of(described), first.tokenizer, read, is_file=True, origins=origins
    )
