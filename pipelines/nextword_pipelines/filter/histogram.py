"""A histogram of the kept and dropped documents' scores, as text and as a picture."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


@contextmanager
def chart(picture: io.BytesIO, **labels: str) -> Iterator[Any]:
    """Yield axes to draw on, and then write them to `picture` as PNG."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    yield (axes := figure.add_subplot(**labels))
    axes.legend()
    figure.savefig(picture, format="png", dpi=120)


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
        name, picture = cutoffs["by"].replace("_", " "), io.BytesIO()
        scale = "log" if name == "perplexity" else "linear"
        with chart(picture, xlabel=name, ylabel="documents", xscale=scale) as axes:
            everything = np.add(self.kept, self.dropped)
            axes.stairs(everything, self.edges, fill=True, color="#c9ccd4", label="dropped")
            axes.stairs(self.kept, self.edges, fill=True, color="#3552d1", label="kept")
            for cut in (cutoffs["min"], cutoffs["max"]):
                if cut is not None and self.edges[0] <= cut <= self.edges[-1]:
                    axes.axvline(cut, color="#c2500f", linestyle="--", label=f"cut at {cut:.4g}")
        return picture.getvalue()
