"""A user's Lightning callbacks and loggers, and how the loop keeps them informed."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from nextword.errors import UserError

if TYPE_CHECKING:
    import pytorch_lightning as pl
    from pytorch_lightning.loggers import Logger


class Observers:
    def __init__(
        self,
        callbacks: pl.Callback | Iterable[pl.Callback] | None = None,
        logger: Logger | Iterable[Logger] | None = None,
    ) -> None:
        self.callbacks, self.loggers = _listed(callbacks), _listed(logger)
        if self:
            import pytorch_lightning as pl  # only now, since it takes seconds

            kinds = [(self.callbacks, pl.Callback), (self.loggers, pl.loggers.Logger)]
            for given, kind in kinds:
                for wrong in (each for each in given if not isinstance(each, kind)):
                    raise UserError(
                        f"{wrong!r} is not a {kind.__name__} of pytorch_lightning; give one. "
                        "The classes of the `lightning` package are different ones."
                    )

    def __bool__(self) -> bool:
        return bool(self.callbacks or self.loggers)

    def count_steps(self, trainer: pl.Trainer, steps: int) -> None:
        """Set `trainer.global_step`, as Lightning counts only the steps of its own optimisers."""
        trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = steps

    def log(self, module: pl.LightningModule, metrics: dict[str, float]) -> None:
        if self and metrics:
            trainer = module.trainer
            trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})
            for logger in self.loggers if trainer.is_global_zero else ():
                logger.log_metrics(metrics, trainer.global_step)

    def before_validation(self, module: pl.LightningModule) -> None:
        self._call(module, "on_validation_start", "on_validation_epoch_start")

    def after_validation(self, module: pl.LightningModule, metrics: dict[str, float]) -> None:
        self.log(module, metrics)
        self._call(module, "on_validation_epoch_end", "on_validation_end")

    def _call(self, module: pl.LightningModule, *hooks: str) -> None:
        for hook in hooks if self else ():
            for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
                getattr(callback, hook)(module.trainer, module)

    def state(self) -> dict[str, Any]:
        """Return the callbacks' states for a checkpoint, as far as JSON and tensors hold them."""
        states = {}
        for callback in self.callbacks:
            with suppress(TypeError):
                states[callback.state_key] = json.dumps(callback.state_dict(), default=_tagged)
        return {"callbacks": states} if states else {}

    def restore(self, facts: dict[str, Any]) -> None:
        for callback in self.callbacks:
            text = facts.get("callbacks", {}).get(callback.state_key, "{}")
            if state := json.loads(text, object_hook=_untagged):
                callback.load_state_dict(state)


def _listed(given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if is_many else [given] if given else []


def _tagged(value: object) -> dict[str, Any]:
    if not isinstance(value, torch.Tensor):
        raise TypeError(value)
    return {"__tensor__": value.tolist()}


def _untagged(value: dict[str, Any]) -> Any:
    return torch.tensor(value["__tensor__"]) if "__tensor__" in value else value
