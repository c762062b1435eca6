"""Our runs in MLflow: their experiment, their parent run and their parameters."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nextword.registry.store import (
    MISSING,
    TAKEN,
    MlflowUnavailableError,
    embedded_database,
    location,
    tolerating,
)
from nextword.storage.folder import Folder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import DatasetInput, Run

MODEL_TAG = "nextword.model"  # on runs and versions: the digest of the model's content

_EXPERIMENT_FILE = "log/.experiment.json"  # in a trained model's folder: where its run is
_PARAMS_PER_BATCH = 100
_PARAM_CHARACTERS = 6000


def active_run_id() -> str | None:
    """Return the run that this thread has started, or that a launcher such as `mlflow run` set."""
    from mlflow import active_run

    run = active_run()
    return run.info.run_id if run else os.environ.get("MLFLOW_RUN_ID")


class Runs:
    """Finds and creates runs. A new one nests under `parent_id`, in that run's experiment."""

    def __init__(self, client: MlflowClient, parent_id: str | None) -> None:
        self.client, self._parent = client, None
        with tolerating(MISSING):  # the run may be in another store
            self._parent = client.get_run(parent_id) if parent_id else None
        self._experiment = self._parent.info.experiment_id if self._parent else _experiment(client)

    def find(self, tag: str, value: str, model: Folder | None = None) -> Run | None:
        """Return the newest run with this tag, here or where the folder `model` was trained."""
        experiments = {self._experiment}
        if model and model.exists(_EXPERIMENT_FILE):
            with suppress(ValueError, LookupError, TypeError):
                experiments.add(json.loads(model.read_bytes(_EXPERIMENT_FILE))[location()])
        query = f"tags.`{tag}` = '{value}'"
        runs = self.client.search_runs(sorted(experiments), query, max_results=1)
        return runs[0] if runs else None

    def create(self, name: str, tags: Mapping[str, str]) -> Run:
        nesting = {"mlflow.parentRunId": self._parent.info.run_id} if self._parent else {}
        return self.client.create_run(self._experiment, run_name=name, tags={**tags, **nesting})


def remember_experiment(model: Folder, run: Run) -> None:
    """Let a later command find the run, whichever experiment is current then."""
    model.write_bytes(_EXPERIMENT_FILE, json.dumps({location(): run.info.experiment_id}).encode())


def record_inputs(
    client: MlflowClient, run_id: str, settings: Mapping[str, Any], dataset: Mapping[str, str]
) -> None:
    """Log the settings as parameters and the dataset (uri, fingerprint) as lineage. Repeatable."""
    from mlflow.entities import Param

    logged = client.get_run(run_id).data.params
    params = [
        Param(key, value[:_PARAM_CHARACTERS])
        for key, value in _flatten({**settings, "dataset": dataset})
        if key not in logged
    ]
    for start in range(0, len(params), _PARAMS_PER_BATCH):
        client.log_batch(run_id, params=params[start : start + _PARAMS_PER_BATCH])
    if dataset:
        client.log_inputs(run_id, [training_input(dataset["uri"], dataset["fingerprint"])])


def training_input(uri: str, digest: str) -> DatasetInput:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    source = Dataset(
        name=Path(uri).name,
        digest=digest,
        source_type=uri.partition(":")[0] if "://" in uri else "local",
        source=json.dumps({"uri": uri}),
    )
    return DatasetInput(source, [InputTag("mlflow.data.context", "training")])


def _experiment(client: MlflowClient) -> str:
    """Return the id of the experiment that `mlflow.set_experiment` or the environment names."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "nextword"
    experiment = None
    if number := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        with tolerating(MISSING):  # it may be of another store
            experiment = client.get_experiment(number)
    if not (experiment := experiment or client.get_experiment_by_name(name)):
        database = embedded_database()
        artifacts = None if database is None else (database.parent / "mlruns").as_uri()
        with tolerating(TAKEN):
            client.create_experiment(name, artifact_location=artifacts)
        experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise MlflowUnavailableError(
            f"The MLflow experiment {experiment.name if experiment else name!r} was deleted; "
            "restore it, or name another one in MLFLOW_EXPERIMENT_NAME."
        )
    return str(experiment.experiment_id)


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
