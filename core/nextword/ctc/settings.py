"""What a caller can ask of the decoder."""

from dataclasses import dataclass

from nextword.settings import Settings, setting

MOST_HYPOTHESES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    weight: float = setting(0.5, "the language model's weight", metavar="W", least=0, most=1000)
    length_bonus: float = setting(1.0, "added for each word", metavar="B", least=-1000, most=1000)
    spelling_bits: float = setting(
        3.0,
        "what an unknown word pays for each of its bytes, and for its end",
        metavar="BITS",
        least=0,
        most=1000,
    )
    hotword_bonus: float | None = setting(
        None,
        "added each time that a hot word occurs (default: 10 less the natural log of their number, "
        "and at least 2)",
        metavar="B",
        least=0,
        most=1000,
    )
    beam: int = setting(100, "hypotheses kept at each frame", least=1, most=MOST_HYPOTHESES)
    margin: float | None = setting(
        None,
        "drop a hypothesis this far below the best, and a label half as far (default: 12, or more "
        "with a wider beam, a higher weight or hot words)",
        metavar="NATS",
        above=0,
    )
