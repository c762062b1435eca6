"""The settings as keywords, for type checkers. `make docs` writes this file; do not edit it."""
# fmt: off
# ruff: noqa: E501

from collections.abc import Sequence
from typing import Literal, TypedDict

from nextword.settings import PathLike


class BeamKeywords(TypedDict, total=False):
    workers: int | None
    beam_options: Sequence[str]


class ReadKeywords(TypedDict, total=False):
    encoding: str
    format: Literal["text", "kaldi", "stm", "subtitles", "wiki", "html", "counts", "jsonl", "csv", "tsv", "tsv-unquoted", "parquet", "arrow"] | None
    text_field: str | None
    remove: str | None
    skip_bad_lines: bool
    keep_empty_lines: bool
    split_sentences: bool


class AdaptKeywords(TypedDict, total=False):
    adapt: Literal["cache", "dynamic"] | None
    cache_weight: float
    cache_sharpness: float
    cache_recency: float
    cache_window: int
    dynamic_rate: float
    dynamic_decay: float
    dynamic_segment: int


class EvalKeywords(AdaptKeywords, ReadKeywords, total=False):
    pass


class PrepareKeywords(ReadKeywords, BeamKeywords, total=False):
    weight_field: str | None
    source_weights: Sequence[float]
    tokenizer: str | None
    lowercase: bool
    uppercase: bool
    nfkc: bool
    alphabet: PathLike | None
    replacements: PathLike | None
    subwords: int
    user_dictionary: PathLike | None
    pretokenized: bool
    vocabulary: PathLike | None
    like: PathLike | None
    valid: PathLike | None
    test: PathLike | None
    hold_out: Literal["auto", "missing", "none"]
    dedupe: bool
    exclude: PathLike | None
    chunk_bytes: int | None


class CountKeywords(BeamKeywords, total=False):
    order: int | None
    vocab_size: int | None
    vocab_min_count: int | None
    shard_tokens: int


class NgramKeywords(CountKeywords, PrepareKeywords, total=False):
    smoothing: Literal["kneser-ney", "witten-bell", "katz", "add-delta", "stupid-backoff", "mle"]
    min_counts: Sequence[int]
    delta: float


class TrainKeywords(TypedDict, total=False):
    recipe: PathLike
    set: Sequence[str]
    seed: int
    max_steps: int | None
    max_minutes: float | None
    vocab_size: int | None
    vocab_min_count: int | None
    init: PathLike | None
    add_words: bool
    devices: int | None
    checkpoint_seconds: float
    restart: bool
    cache_gb: float
    family: Literal["lstm", "gru", "elman", "window"]
    layers: int
    hidden_dim: int
    embed_dim: int | None
    tied: bool
    projection: int | None
    narrow_last: bool
    skip: bool
    capped_input_gate: bool
    mogrifier_rounds: int
    mogrifier_rank: int
    window: int
    nonlinearity: Literal["tanh", "relu", "sigmoid"]
    softmax: Literal["full", "adaptive"]
    cutoffs: Sequence[int]
    dropout: float
    input_dropout: float | None
    layer_dropout: float | None
    locked_dropout: bool
    embedding_dropout: float
    weight_dropout: float
    state_dropout: float
    initialisation: Literal["uniform", "xavier", "orthogonal"]
    init_range: float | None
    forget_bias: float
    unigram_bias: bool
    batching: Literal["stream", "sentence"]
    batch_size: int
    bptt_steps: int
    accumulate: int
    shift_windows: bool
    reset_share: float
    teacher_forcing: float
    teacher_forcing_end: float | None
    dropout_samples: int
    sampled_words: int | None
    optimizer: Literal["sgd", "adagrad", "rmsprop", "adam", "adamw", "muon"]
    learning_rate: float | None
    weight_decay: float
    clip_norm: float | None
    activation_penalty: float
    temporal_penalty: float
    precision: Literal["auto", "fp32", "bf16"]
    epochs: float | None
    schedule: Literal["constant", "linear", "cosine", "step", "plateau"]
    warmup_steps: int
    decay_after: float
    decay_factor: float
    validate_every: int | None
    patience: int | None
    average_from: float | None
    average_patience: int | None
    calibrate: bool


class RunKeywords(NgramKeywords, TrainKeywords, total=False):
    pass


class PruneKeywords(BeamKeywords, total=False):
    threshold: float | None
    max_ngrams: int | None
    max_bytes: int | None
    quantize: bool
    vocabulary: PathLike | None
    order: int | None
    ranking: Literal["stolcke", "steady"] | None


class ConvertKeywords(BeamKeywords, total=False):
    form: Literal["offline", "streaming"]
    sos_id: int | None
    eos_id: int | None
    quantize: bool


class FilterKeywords(ReadKeywords, BeamKeywords, total=False):
    lines: bool
    min: float | None
    max: float | None
    percentiles: Sequence[float] | None
    budget: int | None
    tune: PathLike | None
    tune_order: int
    exclude: Sequence[str]
    overlap_words: int
    labels: str | None
    field_prefix: str
    by: Literal["bits_per_byte", "perplexity", "cross_entropy_difference", "random"] | None
    cutoffs: PathLike | None
    against: PathLike | None
    tokenizer: str | None
    normalize: Literal["ccnet", "datatrove", "data-juicer"] | None
    model_field: str | None


class SelectKeywords(ReadKeywords, BeamKeywords, total=False):
    tokenizer: str | None
    lowercase: bool
    uppercase: bool
    nfkc: bool
    alphabet: PathLike | None
    replacements: PathLike | None
    subwords: int
    user_dictionary: PathLike | None
    pretokenized: bool
    vocabulary: PathLike | None
    like: PathLike | None
    lines: bool
    min: float | None
    max: float | None
    percentiles: Sequence[float] | None
    budget: int | None
    tune: PathLike | None
    tune_order: int
    exclude: Sequence[str]
    overlap_words: int
    labels: str | None
    field_prefix: str
    order: int
    vocab_min_count: int


class DiagnoseKeywords(ReadKeywords, total=False):
    distance: int
    samples: int


class ServeKeywords(TypedDict, total=False):
    host: str
    port: int
    open: bool
    poll_seconds: float
    raw: bool
    block: PathLike | None


class SamplingKeywords(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_k: int | None
    top_p: float | None
    greedy: bool
    skip_unknown: bool
