"""A histogram of the kept and dropped documents' scores, as text and as a picture."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword_pipelines.filter.chart import BLUE, GREY, Axis, Chart

_BINS = 20
_BAR_COLUMNS = 40
TAIL_SHARE = 0.001  # of the documents at each end: they go in the outer bins, off the scale


def bin_edges(extent: tuple[float, float] | None, by: str) -> list[float]:
    """Return edges between two scores. Perplexity gets a log scale."""
    spread = np.geomspace if by == "perplexity" else np.linspace
    return spread(*(extent or (1.0, 2.0)), _BINS + 1).tolist()


def bin_counts(figures: NDArray[np.float64], edges: list[float]) -> list[int]:
    bins = np.searchsorted(edges[1:-1], figures[~np.isnan(figures)], "right")
    return np.bincount(bins, minlength=_BINS).tolist()


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    kept: list[int]
    dropped: list[int]

    def to_text(self) -> str:
        scale = _BAR_COLUMNS / max(*np.add(self.kept, self.dropped), 1)
        return "\n".join(
            f"{edge:10.4g}  {'#' * int(np.ceil(kept * scale))}{'.' * int(np.ceil(dropped * scale))}"
            f" {kept + dropped:,}"
            for edge, kept, dropped in zip(self.edges, self.kept, self.dropped, strict=False)
        )

    def to_png(self, cutoffs: dict[str, Any]) -> bytes:
        totals, name = np.add(self.kept, self.dropped).tolist(), cutoffs["by"].replace("_", " ")
        across = Axis(name, self.edges[0], self.edges[-1], is_log=name == "perplexity")
        chart = Chart(across, Axis("documents (blue: kept, grey: dropped)", 0, max(*totals, 1)))
        for ends, total, kept in zip(pairwise(self.edges), totals, self.kept, strict=True):
            chart.bar(*ends, total, GREY)
            chart.bar(*ends, kept, BLUE)
        for cut in (cutoffs["min"], cutoffs["max"]):
            if cut is not None and across.low <= cut <= across.high:
                chart.mark(cut, f"cut at {cut:.4g}")
        return chart.to_png()
