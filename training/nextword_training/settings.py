"""What a user asks of a training run, and of a diagnosis."""

from dataclasses import dataclass

from nextword.errors import UserError
from nextword.settings import PathLike, Settings, setting


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    recipe: PathLike = setting("default", "a built-in recipe's name, or a TOML file", metavar="R")
    set: tuple[str, ...] = setting((), "change one of the recipe's settings", metavar="KEY=VALUE")
    seed: int = setting(
        0, "fixes the weights, the batches and the dropout", metavar="S", least=0, below=2**64
    )
    max_steps: int | None = setting(None, "fit the schedule into N steps", metavar="N", least=1)
    max_minutes: float | None = setting(
        None, "fit the whole command into M minutes", metavar="M", above=0
    )
    vocab_size: int | None = setting(
        None, "keep the N most frequent words (default: 50000)", metavar="N", least=1
    )
    vocab_min_count: int | None = setting(
        None,
        "keep words seen N times (default: 2, or 1 if the text has <unk>)",
        metavar="N",
        least=1,
    )
    init: PathLike | None = setting(None, "go on from this neural model", metavar="MODEL")
    add_words: bool = setting(False, "with --init, add the new text's words to the vocabulary")
    devices: int | None = setting(
        None, "GPUs, or without any, CPU processes (default: every GPU, or 1)", metavar="N", least=1
    )
    checkpoint_seconds: float = setting(120.0, "time between checkpoints", metavar="S", least=0)
    restart: bool = setting(False, "discard an unfinished run in --out")
    cache_gb: float = setting(
        4.0, "most disk space for text fetched from an object store", metavar="GB", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.add_words and not self.init:
            raise UserError("--add-words adds to a trained model's words; give --init MODEL.")


@dataclass(frozen=True, kw_only=True)
class ShareSettings(Settings):
    weights: tuple[float, ...] = setting(
        (), "each dataset's share of the tokens read (default: its size)", metavar="W,W"
    )


@dataclass(frozen=True, kw_only=True)
class DiagnoseSettings(Settings):
    distance: int = setting(
        60, "follow the gradient K tokens back", metavar="K", least=1, most=1000
    )
    samples: int = setting(64, "average over N places in the text", metavar="N", least=1, most=1000)
