"""The held-out text that a name's versions are compared on, kept among MLflow's artifacts."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.ngram.tree.model import NgramModel
from nextword.progress import note
from nextword.registry.lineage import MEMBERS_TAG
from nextword.registry.names import download, find_registered
from nextword.registry.runs import MODEL_TAG
from nextword.registry.store import connect, location, store_exists
from nextword.registry.tags import tag_key
from nextword.scoring import span_counts
from nextword.storage.dataset import Dataset
from nextword.storage.decontaminate import occur_in_train
from nextword.storage.manifest import fingerprint_of
from nextword.text.reading import document_lines
from nextword.text.settings import ReadSettings

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

TEXT_TAG = "nextword.pinned_text"  # on a name: the artifact, a JSON list of lines
_UNKNOWN_TAG = "nextword.training_text_unknown"  # on a version that may have seen any of them
_SEEN_TAG = "nextword.pinned_lines_seen"  # on a version: a JSON list of the rows it trained on


class NoFairTextError(UserError):
    """The name has no pinned text that the versions can be compared on."""


def pinned_lines(name: str) -> list[str]:
    """The text that training under `name` must leave out; none before its first registration."""
    if not store_exists():
        return []
    with connect() as client:
        registered = find_registered(client, name)
        return [] if registered is None else _lines(registered)


def _origins(
    model: LanguageModel, lines: Sequence[str] = ()
) -> Iterator[Dataset | NgramModel | str]:
    """Yield each text that a model learned from, in a form that can be searched if possible.

    That is a dataset that is still there and unchanged, or a model that lists every n-gram of its
    text. Failing both, it is the fingerprint of the model that holds the text. A dataset in which
    `lines` were skipped is not yielded.
    """
    if isinstance(model, MixtureModel):
        for member in model.models:
            yield from _origins(member, lines)
        return
    assert model.stored is not None
    settings, inputs = model.stored.manifest.settings, model.stored.manifest.inputs
    is_from_text = inputs.get("sources") == [] and not settings.get("pretokenized")
    if isinstance(model, NgramModel) and is_from_text and max(settings["min_counts"]) == 1:
        yield model
        return
    info = model.stored.manifest.info
    for lineage in info.get("datasets") or [info.get("dataset", {})]:
        if fingerprint_of(list(lines)) not in lineage.get("left_out", ()):
            yield _unchanged_dataset(lineage) or model.stored.content_fingerprint
    if parent := inputs.get("initial model"):
        yield parent


def _unchanged_dataset(lineage: dict[str, str]) -> Dataset | None:
    with suppress(KeyError, UserError, OSError):
        if (dataset := Dataset.open(lineage["uri"])).fingerprint == lineage["fingerprint"]:
            return dataset
    return None


def _may_have_counted(model: NgramModel, lines: Sequence[str]) -> NDArray[np.bool_]:
    """Whether the model lists all of each line's n-grams, as it must if it counted the line."""
    reading = ReadSettings(split_sentences=model.stored.manifest.settings["split_sentences"])
    sentences = [document_lines(line, reading) for line in lines]
    ids, offsets, _, _ = model.codec.encode([*chain.from_iterable(sentences)])
    place = np.arange(len(ids)) - np.repeat(offsets[:-1], np.diff(offsets))
    is_unlisted = model.matched_orders(ids, offsets) < np.minimum(place + 2, model.order)
    return span_counts(is_unlisted, offsets[np.cumsum([0, *map(len, sentences)])]) == 0


def pin(
    client: MlflowClient, run: Run, text: list[str] | None, model: LanguageModel
) -> dict[str, str]:
    """Store `text`, or else the dataset's held-out text, and return the new name's tags.

    Sentences that the first version trained on are dropped. Kept, they would favour it for ever,
    as every later version is trained without them.
    """
    datasets = [origin for origin in _origins(model) if isinstance(origin, Dataset)]
    held_out = (
        dataset.held_out_lines(split) for dataset in datasets for split in ("test", "valid")
    )
    lines = next(filter(None, held_out), list[str]()) if text is None else text
    for dataset in datasets:
        lines = list(compress(lines, ~occur_in_train(dataset, lines)))
    if text is not None and not lines:
        raise UserError("--text has no sentence that the model was not trained on; give another.")
    if not lines:
        return {}
    note(
        f"Copying {len(lines):,} held-out sentences to MLflow at {location()}, to compare this "
        "name's versions on. Anyone who can read the run's artifacts can read them."
    )
    return {TEXT_TAG: _store(client, run, lines)}


def mark_seen(
    client: MlflowClient, run: Run, name: str, model: LanguageModel, earlier: Sequence[ModelVersion]
) -> dict[str, str]:
    """Return tags that say which pinned sentences a new version was trained on, if that is known.

    A model whose text cannot be searched is known only if it is one of the `earlier` versions or
    their members, or is the first, for which the text was pinned.
    """
    lines = _lines(client.get_registered_model(name))
    known = {  # a member has seen no more than its mixture has
        fingerprint: version
        for version in earlier
        if tag_key(_UNKNOWN_TAG) not in version.tags
        for tag in (MEMBERS_TAG, MODEL_TAG)
        for fingerprint in version.tags.get(tag_key(tag), "").split(", ")
    }
    is_seen = np.zeros(len(lines), bool)
    for origin in _origins(model, lines):
        if isinstance(origin, Dataset):
            is_seen |= occur_in_train(origin, lines)
        elif isinstance(origin, NgramModel):
            is_seen |= _may_have_counted(origin, lines) & bool(earlier)
        elif origin in known:
            is_seen[_seen_rows(known[origin])] = True
        elif earlier:
            return {_UNKNOWN_TAG: "true"}
    if len(rows := np.flatnonzero(is_seen)) == 0:
        return {}
    note(
        f"This model was trained on {len(rows):,} of the {len(lines):,} sentences pinned to "
        f"{name}, or knows all their n-grams; `promote` will not count those."
    )
    return {_SEEN_TAG: _store(client, run, rows.tolist())}


def unseen_lines(registered: RegisteredModel, versions: Sequence[ModelVersion]) -> list[str]:
    """The pinned sentences that none of `versions` was trained on."""
    lines = _lines(registered)
    if not lines:
        raise NoFairTextError(
            f"No text is pinned to {registered.name}, as its first version had no held-out text; "
            "give --text FILE."
        )
    is_unseen = np.ones(len(lines), bool)
    for version in versions:
        if tag_key(_UNKNOWN_TAG) in version.tags:
            raise NoFairTextError(
                f"Version {version.version} of {registered.name} may have been trained on the "
                "pinned text, as nothing records its text; give --text "
                "FILE with text that neither version has seen."
            )
        is_unseen[_seen_rows(version)] = False
    if 2 * is_unseen.sum() < len(lines):
        raise NoFairTextError(
            f"Most of the text pinned to {registered.name} was trained on by a version to be "
            f"compared; give --text FILE, or train with --name {registered.name} to leave it out."
        )
    return list(compress(lines, is_unseen))


def _seen_rows(version: ModelVersion) -> list[int]:
    return _fetch(version.tags.get(tag_key(_SEEN_TAG)))


def _lines(registered: RegisteredModel) -> list[str]:
    return _fetch(registered.tags.get(tag_key(TEXT_TAG)))


def _store(client: MlflowClient, run: Run, values: list[str] | list[int]) -> str:
    artifact = f"pinned/{fingerprint_of(values)}.json"
    client.log_text(run.info.run_id, json.dumps(values, ensure_ascii=False, indent=0), artifact)
    return f"{run.info.artifact_uri}/{artifact}"


def _fetch(uri: str | None) -> list[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return json.loads(download(uri, scratch).read_bytes()) if uri else []
