"""The range of scores that a run keeps, and the files that pass it on to a later run."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.progress import note
from nextword.settings import from_dict
from nextword.storage.folder import Folder, read_file
from nextword.storage.manifest import fingerprint_of, open_stored
from nextword.text.reading import plain_lines
from nextword_pipelines.filter.settings import FilterSettings, Metric

KIND = "filtered"
CUTOFFS_FILE = "cutoffs.json"


@dataclass(frozen=True, kw_only=True)
class Band:
    """Both ends are included. `model` is the fingerprint of what the scores come from."""

    by: Metric
    min: float | None
    max: float | None
    model: str
    labels: tuple[str, ...] = ()
    starts: tuple[float, ...] = ()  # the lowest score with each label but the first

    def keeps(self, figures: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which documents to keep. One without text scores NaN, which fails any limit."""
        is_kept = np.ones(len(figures), bool)
        if self.min is not None:
            is_kept &= figures >= self.min
        if self.max is not None:
            is_kept &= figures <= self.max
        return is_kept

    def label(self, figures: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return each document's place in `labels`, or -1 for none."""
        places = np.searchsorted(self.starts, figures, "right")
        return np.where(np.isnan(figures) | (not self.starts), -1, places)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value != ()}

    def at_percentiles(self, settings: FilterSettings, start: Callable[[float], float]) -> "Band":
        """Resolve the settings' percentiles. `start` gives the lowest score above a percentile."""
        band, labels = self, settings.parsed_labels()
        if settings.percentiles:
            low, high = settings.percentiles
            highest = math.nextafter(start(high), -math.inf) if high < 100 else None
            band = replace(band, min=start(low) if low > 0 else None, max=highest)
        if labels.are_percentiles:
            band = replace(band, starts=tuple(map(start, labels.ends)))
        return band


Bands = dict[str, Band]  # by the name of each model


def recorded(bands: Bands, settings: FilterSettings) -> dict[str, Any]:
    """Return the content of `CUTOFFS_FILE`."""
    first = next(iter(bands.values()))
    if not settings.model_field:
        return first.to_dict()
    models = {name: band.to_dict() for name, band in bands.items()}
    whole = fingerprint_of({name: band.model for name, band in bands.items()})
    return {"by": first.by, "min": None, "max": None, "model": whole, "models": models}


def given_bands(settings: FilterSettings, models: Mapping[str, str]) -> Bands:
    """Return the bands for models with these fingerprints. The corpus's percentiles come later."""
    names, ends, are_percentiles = settings.parsed_labels()
    labels: dict[str, Any] = {"labels": (*names,), "starts": () if are_percentiles else (*ends,)}
    if settings.cutoffs and not settings.has_table:
        earlier = _earlier_bands(settings, models)
        return {name: replace(band, **labels) if names else band for name, band in earlier.items()}
    bands = {
        name: Band(by=settings.metric, min=settings.min, max=settings.max, model=model, **labels)
        for name, model in models.items()
    }
    return _from_table(settings, bands) if settings.cutoffs else bands


def _earlier_bands(settings: FilterSettings, models: Mapping[str, str]) -> Bands:
    place = Folder.at(str(settings.cutoffs))
    file = place if place.info().is_file else open_stored(place, KIND).data / CUTOFFS_FILE
    content = read_file(file.uri, "file of cut-offs")
    try:
        fields = json.loads(content)
        listed = fields.get("models") or dict.fromkeys(models, fields)
        bands = {name: from_dict(Band, band) for name, band in listed.items()}
        if any(len(band.starts) not in (0, len(band.labels) - 1) for band in bands.values()):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{file} holds no cut-offs; give an earlier `filter --out`.") from None
    for name, model in models.items():
        if name not in bands or bands[name].model != model:
            raise UserError(
                f"The cut-offs in {place} belong to another model, --against or --normalize, whose "
                "scores differ; give the same, or find new ones with --percentiles."
            )
        if settings.by not in (None, bands[name].by):
            raise UserError(f"The cut-offs in {place} are for {bands[name].by}; leave out --by.")
    return {name: bands[name] for name in models}


def _from_table(settings: FilterSettings, bands: Bands) -> Bands:
    """CCNet's table has a row for each percentile, and a column for each language."""
    place = str(settings.cutoffs)
    lines = plain_lines(place, settings.encoding)
    delimiter = next((mark for mark in "\t;" if mark in "".join(lines)), ",")
    rows = ([cell.strip('" ') for cell in line.split(delimiter)] for line in lines)
    columns, *body = [row for row in rows if any(row)] or [[]]

    def start(name: str, percentile: float) -> float:
        if name not in columns:
            raise UserError(
                f"{place} has no column {name!r} in its first row; name a column after each model."
            )
        with suppress(ValueError, LookupError):
            row = {float(row[0]): row for row in body}[percentile]
            if len(row) == len(columns) and math.isfinite(value := float(row[columns.index(name)])):
                return value
        raise UserError(
            f"{place} has no number for the percentile {percentile:g} of {name!r}; begin each row "
            "with its percentile, and write numbers as in 1250.5."
        )

    unlisted = [name for name in bands if name not in columns]
    if settings.percentiles or len(unlisted) == len(bands):
        unlisted = []  # so that `start` refuses them
    for name in unlisted:
        note(f"{place} has no column {name!r}, so that model's documents get no label.")
    return {
        name: band if name in unlisted else band.at_percentiles(settings, partial(start, name))
        for name, band in bands.items()
    }
