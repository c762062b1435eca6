"""Finds the scores at which a share of the documents, or a number of tokens, is reached."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextword.arrays.percentiles import DigitCounts, count_digits, locate, running_counts
from nextword.executor import Executor
from nextword.storage.folder import Folder
from nextword_pipelines.filter.band import Bands
from nextword_pipelines.filter.scoring import Fields
from nextword_pipelines.filter.settings import FilterSettings

TRIED_SHARES = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)  # of the tokens
_LARGEST = float(np.finfo(np.float32).max)  # JSON holds no infinity
_SIGN = 1 << 31


class Rank(NamedTuple):
    """A position among one model's documents or tokens, sorted by score. The best is at 1."""

    model: int
    unit: str  # "documents" or "tokens"
    place: int


@dataclass(frozen=True)
class Scores:
    """The stored figures of each chunk.

    Ranks are found without a sort. A score is turned into a 32-bit key with the same order. One
    pass counts the keys' upper 16 bits, and a second counts the lower 16 where a wanted rank falls.
    """

    folder: Folder
    by: str
    is_rounded: bool  # whether the ranked figures have one decimal

    def read(self, chunk: int) -> Fields:
        return self.folder.read_arrays(f"scores-{chunk}.arrow")

    def write(self, chunk: int, fields: Fields, units: Sequence[str]) -> dict[str, DigitCounts]:
        """Store the figures, and return the counts of their upper digits by model and unit."""
        self.folder.write_arrays(f"scores-{chunk}.arrow", fields)
        models = np.flatnonzero(np.bincount(fields["model"] + 1)[1:]).tolist()
        return {f"{m} {unit}": self._digits(fields, m, unit) for m in models for unit in units}

    def ranked(self, fields: Fields) -> NDArray[np.float64]:
        """Return the figures that bands apply to: NaN for a document that takes no part."""
        return np.where(fields["overlap"], np.nan, fields[self.by].astype(np.float64))

    def lower_digits(self, wanted: list[tuple[int, str, int]], chunk: int) -> list[DigitCounts]:
        fields = self.read(chunk)
        return [self._digits(fields, *each) for each in wanted]

    def _digits(
        self, fields: Fields, model: int, unit: str, upper: int | None = None
    ) -> DigitCounts:
        figures = self.ranked(fields)
        rows = np.flatnonzero((fields["model"] == model) & ~np.isnan(figures))
        bits = figures[rows].clip(-_LARGEST, _LARGEST).astype(np.float32).view(np.int32)
        keys = (bits ^ (bits >> 31 | -_SIGN)).view(np.uint32)  # which sort as the floats do
        return count_digits(keys, upper, fields["tokens"][rows] if unit == "tokens" else None)


def _figure_of(upper: int, lower: int = 0) -> float:
    key = upper << 16 | lower
    return float(np.uint32(key - _SIGN if key >= _SIGN else 2 * _SIGN - 1 - key).view(np.float32))


@dataclass(frozen=True)
class Ranking:
    scores: Scores
    digits: list[dict[str, DigitCounts]]  # what `Scores.write` returned for each chunk

    def _running(self, model: int, unit: str) -> NDArray[np.int64]:
        return running_counts(chunk.get(f"{model} {unit}", "") for chunk in self.digits)

    def total(self, model: int, unit: str) -> int:
        return int(self._running(model, unit)[-1])

    def resolve(
        self, bands: Bands, settings: FilterSettings, executor: Executor
    ) -> tuple[Bands, list[float | None]]:
        """Turn percentiles and budgets into scores. Also return the cuts that `tune` will try.

        A band has the scores above its low percentile and up to its high one, so that bands never
        overlap. A budget ends below the first score whose documents do not all fit.
        """
        labels, models = settings.parsed_labels(), range(len(bands))
        shares = [*(settings.percentiles or ()), *labels.ends * labels.are_percentiles]
        shares = [share for share in shares if 0 < share < 100 and not settings.has_table]
        budgets = [settings.budget] if settings.budget else []
        if settings.tune:
            tried = (math.ceil(share * self.total(0, "tokens")) for share in TRIED_SHARES)
            budgets = [*(size for size in tried if size < (settings.budget or math.inf)), *budgets]
        ranks = [self._percentile(model, share) for model in models for share in shares]
        ranks += [Rank(model, "tokens", size + 1) for model in models for size in budgets]
        figures = self._figures_at([r for r in ranks if r.place <= self.total(*r[:2])], executor)

        def start(model: int, share: float) -> float:
            return math.nextafter(figures[self._percentile(model, share)], math.inf)

        def cut(model: int, size: int) -> float | None:
            beyond = figures.get(Rank(model, "tokens", size + 1))
            return None if beyond is None else math.nextafter(beyond, -math.inf)

        resolved = {}
        for model, (name, band) in enumerate(bands.items()):
            if shares and self.total(model, "documents"):
                band = band.at_percentiles(settings, partial(start, model))
            resolved[name] = replace(band, max=cut(model, budgets[-1])) if budgets else band
        return resolved, list(dict.fromkeys(cut(0, size) for size in budgets))

    def _percentile(self, model: int, share: float) -> Rank:
        place = math.ceil(Fraction(str(share)) * self.total(model, "documents") / 100)
        return Rank(model, "documents", max(place, 1))

    def _figures_at(self, ranks: Iterable[Rank], executor: Executor) -> dict[Rank, float]:
        """Return the exact figure at each rank, from one pass over the stored scores."""
        places = {rank: locate(self._running(*rank[:2]), rank.place) for rank in ranks}
        wanted = [(rank.model, rank.unit, upper) for rank, (upper, _) in places.items()]
        task, chunks = partial(self.scores.lower_digits, wanted), range(len(self.digits))
        found: Any = executor.map("rank", task, chunks, self.scores.folder) if wanted else []
        figures = {
            rank: _figure_of(upper, locate(running_counts(counts), place)[0])
            for (rank, (upper, place)), *counts in zip(places.items(), *found, strict=True)
        }
        return {r: round(x, 1) if self.scores.is_rounded else x for r, x in figures.items()}

    def extent(self, tail_share: float) -> tuple[float, float] | None:
        """Return the range of the finite scores without that share at each end, or None."""
        running = running_counts(
            counts for chunk in self.digits for key, counts in chunk.items() if "documents" in key
        )
        first, last = int(running[0x0100]), int(running[0xFE00])  # about -1e38 and 1e38
        tail = int((last - first) * tail_share)
        low, high = (locate(running, rank)[0] for rank in (first + tail + 1, last - tail))
        return (_figure_of(low), _figure_of(high + 1)) if last > first else None
