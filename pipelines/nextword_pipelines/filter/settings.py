"""The options of `filter` and `select`."""

import math
import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from nextword.errors import UserError
from nextword.ngram.settings import MAX_ORDER
from nextword.settings import PathLike, setting
from nextword.text.settings import ReadSettings
from nextword_pipelines.prepare.codec_settings import CodecSettings

Metric = Literal["bits_per_byte", "perplexity", "cross_entropy_difference", "random"]


class Labels(NamedTuple):
    names: list[str]
    ends: list[float]  # of each band but the last
    are_percentiles: bool


@dataclass(frozen=True, kw_only=True)
class BandSettings(ReadSettings):
    """What a document is, and which are kept."""

    lines: bool = setting(False, "make each line a document")
    min: float | None = setting(None, "keep documents that score at least this", metavar="X")
    max: float | None = setting(None, "keep documents that score at most this", metavar="X")
    percentiles: tuple[float, ...] | None = setting(
        None, "keep this band of all documents; 0,30 is the best 30%", metavar="LOW,HIGH"
    )
    budget: int | None = setting(
        None, "keep the best documents that fit in this many tokens", metavar="TOKENS", least=1
    )
    tune: PathLike | None = setting(
        None, "held-out text; keep the share whose model predicts it best", metavar="FILE"
    )
    tune_order: int = setting(4, "the order of the models of --tune", least=1, most=MAX_ORDER)
    exclude: tuple[str, ...] = setting(
        (), "evaluation text; drop the documents that overlap it (may be repeated)", metavar="FILE"
    )
    overlap_words: int = setting(
        10, "the shortest run of shared words that is an overlap", least=2, most=1000
    )
    labels: str | None = setting(
        None,
        "name each document's band in the field bucket, as in head:340,middle:520,tail or "
        "head:30%,middle:60%,tail",
        metavar="NAME:END,NAME",
    )
    field_prefix: str = setting("", "put before the names of the added fields", metavar="P")

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = [self.exclude] if isinstance(self.exclude, str) else self.exclude
        object.__setattr__(self, "exclude", tuple(map(os.fspath, paths)))
        if sum(self._bands()) > 1:
            raise UserError(
                "Give one band: --min and --max, --percentiles, or --budget and --tune."
            )
        if self.min is not None and self.max is not None and self.min > self.max:
            raise UserError(f"min={self.min} is above max={self.max}, so nothing fits; swap them.")
        band = self.percentiles
        if band is not None and not (len(band) == 2 and 0 <= band[0] < band[1] <= 100):
            shown = ",".join(f"{value:g}" for value in band)
            raise UserError(f"percentiles={shown}; give two rising values from 0 to 100, as 0,30.")
        self.parsed_labels()

    def _bands(self) -> list[bool]:
        has_limit = (self.min, self.max) != (None, None)
        return [has_limit, self.percentiles is not None, bool(self.budget or self.tune)]

    @property
    def has_band(self) -> bool:
        return any(self._bands())

    def parsed_labels(self) -> Labels:
        if self.labels is None:
            return Labels([], [], False)
        *bounded, last = (item.strip().partition(":") for item in self.labels.split(","))
        names, signs = [name for name, _, _ in [*bounded, last]], self.labels.count("%")
        try:
            ends = [float(end.removesuffix("%")) for _, _, end in bounded]
        except ValueError:
            ends = []
        low, high = (0, 100) if signs else (-math.inf, math.inf)
        is_rising = all(a < b for a, b in pairwise([low, *ends, high]))
        if not (ends and is_rising and all(names)) or last[1] or signs not in (0, len(ends)):
            raise UserError(
                f"labels={self.labels}; give names with rising ends and a last name with none, "
                "as in head:340,middle:520,tail or head:30%,middle:60%,tail."
            )
        return Labels(names, ends, bool(signs))


@dataclass(frozen=True, kw_only=True)
class FilterSettings(BandSettings):
    """With no band, every document is kept."""

    by: Metric | None = setting(
        None,
        "default: cross_entropy_difference with --against, perplexity with --normalize, and "
        "otherwise bits_per_byte",
    )
    cutoffs: PathLike | None = setting(
        None,
        "reuse the band of an earlier run: its folder or its cutoffs.json; or take percentiles "
        "from CCNet's cutoff.csv",
        metavar="PATH",
    )
    against: PathLike | None = setting(
        None, "a model of general text, whose cross-entropy is subtracted", metavar="GENERAL"
    )
    tokenizer: str | None = setting(
        None,
        "the tokenizer of an ARPA or KenLM file (default: that of its side file, or whitespace)",
        metavar="T",
    )
    normalize: Literal["ccnet", "datatrove", "data-juicer"] | None = setting(
        None, "give this tool's perplexity: normalise as it does, and score a document whole"
    )
    model_field: str | None = setting(
        None, "the field whose value takes the place of {} in MODEL", metavar="NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_from_table = self.has_table and self.percentiles is not None
        if self.cutoffs is not None and self.has_band and not is_from_table:
            raise UserError("Give one band: --cutoffs brings its own.")
        if self.has_table and not (is_from_table or self.parsed_labels().are_percentiles):
            raise UserError(
                f"{self.cutoffs} is a table of percentiles; say which to use, as with "
                "--percentiles 0,30 or --labels head:30%,middle:60%,tail."
            )
        if self.by == "cross_entropy_difference" and not self.against:
            raise UserError("The cross-entropy difference needs a second model; give --against.")
        if self.model_field and self.lines:
            raise UserError("A line has no fields; leave out --lines or --model-field.")
        if self.tune and (self.model_field or self.normalize):
            raise UserError("--tune goes with neither --model-field nor --normalize; leave it out.")

    @property
    def has_table(self) -> bool:
        return str(self.cutoffs).lower().endswith(".csv")

    @property
    def metric(self) -> Metric:
        alone: Metric = "perplexity" if self.normalize else "bits_per_byte"
        return self.by or ("cross_entropy_difference" if self.against else alone)


@dataclass(frozen=True, kw_only=True)
class SelectSettings(BandSettings, CodecSettings):
    """With no band, a document is kept if it is likelier under the in-domain model."""

    order: int = setting(2, "the order of the two models that rank", least=1, most=MAX_ORDER)
    vocab_min_count: int = setting(
        2, "both models count the rarer words of the in-domain text as <unk>", least=1
    )
