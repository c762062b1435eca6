"""What can be chosen when pruning a finished n-gram model."""

from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.settings import PathLike, Settings, setting

Ranking = Literal["stolcke", "steady"]

_SIZES = ("threshold", "max_ngrams", "max_bytes")


@dataclass(frozen=True, kw_only=True)
class PruneSettings(Settings):
    threshold: float | None = setting(
        None,
        "drop each n-gram whose loss raises perplexity by less than this share, such as 3e-8",
        metavar="X",
        least=0,
        most=1,
    )
    max_ngrams: int | None = setting(
        None, "keep the N most useful n-grams, the unigrams among them", metavar="N"
    )
    max_bytes: int | None = setting(
        None,
        "keep the most useful n-grams with which the written model takes at most N bytes",
        metavar="N",
        least=1,
    )
    quantize: bool = setting(
        False, "write a quantised model, in which --max-bytes holds about four times the n-grams"
    )
    vocabulary: PathLike | None = setting(
        None, "first drop all words but those in this word list or lexicon", metavar="FILE"
    )
    order: int | None = setting(None, "first drop all longer n-grams", metavar="N", least=1)
    ranking: Ranking | None = setting(
        None,
        "stolcke weighs contexts as SRILM does; steady gives better models, Kneser-Ney above all "
        "(default: stolcke with --threshold, else steady)",
    )

    @property
    def chosen_ranking(self) -> Ranking:
        """Published thresholds are SRILM's, so by default they mean what they mean there."""
        return self.ranking or ("steady" if self.threshold is None else "stolcke")

    @property
    def is_by_worth(self) -> bool:
        return any(getattr(self, name) is not None for name in _SIZES)

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = [name for name in _SIZES if getattr(self, name) is not None]
        if not sizes and self.order is None and self.vocabulary is None:
            raise UserError(
                "There is nothing to prune by; give --threshold, --max-ngrams, --max-bytes, "
                "--order or --vocabulary."
            )
        if len(sizes) > 1:
            first, second = (name.replace("_", "-") for name in sizes[:2])
            raise UserError(f"--{first} and --{second} both set the size; give one of them.")
