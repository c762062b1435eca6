"""`train`: from a dataset to a stored neural model, resumed if it was begun before."""

import errno
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from nextword.arrays.memory import keep_freed_memory
from nextword.neural.gradient_flow import gradient_norms, spaced_lanes
from nextword.neural.model import NeuralModel, save_network
from nextword.neural.network import Network
from nextword.progress import note
from nextword.settings import from_dict, to_dict
from nextword.storage.claims import check_claimable
from nextword.storage.decontaminate import LeftOut
from nextword.storage.folder import Folder, PathLike
from nextword.storage.manifest import Stored, open_stored
from nextword.storage.output import CHECKPOINT, Output, work_folders
from nextword_training import hardware
from nextword_training.corpus import Datasets
from nextword_training.diagnose import chart
from nextword_training.distributed.cores import sharing_cores
from nextword_training.distributed.group import Ranks, join_ranks, usable_gpus
from nextword_training.distributed.launch import launch
from nextword_training.distributed.place import launched_place
from nextword_training.distributed.signals import StopRequest, on_stop_signals, stop_error
from nextword_training.job import KIND, Job
from nextword_training.logs.report import Report, duration, perplexity
from nextword_training.logs.run_log import CHART, SAMPLES, RunLog
from nextword_training.loop.checkpoint import Checkpoint
from nextword_training.loop.observers import Observers
from nextword_training.loop.pace import Pace
from nextword_training.loop.schedule import Position
from nextword_training.loop.streams import SKIPPED
from nextword_training.loop.validation import Validation
from nextword_training.recipes.settings import Recipe
from nextword_training.request import (
    note_replacement,
    read_left_out,
    record_left_out,
    record_request,
    refuse_changed_request,
)
from nextword_training.settings import TrainSettings
from nextword_training.step import Step


def train(
    dataset: Datasets,
    out: PathLike | Folder,
    settings: TrainSettings | None = None,
    *,
    weights: Sequence[float] = (),
    left_out: LeftOut = LeftOut(),
    callbacks: Any = None,
    logger: Any = None,
    started: float | None = None,
) -> Stored:
    """Train into `out`. `started` is the `time.time()` from which `max_minutes` counts.

    Several datasets are read in the shares `weights`. The sentences `left_out` are skipped; a run
    that resumes keeps those that it began with. `callbacks` and `logger` are Lightning's.

    Under torchrun or srun, call it on every rank. Ctrl-C and SIGTERM save a checkpoint, or
    after the last step the model, and then raise KeyboardInterrupt and SystemExit(143).
    """
    started, settings, root = started or time.time(), settings or TrainSettings(), Folder.at(out)
    observers = Observers(callbacks, logger)

    def resolve() -> Job:
        return Job(dataset, settings, weights)

    if not launched_place() and (devices := settings.devices or usable_gpus()) > 1:
        corpus = resolve().corpus
        _ = corpus.words  # Choosing the words refuses a mistake before any rank starts.
        check_claimable(root, KIND)
        order = {"dataset": [each["uri"] for each in corpus.lineages], "out": root.uri}
        more = {"weights": list(weights), "left_out": left_out, "started": started}
        more |= {"callbacks": observers.callbacks, "logger": observers.loggers}
        launch(devices, order | more | {"settings": settings})
        return open_stored(root, KIND)
    with join_ranks() as ranks, ExitStack() as stack:
        what = "their dataset, initial model or settings"
        job = ranks.agreed(resolve, lambda job: (job.request, job.inputs), what)
        return _Run(job, root, ranks, stack, observers).complete(started, left_out)


class _Run:
    """One rank's part. Rank 0 alone touches the output folder."""

    def __init__(
        self, job: Job, root: Folder, ranks: Ranks, stack: ExitStack, observers: Observers
    ) -> None:
        self.job, self.ranks, self.observers, self._stack = job, ranks, observers, stack
        self.lineage = job.corpus.facts["dataset"]
        self.output = Output(
            root, KIND, job.request, job.inputs, keep_if_refused=True, origins=job.origins
        )
        self.log: RunLog | None = None
        self._stop = StopRequest()

    def complete(self, started: float, left_out: LeftOut) -> Stored:
        with on_stop_signals(self._stop.hear), self._logging_failure():
            self.job.leave_out(self.ranks.from_first(lambda: self._left_out(left_out)))
            self.ranks.agreed(lambda: self.job.corpus.words)
            begun = self.ranks.from_first(self._begin)
            if isinstance(begun, Stored):
                return begun
            recipe = from_dict(Recipe, begun.facts["recipe"])
            with hardware.explaining_memory(recipe, self.ranks):
                network, info = self._fit(recipe, begun, started)
                self._check_text()
                stored = self.ranks.from_first(lambda: self._commit(network, recipe, info, started))
        if self._stop.number:
            raise stop_error(self._stop.number)
        return stored

    def _left_out(self, asked: LeftOut) -> LeftOut:
        is_resuming = not self.job.settings.restart and self.output.scratch.exists(CHECKPOINT)
        return read_left_out(self.output.scratch) if is_resuming else asked

    def _check_text(self) -> None:
        self.ranks.agreed(self.job.corpus.check)

    def _begin(self) -> Stored | Checkpoint:
        """The finished model, the last checkpoint, or one without tensors for a new run."""
        job, output, restart = self.job, self.output, self.job.settings.restart
        request, recipe = job.request | job.inputs, job.choose_recipe(self.ranks)
        check_claimable(output.root, KIND)
        if not restart:
            refuse_changed_request(output.root, output.scratch, request)
        self._stack.enter_context(output)
        log = RunLog(output.root, output.fingerprint, restart=restart and not output.finished)
        if output.finished:
            settings = output.finished.manifest.settings
            log.update(settings=settings, dataset=self.lineage, status="finished")
            note(f"{output.root} is already trained.")
            return output.finished
        for folder in work_folders(output.root) if restart else ():
            folder.delete()
        note_replacement(output.root, request)
        record_request(output.scratch, request)
        record_left_out(output.scratch, left_out := job.corpus.left_out)
        if (skipped := job.corpus.sentences_left_out) is None:
            note(f"Leaving out {len(left_out.lines):,} pinned sentences wherever they occur.")
        elif skipped:
            note(f"Left out {skipped:,} of the training sentences, as they are pinned.")
        padding = 16 if self.ranks.device.type == "cuda" else 1
        fresh = Checkpoint({"recipe": to_dict(recipe), "padding": padding}, {})
        checkpoint = Checkpoint.read(output.scratch) or fresh
        self.log, settings = log, job.request | checkpoint.facts["recipe"]
        log.update(settings=settings, dataset=self.lineage, status="running")
        return checkpoint

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.log:
                has_failed = isinstance(error, Exception) and not self._stop.number
                with suppress(OSError):  # which would hide the error that stopped the run
                    self.log.update(status="failed" if has_failed else "interrupted")
            raise

    def _fit(
        self, recipe: Recipe, begun: Checkpoint, started: float
    ) -> tuple[Network, dict[str, Any]]:
        from nextword_training.loop.module import TrainingLoop  # Lightning takes seconds to import
        from nextword_training.loop.trainer import fit

        job, ranks, settings = self.job, self.ranks, self.job.settings
        keep_freed_memory(of_any_size=True)
        result = job.first_network(recipe)
        batches = job.corpus.batches(recipe, ranks.rank, ranks.count)
        network = result.padded(begun.facts["padding"]).to(ranks.device)
        network.compute_dtype = torch.bfloat16 if recipe.precision == "bf16" else None
        validation, per_epoch = None, batches.steps_per_epoch
        if job.corpus.has("valid"):
            validation = Validation(network, recipe, job.corpus.stream("valid"), ranks)
        step_tokens = len(batches.stream) // per_epoch
        parameters = sum(weight.numel() for weight in result.parameters())
        if self.log:
            note(
                f"Training a {recipe.summary} of "
                f"{parameters:,} parameters and {len(result.embedding):,} words on "
                f"{hardware.describe_devices(ranks)}, in {recipe.precision}."
            )
        scheduled = math.ceil(recipe.epochs * per_epoch) if recipe.epochs else 2**62
        most_steps = min(scheduled, settings.max_steps or scheduled)
        if begun.groups:
            at = Position(**begun.facts["position"])
            if self.log:
                note(f"Resuming from step {at.step:,}.")
        else:
            at = Position(
                last_step=most_steps,
                is_planned=settings.max_minutes is None,
                seconds=ranks.from_first(lambda: time.time() - started),
            )
        own_lanes = len(batches.own_lanes(recipe.lanes))
        counts = torch.from_numpy(job.corpus.words.counts)
        loop = TrainingLoop(
            step=Step(network, recipe, ranks, own_lanes, counts),
            batches=batches,
            validation=validation,
            at=at,
            pace=Pace(
                budget_seconds=settings.max_minutes and 60 * settings.max_minutes,
                validate_every=recipe.validate_every or min(max(per_epoch, 50), 5000),
                validation_steps=validation.tokens / step_tokens / 3 if validation else 0,
                closing_validations=4 if recipe.calibrate else 1,
                most_steps=most_steps,
            ),
            report=Report(self.log, per_epoch, step_tokens),
            seed=settings.seed,
            checkpoint_seconds=settings.checkpoint_seconds,
            save=lambda now: self._save(Checkpoint(begun.facts | now.facts, now.groups)),
            stop=self._stop,
            observers=self.observers,
        )
        if begun.groups:
            loop.restore(begun.groups)
            self.observers.restore(begun.facts)
            begun.groups.clear()
        self._stop.can_wait = True
        with sharing_cores(ranks.device):
            fit(loop)
        if loop.stop_signal:
            if self.log:
                note(f"Stopped at step {at.step:,}; run the same command to go on.")
            raise stop_error(loop.stop_signal)
        valid_loss = loop.finish()
        result.take_weights(network.weights())
        figure = valid_loss and perplexity(valid_loss)
        return result, job.facts(result, recipe, at.step, at.step / per_epoch, figure)

    def _save(self, checkpoint: Checkpoint) -> None:
        """Every rank calls this. A run that has been told to stop has no time for checksums."""
        if not self.ranks.from_first(lambda: self._stop.number):
            self._check_text()
        self.ranks.from_first(lambda: self._write(checkpoint))

    def _write(self, checkpoint: Checkpoint) -> None:
        """Training outlasts an object store that is away, unless it has been told to stop."""
        assert self.log is not None
        try:
            self.log.flush()
            checkpoint.write(self.output.scratch)
        except OSError as error:
            if self.output.root.is_local or self._stop.number or error.errno != errno.EIO:
                raise
            note(f"A checkpoint was not saved, and training goes on until the next: {error}")

    def _commit(
        self, network: Network, recipe: Recipe, info: dict[str, Any], started: float
    ) -> Stored:
        assert self.log is not None
        codec, output = self.job.corpus.words.codec, self.output
        output.settings |= to_dict(recipe)
        files = save_network(network, codec, output.data)
        files |= self.job.corpus.support(info["epochs"], self.job.origins, output.data)
        self._illustrate(NeuralModel(network, codec), self.log.folder)
        stored = output.commit(files, info, recipe.format_version)
        self.log.update(status="finished")
        figure = info["valid_perplexity"]
        note(
            f"Trained {output.root} for {info['steps']:,} steps ({info['epochs']:.4g} epochs) in "
            f"{duration(time.time() - started)}"
            + (f"; validation perplexity {figure:.1f}." if figure else ".")
        )
        return stored

    def _illustrate(self, model: NeuralModel, folder: Folder) -> None:
        """Sample text and a small chart of the gradient's flow, for tracking to upload."""
        samples = "".join(f"{model.generate(seed=seed)}\n" for seed in range(3))
        folder.write_bytes(SAMPLES, samples.encode())
        ids = self.job.corpus.stream("train").of_epoch(0, 0).read(0, 2000)
        lanes = spaced_lanes(np.where(ids == SKIPPED, model.network.eos_id, ids), 50, 8)
        norms = gradient_norms(model.network, lanes, 40)
        folder.write_bytes(CHART, chart({model.network.config.family: norms}))
