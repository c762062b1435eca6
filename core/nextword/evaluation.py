"""How well models predict a text: perplexity, bits per byte, and the sparsity of n-grams."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from nextword.adapting import Adapting, described
from nextword.errors import UserError
from nextword.keywords import accepts
from nextword.keywords.types import EvalKeywords
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.progress import Progress
from nextword.query.keystrokes import Typist
from nextword.query.mismatch import text_mismatch
from nextword.query.sentences import sentences_of
from nextword.query.token_scorer import Text, sentence_batches
from nextword.query_settings import AdaptSettings, Context
from nextword.scoring import map_chunks
from nextword.settings import PathLike, check_range, convert_values, type_hints
from nextword.storage.compression import uncompressed_name
from nextword.text.reading.files import find_files
from nextword.text.settings import ReadSettings

_ORDERS = 256


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A figure is None where it would mislead, and `notes` say why."""

    perplexity: float | None
    perplexity_without_oov: float | None
    bits_per_byte: float | None  # an unknown word adds 8 bits for each byte, and 8 for its end
    tokens: int  # words and </s>
    oovs: int
    sentences: int
    context: Context
    zero_probability_share: float
    matched_order_shares: dict[int, float] | None = None  # by the length of the n-gram that matched
    top_k: int | None = None
    top_k_accuracy: float | None = None  # of the words; `</s>` is never suggested
    keystrokes_saved: float | None = None  # a share, as `nextword.query.keystrokes` defines it
    adaptation: dict[str, Any] | None = None  # the keywords that repeat it; None if static
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass
class _Sums:
    """Losses leave out the tokens that have a probability of zero, which are counted instead."""

    loss_nats: float = 0.0
    known_loss_nats: float = 0.0
    spelling_nats: float = 0.0
    text_bytes: int = 0
    sentences: int = 0
    tokens: int = 0
    oovs: int = 0
    zeros: int = 0
    known_zeros: int = 0
    orders: NDArray[np.int64] | int = 0  # tokens by matched order

    def add(self, other: "_Sums") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


class _Meter:
    def __init__(
        self, model: LanguageModel, context: Context, top_k: int | None, adapting: Adapting
    ) -> None:
        self._model, self._context, self._sums = model, context, _Sums()
        self._scorer, self._adaptation = adapting.scorer(model, context)
        self._typist = Typist(model, top_k) if top_k else None
        self._mismatch: str | None = None

    def read(self, lines: Sequence[str]) -> None:
        model = self._model
        if not self._sums.sentences:
            self._mismatch = text_mismatch(model.codec, lines, model.tokenizer_is_assumed)
        sentences = sentences_of(model.codec.tokenizer, lines)
        for sums in map_chunks(model, self._measure, sentences):
            self._sums.add(sums)
        if len(sentences) > len(lines):  # a line end where there was no space is no byte of text
            self._sums.text_bytes -= _size(model, sentences) - _size(model, lines)
        if self._typist:
            self._typist.type(sentences)

    def _measure(self, lines: Sequence[str]) -> _Sums:
        (ids, _, text_bytes, spelling_nats), logprobs, orders = self._scorer(lines)
        is_known, is_zero = ids != self._model.vocabulary.unk_id, logprobs == -np.inf
        losses = np.where(is_zero, 0, -logprobs.astype(np.float64))
        return _Sums(
            loss_nats=float(losses.sum()),
            known_loss_nats=float(losses[is_known].sum()),
            spelling_nats=float(spelling_nats.sum()),
            text_bytes=int(text_bytes.sum()),
            sentences=len(lines),
            tokens=len(ids),
            oovs=len(ids) - int(is_known.sum()),
            zeros=int(is_zero.sum()),
            known_zeros=int(is_zero[is_known].sum()),
            orders=0 if orders is None else np.bincount(orders, minlength=_ORDERS),
        )

    def result(self) -> Evaluation:
        sums, typist = self._sums, self._typist
        has_all = self._model.is_distribution and not sums.zeros
        has_known = self._model.is_distribution and not sums.known_zeros
        known = sums.tokens - sums.oovs
        bits = (sums.loss_nats + sums.spelling_nats) / math.log(2)
        shares = np.trim_zeros(np.atleast_1d(sums.orders), "b") / sums.tokens
        by_order = {order: share for order, share in enumerate(shares.tolist()) if order or share}
        return Evaluation(
            perplexity=_exp(sums.loss_nats / sums.tokens) if has_all else None,
            perplexity_without_oov=_exp(sums.known_loss_nats / known) if has_known else None,
            bits_per_byte=bits / sums.text_bytes if has_all else None,
            tokens=sums.tokens,
            oovs=sums.oovs,
            sentences=sums.sentences,
            context=self._context,
            zero_probability_share=sums.zeros / sums.tokens,
            matched_order_shares=by_order or None,
            top_k=typist.k if typist else None,
            top_k_accuracy=typist.top_k_hits / max(typist.words, 1) if typist else None,
            keystrokes_saved=typist.saved_keys / max(typist.unaided_keys, 1) if typist else None,
            adaptation=self._adaptation or None,
            notes=tuple(self._notes()),
        )

    def _notes(self) -> Iterator[str]:
        model, sums = self._model, self._sums
        if self._mismatch:
            yield self._mismatch
        if self._adaptation:
            yield described(self._adaptation)
        if not model.is_distribution:
            yield "Its scores do not sum to 1 (it is not a distribution), so it has no perplexity."
        elif sums.zeros:
            yield (
                f"It gives zero probability to {sums.zeros:,} of {sums.tokens:,} tokens, "
                "so its perplexity is infinite."
            )
        if not model.carries_state and self._context == "stream":
            yield "An n-gram model starts each sentence afresh, also in the stream context."
        elif model.trained_context not in ("both", self._context):
            yield (
                f"It was trained in the {model.trained_context} context and is scored in the "
                f"{self._context} context; try --context {model.trained_context}."
            )


def _size(model: LanguageModel, lines: Sequence[str]) -> int:
    return int(model.codec.encode(lines).text_bytes.sum())


def _exp(nats: float) -> float | None:
    return math.exp(nats) if nats < 700 else None


def _plain_bytes(text: Text) -> int | None:
    """Return the text's size in bytes, or None unless it is uncompressed files of known size."""
    if not isinstance(text, str | os.PathLike):
        return None
    files = find_files(text)
    if any(file.size is None or uncompressed_name(file.uri) != file.uri for file in files):
        return None
    return sum(file.size or 0 for file in files)


def evaluate_all(
    models: Sequence[PathLike],
    text: Text,
    context: Context = "sentence",
    *,
    top_k: int | None = None,
    reading: ReadSettings = ReadSettings(),
    adapting: Adapting | None = None,
) -> list[Evaluation]:
    """Evaluate each model, in one pass over the text."""
    check_range("top_k", top_k, least=1)
    adapting, loaded = adapting or Adapting({}, None), list(map(load, models))
    if top_k and adapting.method:
        raise UserError("--top-k measures a static model's suggestions; leave it or --adapt out.")
    batches = adapting.batches(sentence_batches(text, reading))
    first = next(batches)  # so that a fault in the text is found before any tuning
    meters = [_Meter(model, context, top_k, adapting) for model in loaded]
    with Progress("eval", _plain_bytes(text), "B") as progress:
        for lines in chain([first], batches):
            for meter in meters:
                meter.read(lines)
            progress.advance(len("\n".join(lines).encode()))
    return [meter.result() for meter in meters]


@accepts(AdaptSettings, ReadSettings)
def evaluate(
    model: PathLike,
    text: Text,
    context: Context = "sentence",
    *,
    top_k: int | None = None,
    tune: Text | None = None,
    reading: ReadSettings = ReadSettings(),
    **settings: Unpack[EvalKeywords],
) -> Evaluation:
    """Score every token of a file, or of a list of sentences, once.

    With `top_k`, also simulate typing the text with that many suggestions. With `adapt`, the model
    learns from what it has scored, by settings that are tuned on the other text `tune`.
    """
    given: dict[str, Any] = dict(settings)
    own = {name: given.pop(name) for name in type_hints(AdaptSettings) if name in given}
    reading = dataclasses.replace(reading, **convert_values(ReadSettings, given))
    adapting = Adapting(own, tune, reading)
    return evaluate_all([model], text, context, top_k=top_k, reading=reading, adapting=adapting)[0]
