"""What a caller can ask of `eval`, `suggest` and `generate`."""

from dataclasses import dataclass
from typing import Literal

from nextword.settings import Settings, setting

Context = Literal["sentence", "stream"]
CACHED_TOKENS = 1000  # of a user's history, for which a neural model keeps its states

# `raw` and `block` are no fields below, because the loader inside a model that was registered
# earlier expects its own signature to have every field.
BLOCK_HELP = "a file of words, phrases and patterns never to offer, one on each line"
RAW_HELP = "follow the model exactly, and withhold no rare phrase, address or long number"


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Settings):
    context: Context = setting(
        "sentence", "start each sentence afresh, or carry the state through the text"
    )
    top_k: int | None = setting(
        None, "also report top-K accuracy, and keystrokes saved by K suggestions", metavar="K"
    )


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(Settings):
    """A setting's name begins with that of its method."""

    adapt: Literal["cache", "dynamic"] | None = setting(
        None, "let a neural model learn from the text, after it has scored each part"
    )
    cache_weight: float = setting(
        0.15, "the cache's share of the probability", metavar="W", least=0, below=1
    )
    cache_sharpness: float = setting(
        9.0, "how much the cache prefers similar states", metavar="S", least=0, most=40
    )
    cache_recency: float = setting(
        0.7, "a cached token counts by its age to the power of -R", metavar="R", least=0, most=2
    )
    cache_window: int = setting(3000, "tokens in the cache", least=1, most=50_000)
    dynamic_rate: float = setting(
        1.0, "the size of a step, relative to the usual one", metavar="R", least=0, most=100
    )
    dynamic_decay: float = setting(
        0.025, "how far each step returns to the stored weights", metavar="D", least=0, most=1
    )
    dynamic_segment: int = setting(20, "tokens between steps", least=1, most=1000)


@dataclass(frozen=True, kw_only=True)
class SuggestSettings(Settings):
    k: int = setting(5, "how many suggestions", metavar="N")
    prefix: str = setting("", "what has been typed of the next word", metavar="P")
    words: int = setting(1, "words in each suggestion, found by beam search", metavar="N")
    whole_words: bool = setting(False, "join a character or subword model's tokens into words")


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    """The temperature applies first, then `top_k`, then `top_p`."""

    seed: int | None = setting(None, "the same seed gives the same text", metavar="S", least=0)
    max_tokens: int = setting(
        200, "stop a sentence that has not ended by then", metavar="N", least=1
    )
    temperature: float = setting(1.0, "lower is tamer; 0 is greedy", metavar="T", least=0)
    top_k: int | None = setting(None, "draw among the K likeliest tokens", metavar="K", least=1)
    top_p: float | None = setting(
        None,
        "draw among the fewest tokens that hold this share of the probability",
        metavar="P",
        above=0,
        most=1,
    )
    greedy: bool = setting(False, "always take the likeliest token")
    skip_unknown: bool = setting(False, "never draw the unknown word")
