"""A network's architecture and dropout rates."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from nextword.errors import UserError
from nextword.neural.families import FAMILIES as FAMILIES
from nextword.neural.families import GROUP, MissingCellError
from nextword.settings import Settings, from_dict, setting


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    family: str = setting("lstm", "the kind of layer", choices=FAMILIES)
    layers: int = setting(1, "hidden layers", least=1)
    hidden_dim: int = setting(256, "units in a layer", least=1)
    embed_dim: int | None = setting(None, "width of a word's embedding; none: hidden_dim", least=1)
    tied: bool = setting(True, "the output layer shares the embeddings")
    projection: int | None = setting(
        None,
        "width of a linear layer before the output; a tied model gets one where it needs one",
        least=1,
    )
    narrow_last: bool = setting(False, "the last layer has embed_dim units, as in AWD-LSTM")
    skip: bool = setting(False, "the output layer reads the sum of all layers, not just the last")
    capped_input_gate: bool = setting(
        False, "an LSTM's input gate is at most 1 - its forget gate, which bounds the memory"
    )
    mogrifier_rounds: int = setting(
        0, "times that an LSTM's input and state gate each other before a step", least=0, most=16
    )
    mogrifier_rank: int = setting(32, "rank of each such round's matrix", least=1)
    window: int = setting(4, "words of context, for the window family", least=1)
    nonlinearity: Literal["tanh", "relu", "sigmoid"] = setting(
        "tanh", "for the elman and window families"
    )
    softmax: Literal["full", "adaptive"] = setting("full", "adaptive suits large vocabularies")
    cutoffs: tuple[int, ...] = setting(
        (4_000, 20_000, 100_000), "frequency ranks at which the adaptive softmax's clusters begin"
    )

    dropout: float = setting(
        0.0, "dropout on the last layer's output, and the next two's default", least=0, below=1
    )
    input_dropout: float | None = setting(None, "dropout on the embeddings", least=0, below=1)
    layer_dropout: float | None = setting(None, "dropout between layers", least=0, below=1)
    locked_dropout: bool = setting(False, "those three keep one mask through a BPTT window")
    embedding_dropout: float = setting(
        0.0, "share of the vocabulary dropped whole in each step", least=0, below=1
    )
    weight_dropout: float = setting(0.0, "dropout on the recurrent weights", least=0, below=1)
    state_dropout: float = setting(
        0.0, "locked dropout on what the recurrent weights read", least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        ranks = list(self.cutoffs)
        if not ranks or ranks[0] < 1 or ranks != sorted(set(ranks)):
            raise UserError(f"cutoffs={self.cutoffs}; give rising positive ranks.")
        if self.family not in ("elman", "window") and self.nonlinearity != "tanh":
            raise UserError(
                f"The {self.family} family has no choice of nonlinearity; "
                "set family=elman or family=window."
            )
        if self.family != "lstm" and self.extends_lstm:
            raise UserError(
                f"The {self.family} family has no capped gate and no Mogrifier; set family=lstm, "
                "or capped_input_gate=false and mogrifier_rounds=0."
            )
        if self.family == "window" and (self.weight_dropout or self.state_dropout):
            raise UserError(
                "The window family has no recurrent weights; "
                "set weight_dropout=0 and state_dropout=0."
            )
        if self.tied and self.softmax == "adaptive":
            raise UserError("An adaptive softmax cannot share the embeddings; set tied=false.")
        if self.tied and self.projection not in (None, self.input_dim):
            raise UserError(
                f"Cannot tie embed_dim={self.input_dim} to projection={self.projection}; "
                "match them or set tied=false."
            )
        if self.skip and len(set(self.layer_dims)) > 1:
            raise UserError("skip=true adds up layers of one width; set narrow_last=false.")

    @property
    def summary(self) -> str:
        kind = "Mogrifier" if self.mogrifier_rounds else self.family
        return f"{self.layers}×{self.hidden_dim} {kind} model"

    @property
    def extends_lstm(self) -> bool:
        return self.capped_input_gate or self.mogrifier_rounds > 0

    @property
    def format_version(self) -> int:
        """Of a stored model. A release that reads only 1 would take these for a plain LSTM."""
        return 2 if self.extends_lstm else 1

    @property
    def input_dim(self) -> int:
        return self.embed_dim or self.hidden_dim

    @property
    def layer_dims(self) -> list[int]:
        last = self.input_dim if self.narrow_last else self.hidden_dim
        return [self.hidden_dim] * (self.layers - 1) + [last]

    def factor_shapes(self, inputs: int, units: int) -> list[tuple[int, int]]:
        """Return the shapes of a layer's down and up matrix, for each round of the Mogrifier."""
        rank = self.mogrifier_rank
        two_rounds = [(rank, units), (inputs, rank), (rank, inputs), (units, rank)]
        return [two_rounds[at % 4] for at in range(2 * self.mogrifier_rounds)]

    @property
    def projected_dim(self) -> int | None:
        if self.tied and self.layer_dims[-1] != self.input_dim:
            return self.input_dim
        return self.projection


SHAPE_KEYS = [field.name for field in fields(NetworkConfig) if "dropout" not in field.name]


def stored_config(settings: Mapping[str, Any]) -> NetworkConfig:
    """Return the architecture that a manifest's settings hold among those of training."""
    if isinstance(family := settings.get("family"), str) and family not in FAMILIES:
        raise MissingCellError(
            f"The model's cell, {family!r}, is not installed; install the package that lists it "
            f"among its {GROUP} entry points."
        )
    keys = settings.keys() & {field.name for field in fields(NetworkConfig)}
    return from_dict(NetworkConfig, {key: settings[key] for key in keys})
