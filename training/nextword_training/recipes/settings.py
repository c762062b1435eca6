"""Every setting that decides what a training run learns."""

from dataclasses import dataclass
from typing import Literal

from nextword.errors import UserError
from nextword.neural.config import NetworkConfig
from nextword.settings import setting

DEFAULT_RATES = {
    "sgd": 20.0,
    "adagrad": 0.05,
    "rmsprop": 0.002,
    "adam": 0.003,
    "adamw": 0.004,
    "muon": 0.012,
}


@dataclass(frozen=True, kw_only=True)
class Recipe(NetworkConfig):
    initialisation: Literal["uniform", "xavier", "orthogonal"] = setting(
        "uniform", "of the hidden layers' weights"
    )
    init_range: float | None = setting(
        None, "uniform weights lie within ± this; none: 1/√inputs, and 0.1 for embeddings", above=0
    )
    forget_bias: float = setting(0.0, "the first bias of an LSTM's forget gate")
    unigram_bias: bool = setting(False, "start the output bias at the words' log frequencies")

    batching: Literal["stream", "sentence"] = setting(
        "stream", "lanes of running text, or whole sentences of like length"
    )
    batch_size: int = setting(20, "lanes in a batch, over all devices", least=1)
    bptt_steps: int = setting(
        35, "tokens that a lane advances, and gradients flow back, per batch", least=1
    )
    accumulate: int = setting(1, "batches whose gradients add up to one step", least=1)
    shift_windows: bool = setting(True, "cut the stream at other places in each epoch")
    reset_share: float = setting(
        0.0, "share of a stream's sentences that start from a blank state", least=0, most=1
    )
    teacher_forcing: float = setting(
        1.0,
        "share of inputs that are the true token and not the model's sample; 0: free running",
        least=0,
        most=1,
    )
    teacher_forcing_end: float | None = setting(
        None,
        "scheduled sampling: the share moves linearly to this by the last step",
        least=0,
        most=1,
    )

    dropout_samples: int = setting(
        1, "copies of each lane; the loss is -log of their mean probability", least=1, most=64
    )
    sampled_words: int | None = setting(
        None,
        "train the softmax on a batch's targets and this many drawn words; none: on all",
        least=1,
    )

    optimizer: Literal["sgd", "adagrad", "rmsprop", "adam", "adamw", "muon"] = setting(
        "sgd", "muon takes the hidden matrices and leaves the rest to adamw"
    )
    learning_rate: float | None = setting(None, "the peak rate; none: the optimizer's own", above=0)
    weight_decay: float = setting(
        0.0, "L2 penalty; decoupled under adamw and muon; spares biases", least=0
    )
    clip_norm: float | None = setting(0.25, "largest global norm of the gradient", above=0)
    activation_penalty: float = setting(
        0.0, "weight on the last layer's mean squared output", least=0
    )
    temporal_penalty: float = setting(
        0.0, "weight on its mean squared change between steps", least=0
    )
    precision: Literal["auto", "fp32", "bf16"] = setting(
        "auto", "of matrix products; auto: bf16 where the hardware has it"
    )

    epochs: float | None = setting(
        10.0, "passes over the text; none: until max-steps or minutes", above=0
    )
    schedule: Literal["constant", "linear", "cosine", "step", "plateau"] = setting(
        "constant", "how the rate falls"
    )
    warmup_steps: int = setting(
        0, "steps over which the rate rises, at most a tenth of the run", least=0
    )
    decay_after: float = setting(
        0.0, "epochs before the linear, cosine or step decay begins", least=0
    )
    decay_factor: float = setting(
        0.5, "multiplies the rate each epoch (step) or stall (plateau)", above=0, most=1
    )
    validate_every: int | None = setting(
        None, "steps between validations; none: an epoch, kept within 50 and 5000 steps", least=1
    )
    patience: int | None = setting(
        None, "stop after this many validations without a new best", least=1
    )
    average_from: float | None = setting(
        None, "average the weights from this share of the run on", least=0, most=1
    )
    average_patience: int | None = setting(
        None,
        "average the weights once a validation is worse than the best of this many ago",
        least=1,
    )
    calibrate: bool = setting(False, "fit the softmax's temperature to the validation text")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampled_words and self.softmax == "adaptive":
            raise UserError("An adaptive softmax draws no words; set sampled_words=none.")
        if self.lanes * self.bptt_steps > 2**24:
            raise UserError(
                f"A step of {self.lanes * self.bptt_steps:,} tokens is past the limit of "
                f"{2**24:,}; lower batch_size, accumulate or bptt_steps."
            )

    @property
    def lanes(self) -> int:
        return self.batch_size * self.accumulate

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or DEFAULT_RATES[self.optimizer]

    @property
    def samples_inputs(self) -> bool:
        return self.teacher_forcing < 1 or self.teacher_forcing_end not in (None, 1)

    @property
    def context(self) -> Literal["sentence", "stream", "both"]:
        if self.batching == "sentence" or self.reset_share == 1:
            return "sentence"
        return "both" if self.reset_share else "stream"
