"""`run`: every stage in turn, from a corpus to three registered models and their comparison."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.loading import load
from nextword.ngram.settings import CountSettings, NgramSettings
from nextword.progress import note
from nextword.registry.store import MlflowUnavailableError
from nextword.reports import dataset_report
from nextword.settings import as_list
from nextword.storage.claims import claim
from nextword.storage.dataset import Dataset
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder, PathLike
from nextword_cli.comparison import Comparison, Result
from nextword_cli.job_file import JOB_FILE, job_text
from nextword_cli.tracked import (
    begun_copy,
    check_registry_options,
    has_begun,
    pinned_to,
    publish,
    train_and_register,
)
from nextword_pipelines.count import count
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_serving.pinned_text import NoFairTextError
from nextword_serving.registration import record
from nextword_training.recipes.named import requested_values
from nextword_training.request import read_left_out, record_left_out
from nextword_training.settings import TrainSettings
from nextword_training.vocabulary import vocabulary_limits

KIND = "run"
REGISTERED = ("ngram", "lstm", "mixture")

_CLOSING_SECONDS = 3.5  # loading, sampling and MLflow, besides the scoring and the copying
_COPY_RATE = 7e7  # bytes a second; the n-gram model goes into the mixture, and both are registered


def run(
    corpus: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    preparing: PrepareSettings | None = None,
    ngram: NgramSettings | None = None,
    training: TrainSettings | None = None,
    name: str | None = None,
    promote: bool = False,
    executor: Executor | None = None,
    started: float | None = None,
) -> list[Result]:
    """Write `dataset`, `counts`, `ngram`, `lstm` and `mixture` in `out`, skipping what is there.

    Both models get the vocabulary that `training` asks for. Its `max_minutes` covers every stage,
    counted from `started`, a `time.time()`. With `name`, the models are registered as
    `NAME-ngram`, `NAME-lstm` and `NAME-mixture`. The request itself is written to `job.toml`.
    """
    started, training, root = started or time.time(), training or TrainSettings(), Folder.at(out)
    ngram = ngram or NgramSettings()
    check_registry_options(name, promote)
    requested = preparing or PrepareSettings()
    preparing = _for_both_models(requested, training)
    _check_settings(ngram, training)
    job = {"corpus": [os.fspath(each) for each in as_list(corpus)], "out": root.uri, "name": name}
    with _claimed(root):
        dataset = prepare(corpus, root / "dataset", preparing, executor=executor)
        root.write_bytes(JOB_FILE, job_text(job | {"promote": promote}, requested, ngram, training))
        note(dataset_report(dataset.stored.root.uri, dataset.stored) + "\n")
        if copy := name and begun_copy(dataset, str(root / "lstm"), training):
            dataset = Dataset.open(copy)
        left_out = _left_out(dataset, root, training, name)
        _build_ngram(dataset, left_out, root, ngram, training, executor)
        results = _train_and_compare(dataset, left_out, root, training, started)
        return [_published(result, name, promote) for result in results]


def _check_settings(ngram: NgramSettings, training: TrainSettings) -> None:
    """Refuse before the first stage what the later ones would refuse whatever the corpus."""
    if ngram.vocab_size or ngram.vocab_min_count:
        raise UserError("Both models share one vocabulary; limit it in the training settings.")
    requested_values(training.recipe, training.set)
    if training.init:
        from nextword_training.job import open_parent  # which imports torch

        open_parent(training)


def _for_both_models(preparing: PrepareSettings, training: TrainSettings) -> PrepareSettings:
    """Hold out both splits for the comparison, and use the ids of any --init model."""
    if preparing.hold_out == "auto":
        preparing = replace(preparing, hold_out="missing")
    try:
        return replace(preparing, like=preparing.like or training.init)
    except UserError as error:
        raise UserError(f"--init prepares the text with --like. {error}") from None


@contextmanager
def _claimed(root: Folder) -> Iterator[None]:
    """A run that is refused before it has a dataset leaves no new folder behind."""
    is_new = not root.exists()
    with claim(root, KIND):
        try:
            yield
        except UserError:
            if is_new and not (root / "dataset").exists("manifest.json"):
                root.delete()
            raise


def _left_out(dataset: Dataset, root: Folder, training: TrainSettings, name: str | None) -> LeftOut:
    """Return the text pinned to the three names, which both models must skip.

    A training that has begun keeps what it began with, whether or not MLflow answered at the time.
    """
    earlier = read_left_out(root)
    if not (name or earlier) or has_begun(dataset, str(root / "lstm"), training):
        return earlier
    names = [f"{name}-{model}" for model in REGISTERED if name]
    record_left_out(root, left_out := replace(pinned_to(names), is_searched_first=True))
    return left_out


def _build_ngram(
    dataset: Dataset,
    left_out: LeftOut,
    root: Folder,
    settings: NgramSettings,
    training: TrainSettings,
    executor: Executor | None,
) -> None:
    size, min_count = vocabulary_limits(dataset, training)
    counting = CountSettings(
        order=settings.order,
        vocab_size=size,
        vocab_min_count=min_count,
        shard_tokens=settings.shard_tokens,
    )
    count(dataset.stored.root.uri, root / "counts", counting, executor=executor, left_out=left_out)
    model = build_ngram(str(root / "counts"), root / "ngram", settings, executor=executor)
    note(f"The {model.order}-gram model of {len(model.vocabulary):,} words is in {root / 'ngram'}.")


def _train_and_compare(
    dataset: Dataset, left_out: LeftOut, root: Folder, training: TrainSettings, started: float
) -> list[Result]:
    ngram, out = load(str(root / "ngram")), str(root / "lstm")
    assert ngram.stored is not None
    comparison = Comparison(dataset, len(ngram.vocabulary), training.max_minutes)
    comparison.rehearse(ngram)
    closing = _CLOSING_SECONDS + comparison.seconds + ngram.stored.size_bytes / _COPY_RATE
    # Reserve time for the comparison by back-dating `started`. Lowering `max_minutes` would change
    # the training's fingerprint, and it would not resume.
    train_and_register(dataset, out, training, started=started - closing, left_out=left_out)
    return comparison.results(ngram, load(out), root, training.seed)


def _published(result: Result, name: str | None, promote: bool) -> Result:
    if name is not None:
        name = f"{name}-{result.model}"
        try:
            version = publish(result.path, name, promote=promote)
        except NoFairTextError as error:
            # The text of an --init model is known only under the name that it is a version of, so
            # the LSTM may be comparable where the mixture is not.
            if result.model != "mixture":
                raise
            note(f"The mixture is not promoted. {error}")
            version = publish(result.path, name)
        result = replace(result, registered=version.uri)
    figures = {"perplexity": result.perplexity, "bits_per_byte": result.bits_per_byte}
    try:
        record(result.path, {f"{result.split}_{k}": v for k, v in figures.items() if v is not None})
    except MlflowUnavailableError as error:
        note(f"The figures of {result.path} are not recorded. {error}")
    return result
