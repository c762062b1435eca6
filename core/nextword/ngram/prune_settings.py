"""What can be chosen when pruning a finished n-gram model."""

from dataclasses import dataclass
from typing import Literal, get_args

from nextword.errors import UserError, unknown_name
from nextword.settings import setting

Ranking = Literal["stolcke", "steady"]


@dataclass(frozen=True, kw_only=True)
class PruneSettings:
    threshold: float | None = setting(
        None,
        "drop each n-gram whose loss raises perplexity by less than this share, such as 3e-8",
        metavar="X",
    )
    max_ngrams: int | None = setting(
        None, "keep the N most useful n-grams, the unigrams among them", metavar="N"
    )
    order: int | None = setting(None, "first drop all longer n-grams", metavar="N")
    ranking: Ranking | None = setting(
        None,
        "stolcke weighs contexts as SRILM does; steady gives better models, Kneser-Ney above all "
        "(default: stolcke with --threshold, steady with --max-ngrams)",
    )

    @property
    def chosen_ranking(self) -> Ranking:
        """Published thresholds are SRILM's, so by default they mean what they mean there."""
        return self.ranking or ("steady" if self.threshold is None else "stolcke")

    def __post_init__(self) -> None:
        if (self.threshold, self.max_ngrams, self.order) == (None, None, None):
            raise UserError(
                "There is nothing to prune by; give --threshold, --max-ngrams or --order."
            )
        if self.threshold is not None and self.max_ngrams is not None:
            raise UserError("--threshold and --max-ngrams both set the size; give one of them.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"threshold={self.threshold}; give a share from 0 to 1, such as 3e-8.")
        if self.ranking not in (None, *get_args(Ranking)):
            raise unknown_name("ranking", str(self.ranking), get_args(Ranking))
        if self.order is not None and self.order < 1:
            raise UserError(f"order={self.order}; give 1 or more.")
