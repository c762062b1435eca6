"""The kinds of stored folder: each one's facts, its report, and what opens it as a model."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from nextword import reports
from nextword.errors import SetupError, UserError
from nextword.model import LanguageModel
from nextword.storage import facts
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored, open_stored


class Kind(NamedTuple):
    facts: type[Any]
    report: Callable[[str, Stored], str]  # given the name that the user knows the folder by
    opener: str | None = None  # of a model; it is imported on first use, as torch takes a second


KINDS = {
    "dataset": Kind(facts.DatasetFacts, reports.dataset_report),
    "counts": Kind(facts.CountFacts, reports.counts_report),
    "filtered": Kind(facts.FilteredFacts, reports.listed_facts),
    "mixture": Kind(facts.MixtureFacts, reports.listed_facts, "mixture.model:MixtureModel.open"),
    "neural": Kind(
        facts.NeuralFacts, reports.listed_facts, "neural.cpu.inference:PackedModel.open"
    ),
    "neural-quantized": Kind(
        facts.NeuralFacts, reports.listed_facts, "neural.int8.model:Int8Model.open"
    ),
    "ngram-probing": Kind(
        facts.NgramFacts, reports.ngram_report, "ngram.binary.probing_model:ProbingModel.open"
    ),
    "ngram-quantized": Kind(
        facts.NgramFacts, reports.ngram_report, "ngram.quantized.model:QuantizedModel"
    ),
    "ngram": Kind(facts.TreeFacts, reports.ngram_report, "ngram.tree.model:NgramModel"),
}


def open_model(location: PathLike | Folder) -> LanguageModel:
    """Open a model folder, which is fetched first if it is in an object store."""
    stored = open_stored(location, *(name for name, kind in KINDS.items() if kind.opener))
    try:
        opener = resolve_name(f"nextword.{KINDS[stored.manifest.kind].opener}")
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{stored.root} is a {stored.manifest.kind} model, which needs the package "
            f"{error.name}; install nextword-core's extra `neural`, or the whole of nextword. "
            "The copy that `nextword convert --quantize` makes needs neither."
        ) from None
    return opener(stored.on_disk())


def report(location: str, stored: Stored) -> str:
    """Describe a stored folder for people."""
    if (kind := KINDS.get(stored.manifest.kind)) is None:
        raise UserError(f"{location} is of the kind {stored.manifest.kind!r}; upgrade nextword.")
    stored.facts(kind.facts)
    return kind.report(location, stored)
