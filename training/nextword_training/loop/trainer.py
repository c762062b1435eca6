"""Lightning's trainer, set to run a loop that does its own logging and checkpoints."""

import logging
import warnings
from contextlib import closing
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from nextword.settings import to_dict
from nextword_training.distributed.group import Ranks
from nextword_training.loop.module import TrainingLoop


class _JoinedRanks(LightningEnvironment):
    """Shows ranks that already form a process group to Lightning, as one-device nodes."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._ranks.rank

    def teardown(self) -> None:
        """Keep the launcher's environment variables, which Lightning would delete."""


class _FlatAllReduce(DDPStrategy):
    """DDP without the wrapper, whose hooks would put the all-reduce inside the step's graph."""

    def configure_ddp(self) -> None:
        pass


class _AgreeingTrainer(pl.Trainer):
    """Hands a callback's `should_stop` to the loop, which stops all ranks at the same step."""

    def __init__(self, loop: TrainingLoop, **options: Any) -> None:
        self._training_loop = loop
        super().__init__(**options)

    @property
    def should_stop(self) -> bool:
        return self._training_loop.is_stopping

    @should_stop.setter
    def should_stop(self, is_asked: bool) -> None:
        if is_asked:
            self._training_loop.ask_to_stop()


def _observed(loop: TrainingLoop) -> dict[str, Any]:
    """Return the trainer's options that add the user's callbacks and loggers, and nothing else."""
    callbacks = loop.observers.callbacks

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    loop.save_hyperparameters(to_dict(loop.recipe))
    return {
        "callbacks": list(callbacks),
        "logger": loop.observers.loggers,
        "enable_checkpointing": has(pl.callbacks.Checkpoint),
        "enable_progress_bar": has(pl.callbacks.ProgressBar),
        "enable_model_summary": has(pl.callbacks.ModelSummary),
        # These two make callbacks look at `valid_loss` after a validation, and not after an epoch.
        "check_val_every_n_epoch": None,
        "val_check_interval": loop.pace.validate_every,
    }


def fit(loop: TrainingLoop) -> None:
    ranks, observers = loop.ranks, loop.observers
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    strategy: DDPStrategy | SingleDeviceStrategy = SingleDeviceStrategy(ranks.device)
    if ranks.is_group:
        strategy = _FlatAllReduce(parallel_devices=[ranks.device])
    with warnings.catch_warnings(action="ignore"), closing(loop.report):
        trainer = _AgreeingTrainer(
            loop,
            accelerator=ranks.device.type,
            strategy=strategy,
            devices=1,
            num_nodes=ranks.count,
            plugins=[_JoinedRanks(ranks)],
            max_epochs=-1,
            use_distributed_sampler=False,
            **(_observed(loop) if observers else {"barebones": True}),
        )
        observers.count_steps(trainer, loop.at.step)
        # A resumed run goes on in its own epoch, which callbacks read from the trainer.
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = loop.at.step // loop.batches.steps_per_epoch
        # The loop handles signals itself. Lightning would exit with status 0 on SIGTERM, and would
        # synchronise the device at every step to broadcast it.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
        trainer.fit(loop)
