"""Finds the settings that suit a model and a text, in a few passes over the text's beginning."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.adapting.cache import Cache, Tracer, blend
from nextword.errors import UserError
from nextword.progress import Progress
from nextword.query.primitives import Predictor
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import AdaptSettings

TUNED_TOKENS = {"cache": 32_000, "dynamic": 16_000}
_RUN = 5  # lines in a row that tell one text from another, though single lines may well recur
_WEIGHTS = np.round(np.geomspace(0.001, 0.9, 80), 3)


class _Ladder(NamedTuple):
    """The values that a setting may take: its default, times a power of `factor`."""

    factor: float
    lowest: int
    highest: int


_CACHE = {"cache_sharpness": _Ladder(1.4, -4, 4), "cache_recency": _Ladder(1.6, -3, 2)}
_DYNAMIC = {"dynamic_rate": _Ladder(2, -6, 3), "dynamic_decay": _Ladder(2.5, -2, 2)}


def tuned(
    model: Predictor,
    text: tuple[Ids, NDArray[np.int64]],
    settings: AdaptSettings,
    fixed: Collection[str],
    is_stream: bool,
) -> AdaptSettings:
    """Return `settings` with better values for those that are not `fixed`."""
    if settings.adapt == "dynamic":

        def dynamic_loss(trial: AdaptSettings) -> float:
            learner = model.learner(trial, is_stream)
            assert learner
            try:
                return _loss(learner(*text))
            except UserError:  # the weights have diverged
                return 1e30

        return _descend(dynamic_loss, settings, _DYNAMIC, fixed)

    traced = list(Tracer(model, is_stream)(*text))
    ids, logprobs, keys = map(np.concatenate, zip(*traced, strict=True))
    weights = [settings.cache_weight] if "cache_weight" in fixed else _WEIGHTS.tolist()

    @cache
    def best_weight(trial: AdaptSettings) -> tuple[float, float]:
        chances = Cache(trial).read(ids, keys)
        return min((_loss(blend(logprobs, chances, weight)), weight) for weight in weights)

    settings = _descend(lambda trial: best_weight(trial)[0], settings, _CACHE, fixed)
    return replace(settings, cache_weight=best_weight(settings)[1])


def _loss(logprobs: Logprobs) -> float:
    """Leave out the first quarter, where little has been learned yet, and impossible tokens."""
    later = logprobs[len(logprobs) // 4 :]
    return -float(later[later > -np.inf].sum(dtype=np.float64))


def _descend(
    loss: Callable[[AdaptSettings], float],
    settings: AdaptSettings,
    ladders: Mapping[str, _Ladder],
    fixed: Collection[str],
) -> AdaptSettings:
    """Move one setting after another along its ladder, for as long as the loss falls.

    Each result is the lowest point of the parabola through the best rung and its two neighbours.
    """
    found: dict[str, Any] = {}
    with Progress("tune", None, "passes") as progress:

        @cache
        def measured(trial: AdaptSettings) -> float:
            progress.advance(1)
            return loss(trial)

        for name in (name for name in ladders if name not in fixed):
            (factor, lowest, highest), default = ladders[name], getattr(settings, name)
            rungs = [
                replace(settings, **{name: default * factor**power})
                for power in range(lowest, highest + 1)
            ]
            at, shift = -lowest, 0.0
            for step in (-1, 1):
                while 0 <= at + step < len(rungs) and (
                    measured(rungs[at + step]) < measured(rungs[at])
                ):
                    at += step
            if 0 < at < len(rungs) - 1:
                below, best, above = map(measured, rungs[at - 1 : at + 2])
                shift = (below - above) / (2 * (below + above - 2 * best) or 1)
            settings = rungs[at]
            found[name] = float(f"{getattr(settings, name) * factor**shift:.2g}")
    return replace(settings, **found)


class Overlap:
    """Watches whether a text that is being read repeats the tuning text."""

    def __init__(self, tuning: Sequence[str]) -> None:
        self._length, self._last = min(_RUN, sum(map(bool, map(str.strip, tuning)))), list[str]()
        self._tuning = self._runs(tuning)
        self._last, self._read, self._shared = [], 0, set[tuple[str, ...]]()

    def _runs(self, lines: Sequence[str]) -> set[tuple[str, ...]]:
        kept = [*self._last, *filter(None, map(str.strip, lines))]
        self._last = kept[max(len(kept) - self._length + 1, 0) :]
        return set(zip(*(kept[at:] for at in range(self._length)), strict=False))

    def is_large_with(self, lines: Sequence[str]) -> bool:
        """Read on, and return whether over half of the shorter text is also in the other."""
        runs = self._runs(lines)
        self._read += len(runs)
        self._shared |= runs & self._tuning
        return 2 * len(self._shared) > min(len(self._tuning), self._read)
