"""Opens what a user names as things to count, cheaply enough to tell whether the work is done."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nextword.errors import UserError, listed
from nextword.executor import Executor
from nextword.ngram.counting import count_tables
from nextword.ngram.counting.count_files import CountFile, is_count_file, open_count_file
from nextword.ngram.counting.count_import import parse_files, parsed_source
from nextword.ngram.counting.count_tables import CountTables
from nextword.ngram.counting.sources import Source, scaled, stream_source, table_source
from nextword.progress import note
from nextword.settings import as_list, to_dict
from nextword.storage import dataset
from nextword.storage.dataset import Dataset
from nextword.storage.decontaminate import LeftOut, each_without
from nextword.storage.folder import FileEntry, Folder, PathLike
from nextword.storage.lineage import Origins, SourceFile, whole_file
from nextword.storage.manifest import Stored, fingerprint_of, held_kind, open_stored
from nextword.text.reading.files import NOTES, find_files
from nextword.text.settings import CorpusSettings, weights_of
from nextword.text.tokenizers import Tokenizer

Locations = PathLike | Sequence[PathLike]
COUNT_FILE_SETTINGS = ("encoding", "format", "text_field", "weight_field", "remove")


@dataclass(frozen=True)
class Input:
    """A dataset, count tables, or count files that are parsed together."""

    name: str
    tokenizer: Tokenizer
    stored: Stored | None = None
    tables: CountTables | None = None
    files: Sequence[CountFile] = ()  # whose order is known only once they are read
    entries: Sequence[FileEntry] = ()  # of those files, once they are `checked`
    weight: int = 1

    @property
    def fingerprint(self) -> str:
        described = [
            [
                entry,
                to_dict(f.reading),
                f.tokenizer.fingerprint,
                f.unknown_word,
                f.order,
                f.vocabulary_limit,
            ]
            for f, entry in zip(self.files, self.entries, strict=True)
        ]
        own = self.stored.content_fingerprint if self.stored else fingerprint_of(described)
        if self.stored and (left_out := self.stored.manifest.info.get("left_out")):
            own = fingerprint_of(own, left_out)
        return own if self.weight == 1 else fingerprint_of(own, self.weight)


def checked(inputs: Sequence[Input], executor: Executor, work: Folder) -> list[Input]:
    """Have the workers verify the stored inputs and take the count files' checksums."""
    executor.verify([given.stored for given in inputs if given.stored], work)
    places = [Folder.at(file.uri) for given in inputs for file in given.files]
    entries = iter(executor.map("checksum", partial(Folder.entry, name=""), places, work))
    return [replace(given, entries=[next(entries) for _ in given.files]) for given in inputs]


def leaving_out(
    inputs: list[Input], left_out: LeftOut, executor: Executor, work: Folder
) -> list[Input]:
    """Return inputs whose datasets skip the sentences as they are read. Counts cannot."""
    texts = {at: given.stored for at, given in enumerate(inputs) if not given.tables}
    datasets = {at: Dataset(stored) for at, stored in texts.items() if stored}
    if not (left_out and datasets):
        return inputs
    inputs, views = list(inputs), each_without([*datasets.values()], left_out, executor, work)
    for at, view in zip(datasets, views, strict=True):
        inputs[at] = replace(inputs[at], stored=view.stored)
        if dropped := datasets[at].sentences("train") - view.sentences("train"):
            note(
                f"Left out {dropped:,} of the sentences of {inputs[at].name}, as they are in the "
                "held-out text that is pinned to the registered name."
            )
    return inputs


def read_inputs(inputs: Sequence[Input], executor: Executor, scratch: Folder) -> list[Source]:
    tasks = [(each.files, scratch / f"input-{at}") for at, each in enumerate(inputs) if each.files]
    parsed = zip(tasks, executor.map("read counts", parse_files, tasks, scratch), strict=True)
    sources = []
    for given in inputs:
        if given.stored:
            own = (
                table_source(given.tables) if given.tables else stream_source(Dataset(given.stored))
            )
            found = [replace(own, name=given.name)]
        else:
            task, described = next(parsed)
            found = [parsed_source(*task, **each) for each in described]
        sources += [scaled(source, given.weight) for source in found]
    return sources


def origins_of(inputs: Sequence[Input], texts: Sequence[SourceFile] = ()) -> Origins:
    """Return the origins of checked inputs, and of the `texts` that are read beside them."""
    folders: dict[str, list[Stored]] = {}
    for stored in filter(None, (given.stored for given in inputs)):
        folders.setdefault(stored.manifest.kind, []).append(stored)
    files = [
        whole_file(Folder.at(file.uri), entry, "counts")
        for given in inputs
        for file, entry in zip(given.files, given.entries, strict=True)
    ]
    return Origins(folders, [*files, *texts])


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
            stored = open_stored(location, dataset.KIND, count_tables.KIND).verify(shards=False)
            inputs.append(stored_input(stored, weight))
            continue
        counts, others = _count_files(location, reading)
        for other in others:
            texts.setdefault(os.fspath(other), weight)
        how = CorpusSettings(**{key: getattr(reading, key) for key in COUNT_FILE_SETTINGS})
        for file in (open_count_file(uri, how, tokenizer()) for uri in counts):
            if file.order:
                inputs.append(_file_input([file], weight))
            else:  # it may hold just one order of several
                unnoted.setdefault(weight, []).append(file)
    inputs += [_file_input(files, weight) for weight, files in unnoted.items()]
    if not inputs and not texts:
        raise UserError("There is nothing to count; give a corpus, a dataset or counts.")
    return inputs, texts


def stored_input(stored: Stored, weight: int = 1) -> Input:
    tables = None if stored.manifest.kind == dataset.KIND else CountTables(stored)
    codec = (tables or Dataset(stored)).codec
    return Input(stored.root.uri, codec.tokenizer, stored, tables, weight=weight)


def _file_input(files: list[CountFile], weight: int) -> Input:
    return Input(files[0].uri, files[0].tokenizer, files=files, weight=weight)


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
