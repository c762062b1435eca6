"""A linear mixture of models of any families, worked out exactly at query time.

Its vocabulary is every word of its members. A word that a member lacks gets zero from it, and
stays in that member's history as the unknown word, so the mixture sums to 1 as they do.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.evaluation import Text, TokenScorer, sentence_batches
from nextword.loading import load
from nextword.mixture_weights import checked_weights, tune_weights
from nextword.model import Ids, LanguageModel, Logprobs, State
from nextword.query_settings import Context
from nextword.storage.folder import PathLike
from nextword.storage.manifest import MANIFEST, Stored
from nextword.storage.output import Output
from nextword.text.codec import Codec
from nextword.text.vocabulary import Vocabulary
from nextword.text.word_table import ABSENT

KIND = "mixture"


class _Member:
    """A model, seen through the mixture's ids."""

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary) -> None:
        self.model, own = model, model.vocabulary
        self._is_same = own == vocabulary
        self._own_ids = own.lookup(vocabulary.words, ABSENT)
        self._own_ids[vocabulary.unk_id] = own.unk_id
        self._penalty = np.where(self._own_ids == ABSENT, -np.inf, 0).astype(np.float32)
        self._own_ids[self._own_ids == ABSENT] = own.unk_id

    def own(self, ids: Ids) -> Ids:
        return self._own_ids[ids]

    def restrict(self, logprobs: Logprobs, ids: Ids) -> Logprobs:
        return logprobs + self._penalty[ids]

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        rows = self.model.next_logprobs(states)
        return rows if self._is_same else rows.take(self._own_ids, axis=1) + self._penalty


class MixtureModel(LanguageModel):
    """A state is a tuple of the members' states."""

    def __init__(
        self, models: Sequence[LanguageModel], weights: Sequence[float], codec: Codec | None = None
    ) -> None:
        self.codec = codec or _shared_codec(models)
        self.models, self.weights = list(models), checked_weights(weights, len(models))
        self._members = [_Member(model, self.vocabulary) for model in models]
        self.is_distribution = all(model.is_distribution for model in models)
        contexts = (model.trained_context for model in models if not model.is_lookup)
        self.trained_context = next(contexts, "sentence")

    @classmethod
    def open(cls, stored: Stored) -> Self:
        weights = stored.manifest.settings.get("weights")
        if not (isinstance(weights, list) and all(isinstance(w, int | float) for w in weights)):
            raise UserError(f"{stored.root / MANIFEST} is damaged; restore it from a copy.")
        models = [load(str(stored.data / _member_name(i))) for i in range(len(weights))]
        mixture = cls(models, weights, Codec.load(stored.data))
        mixture.stored = stored
        return mixture

    def start(self) -> State:
        return tuple(model.start() for model in self.models)

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        return self._blend(
            [
                member.restrict(member.model.score_tokens(member.own(ids), offsets, own), ids)
                for member, own in self._paired(state)
            ]
        )

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        parts, states = [], []
        for member, own in self._paired(state):
            logprobs, after = member.model.score_stream(member.own(ids), own)
            parts.append(member.restrict(logprobs, ids))
            states.append(after)
        return self._blend(parts), tuple(states)

    def read(self, state: State, ids: Ids) -> State:
        return tuple(member.model.read(own, member.own(ids)) for member, own in self._paired(state))

    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        columns = [
            member.model.advance([state[index] for state in states], member.own(ids))
            for index, member in enumerate(self._members)
        ]
        return list(zip(*columns, strict=True))

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        return self._blend(
            [
                member.next_logprobs([state[index] for state in states])
                for index, member in enumerate(self._members)
            ]
        )

    def matched_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> NDArray[np.uint8] | None:
        """Those of the first member that has n-grams."""
        for member, own in self._paired(state):
            if (orders := member.model.matched_orders(member.own(ids), offsets, own)) is not None:
                return orders
        return None

    def _paired(self, state: State) -> list[tuple[_Member, State]]:
        return list(zip(self._members, state or [None] * len(self._members), strict=True))

    def _blend(self, parts: list[Logprobs]) -> Logprobs:
        with np.errstate(divide="ignore"):
            terms = np.stack(parts)  # (members, ...)
            terms += np.log(self.weights, dtype=np.float32).reshape(-1, *[1] * parts[0].ndim)
            top = np.maximum(terms.max(axis=0), np.finfo(np.float32).min)
            terms -= top
            return top + np.log(np.exp(terms, out=terms).sum(axis=0))


def _member_name(index: int) -> str:
    return f"member-{index}"


def _shared_codec(models: Sequence[LanguageModel]) -> Codec:
    """The largest vocabulary with its ids, then the words that only the others have."""
    if not models:
        raise UserError("A mixture needs models; give two or more.")
    codec = max((model.codec for model in models), key=lambda codec: len(codec.vocabulary))
    for model in models:
        if model.codec.tokenizer != codec.tokenizer:
            raise UserError(
                f"The models have different tokenizers ({codec.tokenizer}; "
                f"{model.codec.tokenizer}); build both from one dataset, or prepare the second "
                "with --like."
            )
        words, others = codec.vocabulary, model.vocabulary
        is_new = words.lookup(others.words, ABSENT) == ABSENT
        is_new[others.unk_id] = False
        if is_new.any():
            joined = pa.concat_arrays([words.words, others.words.filter(is_new)])
            codec = codec.with_vocabulary(Vocabulary.from_words(joined, words[words.unk_id]))
    return codec


def tuned_weights(
    models: Sequence[LanguageModel], text: Text, context: Context = "sentence"
) -> NDArray[np.float64]:
    """The weights under which the mixture finds `text` likeliest."""
    codec = _shared_codec(models)
    scorers = [TokenScorer(MixtureModel([model], [1], codec), context) for model in models]
    batches = [[scorer(lines)[1] for scorer in scorers] for lines in sentence_batches(text)]
    return tune_weights(np.concatenate(batches, axis=1))


def mix(
    models: Sequence[LanguageModel],
    out: PathLike,
    *,
    weights: Sequence[float] | None = None,
    tune: Text | None = None,
    context: Context = "sentence",
) -> MixtureModel:
    """Store a mixture with a copy of each model, under `weights` or weights tuned on a text."""
    members = [model.stored for model in models if model.stored]
    if len(members) < len(models):
        raise UserError("Only stored models can be mixed into a folder; save each one first.")
    if not all(model.is_distribution for model in models):
        raise UserError(
            "A model whose scores are not probabilities (stupid back-off) cannot be mixed; "
            "build it with another smoothing."
        )
    codec = _shared_codec(models)
    if tune is not None and weights is None:
        shares = tuned_weights(models, tune, context)
    elif tune is None and weights is not None:
        shares = checked_weights(weights, len(models))
    else:
        raise UserError("Give either weights or a text to tune them on.")
    inputs = {"members": [member.content_fingerprint for member in members]}
    with Output(out, KIND, {"weights": shares.tolist()}, inputs) as output:
        if output.finished:
            return MixtureModel.open(output.finished.on_disk())
        files = codec.save(output.data)
        for index, member in enumerate(members):
            name = _member_name(index)
            copy = member.copy_to(output.data / name)
            subfolder = copy.data.uri.removeprefix(f"{output.data}/")
            files |= {f"{subfolder}/{file}": entry for file, entry in member.manifest.files.items()}
            files[f"{name}/{MANIFEST}"] = copy.root.entry(MANIFEST)
        info = {"members": [member.manifest.kind for member in members]}
        return MixtureModel.open(output.commit(files, info).on_disk())
