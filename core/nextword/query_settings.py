"""What a caller can ask of `eval`, `suggest` and `generate`."""

from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.settings import setting

Context = Literal["sentence", "stream"]


def require_at_least(least: float, **values: float | None) -> None:
    """Refuse, by name, a value that is below `least` or is not a number. None passes."""
    for name, value in values.items():
        if value is not None and not value >= least:
            raise UserError(f"{name}={value}; give {least} or more.")


@dataclass(frozen=True, kw_only=True, slots=True)
class EvalSettings:
    context: Context = setting(
        "sentence", "start each sentence afresh, or carry the state through the text"
    )
    top_k: int | None = setting(
        None, "also report top-K accuracy, and keystrokes saved by K suggestions", metavar="K"
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class SuggestSettings:
    k: int = setting(5, "how many suggestions", metavar="N")
    prefix: str = setting("", "what has been typed of the next word", metavar="P")
    words: int = setting(1, "words in each suggestion, found by beam search", metavar="N")
    whole_words: bool = setting(False, "join a character or subword model's tokens into words")


@dataclass(frozen=True, kw_only=True, slots=True)
class Sampling:
    """The temperature applies first, then `top_k`, then `top_p`."""

    seed: int | None = setting(None, "the same seed gives the same text", metavar="S")
    max_tokens: int = setting(200, "stop a sentence that has not ended by then", metavar="N")
    temperature: float = setting(1.0, "lower is tamer; 0 is greedy", metavar="T")
    top_k: int | None = setting(None, "draw among the K likeliest tokens", metavar="K")
    top_p: float | None = setting(
        None, "draw among the fewest tokens that hold this share of the probability", metavar="P"
    )
    greedy: bool = setting(False, "always take the likeliest token")
    skip_unknown: bool = setting(False, "never draw the unknown word")

    def __post_init__(self) -> None:
        require_at_least(0, seed=self.seed, temperature=self.temperature)
        require_at_least(1, max_tokens=self.max_tokens, top_k=self.top_k)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UserError(f"top_p={self.top_p}; give a value above 0 and at most 1.")
