"""Finds the best cut: builds a model of what each cut keeps, and scores held-out text with it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from nextword.errors import UserError
from nextword.evaluation import evaluate
from nextword.executor import Executor
from nextword.ngram.settings import NgramSettings
from nextword.storage.folder import Folder
from nextword.storage.manifest import Stored
from nextword_pipelines.filter.chart import Axis, Chart
from nextword_pipelines.filter.keeping import DOCUMENTS
from nextword_pipelines.filter.settings import BandSettings
from nextword_pipelines.ngram import store_ngram
from nextword_pipelines.prepare import PrepareSettings

CURVE_FILE = "tuning.png"


class Trial(TypedDict):
    max: float | None
    tokens: int
    share: float
    perplexity: float


def model_of_kept(
    kept: Folder, like: Stored, out: Folder, order: int, settings: BandSettings, executor: Executor
) -> Stored:
    """Build a model of the text that `Keeper` wrote, with the codec of `like`."""
    reading = PrepareSettings(
        like=like.root.uri,
        remove=None if settings.lines else settings.remove,
        split_sentences=settings.split_sentences and not settings.lines,
        keep_empty_lines=settings.keep_empty_lines,
    )
    return store_ngram((kept / DOCUMENTS).uri, out, NgramSettings(order=order), reading, executor)


@dataclass(frozen=True)
class Trials:
    """Every trial has one vocabulary, and unknown words do not count, so perplexities compare."""

    like: Stored
    held_out: list[str]
    settings: BandSettings
    executor: Executor

    def run(
        self,
        cuts: Sequence[float | None],
        write: Callable[[str, float | None, Folder], list[Any]],
        tokens: int,
        scratch: Folder,
    ) -> list[Trial]:
        """Return a trial for each cut that keeps anything. Its files are then deleted."""
        trials = list[Trial]()
        for number, cut in enumerate(cuts, 1):
            work, label = scratch / f"trial-{number}", f"trial {number} of {len(cuts)}"
            if kept := sum(part["kept_tokens"] for part in write(label, cut, work)):
                if not scratch.exists(result := f"trial-{number}.json"):
                    scratch.write_bytes(result, json.dumps(self._perplexity(work)).encode())
                work.delete()
                found = json.loads(scratch.read_bytes(result))
                trials.append(Trial(max=cut, tokens=kept, share=kept / tokens, perplexity=found))
        if not trials:
            raise UserError("No document is left to tune on; check --budget and --exclude.")
        return trials

    def _perplexity(self, work: Folder) -> float:
        settings, executor = self.settings, self.executor
        model = model_of_kept(
            work, self.like, work / "model", settings.tune_order, settings, executor
        )
        task = partial(_known_perplexity, self.held_out)
        return executor.map("evaluate", task, [model.root.uri], work)[0]


def _known_perplexity(lines: list[str], model: str) -> float | None:
    return evaluate(model, lines).perplexity_without_oov


def best_trial(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial["perplexity"])


def curve_png(trials: list[Trial]) -> bytes:
    shares, values = [100 * t["share"] for t in trials], [t["perplexity"] for t in trials]
    across = Axis("share of the tokens kept (%)", shares[0] / 1.2, 1.2 * shares[-1], is_log=True)
    chart = Chart(across, Axis("held-out perplexity", 0.95 * min(values), 1.05 * max(values)))
    chart.curve(shares, values)
    best = best_trial(trials)
    chart.mark(100 * best["share"], f"best: {best['perplexity']:.1f} at {best['share']:.1%}")
    return chart.to_png()
