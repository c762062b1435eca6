"""What each kind of stored folder records under its manifest's `info`.

See docs/reference/formats/.
"""

from types import UnionType
from typing import Any, NotRequired, TypedDict, get_args, get_origin, is_typeddict

from nextword.settings import type_hints


class Lineage(TypedDict):
    uri: str
    fingerprint: str
    left_out: NotRequired[list[str]]  # the fingerprints of the pinned texts that were skipped


class SplitFacts(TypedDict):
    tokens: int
    sentences: int
    unknown: int
    shard_tokens: list[int]
    files: int  # 0 if the split was set aside
    in_train: float | None  # the share of its tokens that are in sentences which train has too


class DatasetFacts(TypedDict):
    tokenizer: str
    vocabulary_size: int
    closed_vocabulary: bool
    distinct_words: int
    coverage: dict[str, float]
    documents: int
    skipped: dict[str, int]
    looks_tokenised: bool
    splits: dict[str, SplitFacts]


class Provenance(TypedDict, total=False):
    """What count tables and n-gram models know of their text, if anything."""

    tokenizer: str
    vocabulary_size: int
    tokens: int
    dataset: Lineage


class CountFacts(Provenance):
    order: int
    ngrams: list[int]
    shard_sizes: list[int]
    counts_of_counts: list[list[int]]
    counts_of_adjusted_counts: list[list[int]]
    vocabulary_limit: str | None
    is_complete: bool


class NgramFacts(Provenance):
    order: int
    ngrams: list[int]
    smoothing: str | None
    discounts: NotRequired[list[list[float]]]
    fallback_orders: NotRequired[list[int]]
    skipped: NotRequired[dict[str, int]]
    looks_tokenised: NotRequired[bool]
    bos_logprob: NotRequired[float]
    tokenizer_is_assumed: NotRequired[bool]


class TreeFacts(NgramFacts):
    shards: int
    is_distribution: bool
    has_zeros: bool
    backoff_is_floor: bool
    step_backoff: float


class NeuralFacts(TypedDict, total=False):
    family: str
    context: str
    parameters: int
    steps: int
    epochs: float
    valid_perplexity: float | None
    dataset: Lineage  # the first, if there are several
    datasets: list[Lineage]


class MixtureFacts(TypedDict):
    members: list[str]


class Cutoffs(TypedDict):
    by: str
    min: float | None
    max: float | None
    model: str


class FilteredFacts(TypedDict):
    documents: int
    tokens: int
    bad_lines: int
    kept: int
    kept_tokens: int
    cutoffs: Cutoffs
    histogram: dict[str, list[float]]


def conforms(value: Any, hint: Any) -> bool:
    """Whether a value from JSON has the type `hint`. Unknown keys are allowed."""
    origin, args = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        is_whole = isinstance(value, dict) and hint.__required_keys__ <= value.keys()
        return is_whole and all(
            conforms(value[k], h) for k, h in type_hints(hint).items() if k in value
        )
    if origin is UnionType:
        return any(conforms(value, option) for option in args)
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(conforms(item, args[-1]) for item in items)
    return type(value) is hint or (type(value), hint) == (int, float)
