"""Tabulates and plots the gradient's flow back through time, for several models on one text."""

import csv
import io
import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.loading import load
from nextword.neural.gradient_flow import gradient_norms, spaced_lanes, spectral_radii, useful_reach
from nextword.neural.model import NeuralModel
from nextword.storage.claims import claim
from nextword.storage.folder import Folder, PathLike
from nextword.text.reading import read_lines
from nextword.text.settings import ReadSettings
from nextword_training.logs.run_log import CHART
from nextword_training.settings import DiagnoseSettings

TABLE = "gradient-flow.csv"
_WARM_TOKENS = 20
_MOST_CHARACTERS = 1_000_000  # of the text; the samples lie within them


@dataclass(frozen=True)
class Diagnosis:
    name: str
    model: NeuralModel
    norms: NDArray[np.float64]  # by distance, from 0
    spectral_radii: list[list[float]]  # by layer and gate

    @property
    def reach(self) -> int:
        return useful_reach(self.norms)


def diagnose(
    models: Sequence[PathLike],
    text: PathLike,
    out: PathLike,
    settings: DiagnoseSettings | None = None,
    reading: ReadSettings | None = None,
) -> list[Diagnosis]:
    """Write one chart and one table for `models` into the folder `out`."""
    settings, lines, size = settings or DiagnoseSettings(), [], 0
    for batch in read_lines(text, reading or ReadSettings()):
        lines += [line[:_MOST_CHARACTERS] for line in batch]
        if (size := size + sum(map(len, batch))) > _MOST_CHARACTERS:
            break
    results = [_diagnose(os.fspath(model), lines, settings) for model in models]
    table = io.StringIO()
    writer = csv.writer(table)
    # A spreadsheet would run a header that begins with one of these as a formula.
    names = [f"./{r.name}" if r.name[0] in "=+-@" else r.name for r in results]
    writer.writerow(["distance", *names])
    writer.writerows(
        [k, *row] for k, row in enumerate(zip(*(r.norms for r in results), strict=True))
    )
    folder = Folder.at(out)
    with claim(folder, "diagnosis"):
        folder.write_bytes(TABLE, table.getvalue().encode())
        folder.write_bytes(CHART, chart({result.name: result.norms for result in results}))
    return results


def _diagnose(name: str, lines: list[str], settings: DiagnoseSettings) -> Diagnosis:
    model = load(name)
    if not isinstance(model, NeuralModel):
        raise UserError(f"{name} has no gradients; give a model that `nextword train` made.")
    ids, needed = model.codec.encode(lines).ids, settings.distance + 2
    if len(ids) < needed:
        raise UserError(
            f"The text has {len(ids):,} tokens, and --distance {settings.distance} needs "
            f"{needed}; give a longer text or a shorter distance."
        )
    lanes = spaced_lanes(ids, min(len(ids), needed + _WARM_TOKENS), settings.samples)
    network = model.network.padded(1).double().eval()  # a copy with room for vanishing gradients
    norms = gradient_norms(network.requires_grad_(False), lanes, settings.distance)
    return Diagnosis(name, model, norms, spectral_radii(model.network))


def chart(curves: dict[str, NDArray[np.float64]]) -> bytes:
    """A PNG of the norms against the distance, with a dot at the end of each one's reach."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(7, 4.4), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xlabel="distance k, in tokens", ylabel="‖∂J(t) / ∂h(t−k)‖")
    lines, labels = [], []
    for name, norms in curves.items():
        shown, reach = np.where(norms > 0, norms, np.nan), useful_reach(norms)
        lines += axes.semilogy(shown, marker="o", markevery=[reach])
        labels.append(f"{name}: reaches {reach}".replace("$", r"\$"))
    axes.legend(lines, labels)
    axes.grid(alpha=0.3)
    with warnings.catch_warnings(action="ignore"):  # of a name's letters that the font lacks
        figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
