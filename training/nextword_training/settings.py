"""What a user asks of a training run, and of a diagnosis."""

from dataclasses import dataclass

from nextword.neural.config import require
from nextword.settings import setting


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    recipe: str = setting("default", "a built-in recipe's name, or a TOML file", metavar="R")
    set: tuple[str, ...] = setting((), "change one of the recipe's settings", metavar="KEY=VALUE")
    seed: int = setting(0, "fixes the weights, the batches and the dropout", metavar="S")
    max_steps: int | None = setting(None, "fit the schedule into N steps", metavar="N")
    max_minutes: float | None = setting(None, "fit the whole command into M minutes", metavar="M")
    vocab_size: int | None = setting(
        None, "keep the N most frequent words (default: 50000)", metavar="N"
    )
    vocab_min_count: int | None = setting(
        None, "keep words seen N times (default: 2, or 1 if the text has <unk>)", metavar="N"
    )
    init: str | None = setting(None, "go on from this neural model", metavar="MODEL")
    devices: int | None = setting(
        None, "GPUs, or without any, CPU processes (default: every GPU, or 1)", metavar="N"
    )
    checkpoint_seconds: float = setting(120.0, "time between checkpoints", metavar="S")
    restart: bool = setting(False, "discard an unfinished run in --out")

    def __post_init__(self) -> None:
        counts = "max_steps vocab_size vocab_min_count devices"
        require(self, counts, lambda count: count >= 1, "give 1 or more")
        require(self, "max_minutes", lambda minutes: minutes > 0, "give more than 0")
        require(self, "seed checkpoint_seconds", lambda value: value >= 0, "give 0 or more")
        require(self, "seed", lambda seed: seed < 2**64, "give less than 2**64")


@dataclass(frozen=True, kw_only=True)
class DiagnoseSettings:
    distance: int = setting(60, "follow the gradient K tokens back", metavar="K")
    samples: int = setting(64, "average over N places in the text", metavar="N")

    def __post_init__(self) -> None:
        require(self, "distance samples", lambda count: 1 <= count <= 1000, "give 1 to 1000")
