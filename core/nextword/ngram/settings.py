"""What can be chosen when counting n-grams and when estimating a model from the counts."""

from dataclasses import dataclass
from typing import Literal, get_args

from nextword.errors import UserError, unknown_name
from nextword.settings import setting

MAX_ORDER = 32
DEFAULT_ORDER = 5

Smoothing = Literal["kneser-ney", "witten-bell", "katz", "add-delta", "stupid-backoff", "mle"]


@dataclass(frozen=True, kw_only=True)
class CountSettings:
    order: int | None = setting(
        None, f"words in the longest n-gram (default: {DEFAULT_ORDER}, or all that counts hold)"
    )
    vocab_size: int | None = setting(
        None, "keep this many words, the markers among them; the rest count as <unk>", metavar="N"
    )
    vocab_min_count: int | None = setting(None, "count rarer words as <unk>", metavar="N")
    shard_tokens: int = setting(
        1 << 19, "tokens in a shard, which bounds a worker's memory", metavar="N"
    )

    def __post_init__(self) -> None:
        if self.order is not None and not 1 <= self.order <= MAX_ORDER:
            raise UserError(f"order={self.order}; choose an order from 1 to {MAX_ORDER}.")
        for name, least in (("vocab_size", 4), ("vocab_min_count", 1), ("shard_tokens", 1)):
            value = getattr(self, name)
            if value is not None and value < least:
                raise UserError(f"{name}={value}; give {least} or more.")


@dataclass(frozen=True, kw_only=True)
class NgramSettings(CountSettings):
    smoothing: Smoothing = setting("kneser-ney", "how unseen n-grams get their probability")
    min_counts: tuple[int, ...] = setting(
        (1,),
        "by order, the least count of an n-gram that is kept; the last holds for higher orders",
        metavar="1,1,2",
    )
    delta: float = setting(1.0, "what add-delta adds to each count", metavar="X")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothing not in get_args(Smoothing):
            raise unknown_name("smoothing", self.smoothing, get_args(Smoothing))
        if not 1e-12 <= self.delta <= 1e12:
            raise UserError(f"delta={self.delta}; give 1e-12 to 1e12, or use mle smoothing.")
        counts, shown = list(self.min_counts), ",".join(map(str, self.min_counts))
        if not counts or counts[0] < 1 or counts != sorted(counts):
            raise UserError(
                f"min_counts={shown}; give counts of 1 or more that never fall, such as 1,1,2."
            )
        if self.order is not None and len(counts) > self.order:
            raise UserError(f"min_counts={shown}; give at most {self.order}, one for each order.")

    def min_count(self, order: int) -> int:
        return self.min_counts[min(order, len(self.min_counts)) - 1]
