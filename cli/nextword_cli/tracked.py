"""Chains a training or a diagnosis with MLflow: leave pinned text out, track, register, promote.

torch is imported only once the options have been checked.
"""

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from nextword.errors import UserError
from nextword.progress import note
from nextword.registry.names import CHAMPION, Version, check_name
from nextword.registry.store import MlflowUnavailableError
from nextword.settings import as_list
from nextword.storage.dataset import Dataset
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import MANIFEST, Stored
from nextword.storage.output import Output
from nextword.text.settings import ReadSettings
from nextword_serving import promotion
from nextword_serving.pinned_text import pinned_lines
from nextword_serving.registration import attach, register
from nextword_training.distributed.place import is_first_rank
from nextword_training.logs.run_log import read_run
from nextword_training.logs.tracking import tracking
from nextword_training.settings import DiagnoseSettings, TrainSettings

if TYPE_CHECKING:
    from nextword_training.diagnose import Diagnosis


def check_registry_options(name: str | None, promote: bool) -> None:
    """Refuse a wrong name or option before any work is done."""
    if name is not None:
        check_name(name)
    elif promote:
        raise UserError("--promote needs a name to promote under; add --name NAME.")


def train_and_register(
    dataset: PathLike | Sequence[PathLike],
    out: PathLike,
    settings: TrainSettings,
    *,
    weights: Sequence[float] = (),
    name: str | None = None,
    promote: bool = False,
    callbacks: Any = None,
    logger: Any = None,
    started: float | None = None,
    left_out: LeftOut = LeftOut(),
) -> Stored:
    """`nextword_training.train.train` with MLflow around it. Every rank of a job may call this."""
    started = started or time.time()
    check_registry_options(name, promote)
    from nextword_training.distributed.group import join_ranks
    from nextword_training.train import train

    with join_ranks() as ranks:
        if name is not None:  # rank 0 alone asks MLflow
            left_out = ranks.from_first(lambda: pinned_to([name]))
            dataset = ranks.from_first(lambda: begun_copy(dataset, out, settings)) or dataset
        options: dict[str, Any] = {"left_out": left_out, "callbacks": callbacks, "logger": logger}
        with tracking(out) if is_first_rank() else nullcontext():
            stored = train(dataset, out, settings, weights=weights, started=started, **options)
    if name is not None and is_first_rank():
        publish(out, name, promote=promote)
    return stored


def begun_copy(
    given: PathLike | Sequence[PathLike], model: PathLike, settings: TrainSettings
) -> str | None:
    """Return `MODEL-dataset` if it is a copy of the dataset, and this training began on it.

    Release 0.1 wrote such a copy without the pinned text, and its trainings must still resume.
    """
    copy, datasets = f"{Folder.at(model)}-dataset", as_list(given)
    if len(datasets) != 1 or not Folder.at(copy).exists(MANIFEST):
        return None
    earlier = Dataset.open(copy)
    origin = earlier.stored.manifest.inputs.get("dataset")
    is_of_this = origin == Dataset.open(datasets[0]).fingerprint
    return copy if is_of_this and has_begun(earlier, model, settings) else None


def diagnose_and_attach(
    models: Sequence[PathLike],
    text: PathLike,
    out: PathLike,
    settings: DiagnoseSettings | None = None,
    reading: ReadSettings | None = None,
) -> list["Diagnosis"]:
    """`nextword_training.diagnose.diagnose`, whose files also go to each model's MLflow run."""
    from nextword_training.diagnose import TABLE, diagnose
    from nextword_training.logs.run_log import CHART

    results = diagnose(models, text, out, settings, reading)
    note(f"Wrote {CHART} and {TABLE} to {out}.")
    try:
        for result in results if Folder.at(out).is_local else []:
            attach(result.model, out)
    except MlflowUnavailableError as error:
        note(f"They were not added to the models' runs. {error}")
    return results


def pinned_to(names: Sequence[str]) -> LeftOut:
    try:
        return LeftOut([pinned_lines(name) for name in names])
    except MlflowUnavailableError as error:
        note(f"Training without looking for pinned text to leave out. {error}")
        return LeftOut()


def publish(model: PathLike, name: str, *, promote: bool = False) -> Version:
    """Register a model and try to promote it, each only once however often this is called."""
    try:
        registration = register(model, name, reuse=True)
    except MlflowUnavailableError as error:
        raise MlflowUnavailableError(
            f"{os.fspath(model)} is saved but not registered. {error}"
        ) from error
    note(str(registration))
    version = registration.version
    if promote and CHAMPION not in registration.aliases and not promotion.was_weighed(version):
        note(str(promotion.promote(name, version.number)))
    return version


def has_begun(dataset: Dataset, model: PathLike, settings: TrainSettings) -> bool:
    """Whether this very request would resume in `model`, or find its work done."""
    run = read_run(model)
    if run is None or (settings.restart and run["status"] != "finished"):
        return False
    from nextword_training.job import KIND, Job

    job = Job(dataset, settings)
    return run["fingerprint"] == Output(model, KIND, job.request, job.inputs).fingerprint
