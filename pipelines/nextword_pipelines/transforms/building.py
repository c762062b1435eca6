"""Transforms that write a dataset, count tables or a model from a PCollection of texts.

Single words would cross Beam's shuffle far too slowly. So the texts are written to files beside the
output, and the command's own job then runs on those files, within the same pipeline.
"""

import dataclasses
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, TypeVar, Unpack

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from nextword.errors import UserError
from nextword.executor import Executor, Job
from nextword.keywords import accepts, types
from nextword.ngram.counting import count_tables
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.ngram.tree import layout
from nextword.settings import PathLike, settings_among
from nextword.storage import dataset
from nextword.storage.claims import check_claimable, remove_if_unused
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored, fingerprint_of
from nextword_pipelines.count import count_job
from nextword_pipelines.ngram import check_model_folder, ngram_job
from nextword_pipelines.prepare import PrepareSettings
from nextword_pipelines.prepare.job import Text, find_text
from nextword_pipelines.runners.rounds import JobState, RunJob

T = TypeVar("T")

_FILE_CHARACTERS = 8 << 20
_FOR_FILES = ("format", "encoding", "text_field", "weight_field", "source_weights")


def _size(element: Any) -> int:
    return len(element) + 1 if isinstance(element, str | list | tuple) else 1


def _write_batch(batch: list[Any], folder: Folder) -> Iterator[Any]:
    """Yield the stored folders, and for each new file its address and whether it holds tokens.

    Each attempt writes a file of its own. Beam passes on only those of attempts that succeeded.
    """
    by_kind: dict[bool, list[str]] = {False: [], True: []}
    for element in batch:
        if isinstance(element, Stored):
            yield element
        elif isinstance(element, str):
            by_kind[False].append(element)
        elif isinstance(element, list | tuple) and all(isinstance(token, str) for token in element):
            by_kind[True].append(" ".join(element))
        else:
            raise UserError(f"{element!r:.60} is not a text or a list of tokens; map it to one.")
    for are_tokens, texts in by_kind.items():
        if texts:
            name = f"{fingerprint_of(texts[0], len(texts))}-{uuid.uuid4().hex}.arrow"
            column = pa.array(texts, pa.large_string())
            folder.write_table(name, pa.table({"text": column}))
            Metrics.counter("nextword", "texts").inc(len(texts))
            yield (folder / name).uri, are_tokens


class _Build(beam.PTransform, ABC):
    """Each element is a text, a sentence's tokens, or the result of an earlier transform.

    The result is a PCollection of one `Stored`, which stands for the folder that was written.
    """

    kind: ClassVar[str]

    def __init__(self, out: PathLike | Folder, keywords: Mapping[str, Any]) -> None:
        super().__init__()
        for name in keywords.keys() & _FOR_FILES:
            raise UserError(f"{name} is for reading files, and a transform takes texts; drop it.")
        self._out, self._reading = Folder.at(out), settings_among(PrepareSettings, keywords)
        parent, _, name = self._out.uri.rpartition("/")
        if parent.endswith(":/"):
            raise UserError(f"{self._out} is a whole bucket; give a folder in it.")
        self._beside = Folder(f"{parent}/.{name}.texts", "never")

    @abstractmethod
    def _job(
        self, files: list[str], stored: list[Stored], reading: PrepareSettings, work: Folder
    ) -> Job[Stored]: ...

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise UserError(f"{self.label} needs all of its text; give it a bounded PCollection.")
        check_claimable(self._out, self.kind)
        return (
            elements
            | beam.WindowInto(GlobalWindows())
            | beam.BatchElements(_FILE_CHARACTERS, _FILE_CHARACTERS, element_size_fn=_size)
            | "Write texts" >> beam.FlatMap(_write_batch, self._beside)
            | beam.combiners.ToList()
            | "Begin" >> beam.Map(self._begin)
            | RunJob()
            | "Commit" >> beam.Reshuffle()  # no retry may need the texts once they are deleted
            | "End" >> beam.Map(self._end)
        )

    def _begin(self, sources: list[Any]) -> JobState:
        stored = sorted((each for each in sources if isinstance(each, Stored)), key=repr)
        files = dict(sorted(each for each in sources if not isinstance(each, Stored)))
        reading = self._reading
        if files:
            are_tokens = reading.pretokenized or all(files.values())
            reading = dataclasses.replace(reading, format="arrow", pretokenized=are_tokens)
        try:
            if not sources:
                raise UserError(f"The PCollection that reaches {self.label} is empty.")
            if len({*files.values()}) > 1:
                raise UserError(f"{self.label} got both texts and lists of tokens; give one kind.")
            return JobState(self._job([*files], stored, reading, self._beside / uuid.uuid4().hex))
        except UserError as error:
            return JobState(None, error=error)

    def _end(self, state: JobState) -> Stored:
        self._beside.delete()
        for message in state.notes:
            logging.getLogger(__name__).warning(message)
        if state.error:
            remove_if_unused(self._out, self.kind)
            raise state.error
        facts = state.result.manifest.info
        train = facts["splits"]["train"] if "splits" in facts else facts
        Metrics.counter("nextword", "tokens").inc(train["tokens"])
        Metrics.counter("nextword", "ngrams").inc(sum(facts.get("ngrams", ())))
        return state.result


class WriteDataset(_Build):
    """Tokenise texts into a dataset, as `prepare` does."""

    kind = dataset.KIND

    @accepts(PrepareSettings)
    def __init__(self, out: PathLike, **settings: Unpack[types.PrepareKeywords]) -> None:
        """`out` is the folder to write."""
        super().__init__(out, settings)

    def _job(
        self, files: list[str], stored: list[Stored], reading: PrepareSettings, work: Folder
    ) -> Job[Stored]:
        if stored:
            raise UserError(f"{stored[0].root} is not text; give WriteDataset only texts.")
        return find_text(files, self._out, self.kind, reading, work).write


class CountNgrams(_Build):
    """Count the n-grams of texts, or of what `WriteDataset` wrote, as `count` does."""

    kind = count_tables.KIND

    @accepts(CountSettings, PrepareSettings)
    def __init__(self, out: PathLike, **settings: Unpack[types.NgramKeywords]) -> None:
        """`out` is the folder to write."""
        super().__init__(out, settings)
        self._settings = settings_among(CountSettings, settings)

    def _job(
        self, files: list[str], stored: list[Stored], reading: PrepareSettings, work: Folder
    ) -> Job[Stored]:
        reading, place = dataclasses.replace(reading, hold_out="none"), self._beside / "dataset"
        text = find_text(files, place, dataset.KIND, reading, work) if files else None
        return partial(_count_all, text, stored, self._out, self._settings, work)


def _count_all(
    text: Text | None,
    stored: list[Stored],
    out: Folder,
    settings: CountSettings,
    work: Folder,
    executor: Executor,
) -> Stored:
    sources = [*stored, text.write(executor)] if text else stored
    return count_job(sources, out, settings, work)(executor)


class BuildNgram(_Build):
    """Build a model from texts, or from what `WriteDataset` or `CountNgrams` wrote."""

    kind = layout.KIND

    @accepts(NgramSettings, PrepareSettings)
    def __init__(self, out: PathLike, **settings: Unpack[types.NgramKeywords]) -> None:
        """`out` is the folder to write."""
        super().__init__(check_model_folder(out), settings)
        self._settings = settings_among(NgramSettings, settings)

    def _job(
        self, files: list[str], stored: list[Stored], reading: PrepareSettings, work: Folder
    ) -> Job[Stored]:
        return ngram_job([*stored, *files], self._out, self._settings, reading, work)
