"""Adds a model to MLflow's registry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nextword.errors import UserError
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.registry.lineage import VERSION_TAG, record_lineage
from nextword.registry.names import (
    CHALLENGER,
    CHAMPION,
    Version,
    alias_numbers,
    check_name,
    find_registered,
    list_versions,
)
from nextword.registry.runs import MODEL_TAG, Runs, active_run_id, record_inputs
from nextword.registry.store import TAKEN, connect, store_exists, tolerating
from nextword.registry.tags import as_tags, tag_key
from nextword.storage.folder import PathLike
from nextword.storage.manifest import Stored
from nextword.text.reading import all_lines
from nextword_serving import pinned_text
from nextword_serving.mlflow_model.packaging import ARTIFACT, upload_model
from nextword_serving.promotion import was_weighed

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

KIND_TAG = "nextword.kind"


@dataclass(frozen=True)
class Registration:
    version: Version
    aliases: tuple[str, ...]
    is_new: bool

    def __str__(self) -> str:
        verb = "Registered" if self.is_new else "Already registered as"
        aliases = f" ({', '.join(self.aliases)})" if self.aliases else ""
        return f"{verb} {self.version.uri}{aliases}."


def register(
    model: PathLike, name: str, *, text: PathLike | None = None, reuse: bool = False
) -> Registration:
    """Add any model as a new version: the champion if it is the first, else the challenger.

    A first registration pins a text to the name for `promote`: `text`, or else the held-out text
    of the model's dataset. With `reuse`, a version with the same content is returned, not repeated.
    """
    check_name(name)
    given = None if text is None else all_lines(text)
    loaded = load(model)
    stored = _stored(loaded)
    with connect() as client:
        versions = list_versions(client, name)
        same = [v for v in versions if v.tags.get(tag_key(MODEL_TAG)) == stored.content_fingerprint]
        is_new = not (reuse and same)
        version = _create_version(client, loaded, name, given, versions) if is_new else same[-1]
        number = int(version.version)
        aliases = alias_numbers(client.get_registered_model(name))
        # A registration that was killed may have left the newest version without its alias.
        is_newest = is_new or same[-1] is versions[-1]
        is_settled = number in aliases.values() or was_weighed(Version(name, number))
        if CHAMPION not in aliases or (is_newest and not is_settled):
            alias = CHALLENGER if CHAMPION in aliases else CHAMPION
            client.set_registered_model_alias(name, alias, str(number))
            aliases[alias] = number
    held = tuple(alias for alias, holder in aliases.items() if holder == number)
    return Registration(Version(name, number), held, is_new)


def record(model: PathLike, metrics: Mapping[str, float]) -> None:
    """Add figures to the model's MLflow run, which is created if it has none."""
    stored = _stored(load(model))
    with connect() as client:
        run = _run_of(Runs(client, active_run_id()), stored)
        for key, value in metrics.items():
            if run.data.metrics.get(key) != value:
                client.log_metric(run.info.run_id, key, value, synchronous=True)


def attach(model: LanguageModel, folder: PathLike) -> None:
    """Add a folder of plots and tables to the model's MLflow run, if it has one."""
    if store_exists():
        with connect() as client:
            stored, runs = _stored(model), Runs(client, active_run_id())
            if run := runs.find(MODEL_TAG, stored.content_fingerprint, stored.root):
                client.log_artifacts(run.info.run_id, str(folder), Path(folder).absolute().name)


def _stored(model: LanguageModel) -> Stored:
    if model.stored is None:
        raise UserError(
            "Only a stored model can be registered, and not a user's history or a model in "
            "memory; give the model's folder."
        )
    return model.stored


def _run_of(runs: Runs, stored: Stored) -> Run:
    """The run that trained or recorded this content, or else a new one."""
    manifest, content, client = stored.manifest, stored.content_fingerprint, runs.client
    run = runs.find(MODEL_TAG, content, stored.root) or runs.create(
        Path(stored.root.uri).name, {MODEL_TAG: content}
    )
    if run.info.status == "RUNNING":
        record_inputs(client, run.info.run_id, manifest.settings, manifest.info.get("dataset", {}))
        record_lineage(runs, run, stored)
        client.set_terminated(run.info.run_id)
    return run


def _create_version(
    client: MlflowClient,
    model: LanguageModel,
    name: str,
    text: list[str] | None,
    earlier: Sequence[ModelVersion],
) -> ModelVersion:
    stored = _stored(model)
    stored.verify()
    run = _run_of(runs := Runs(client, active_run_id()), stored)
    upload_model(client, run.info.run_id, model)
    if find_registered(client, name) is None:
        pin = pinned_text.pin(client, run, text, model)
        with tolerating(TAKEN):
            client.create_registered_model(name, tags=as_tags(pin))
    tags = {
        MODEL_TAG: stored.content_fingerprint,
        KIND_TAG: stored.manifest.kind,
        **pinned_text.mark_seen(client, run, name, model, earlier),
        **record_lineage(runs, run, stored),
    }
    source = f"{run.info.artifact_uri}/{ARTIFACT}"
    version = client.create_model_version(name, source, run.info.run_id, tags=as_tags(tags))
    client.set_tag(run.info.run_id, VERSION_TAG, Version(name, int(version.version)).uri)
    return version
