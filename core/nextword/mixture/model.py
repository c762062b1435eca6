"""A linear mixture of models of any families, computed exactly at query time.

Its vocabulary is the union of its members'. A member gives probability 0 to a word that it lacks,
and reads it as its unknown word, so the mixture sums to 1 as the members do.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextword.kinds import open_model
from nextword.mixture.members import Member, shared_codec
from nextword.mixture.weights import checked_weights
from nextword.model import LanguageModel
from nextword.query.primitives import Features, Learner, State
from nextword.query.ranking import Among, Ids, Logprobs, Outlook, Ranker, best
from nextword.query.token_scorer import TokenScorer
from nextword.query_settings import AdaptSettings, Sampling
from nextword.safety.blocking import BlockList, merged_lists
from nextword.sampling import draw_from_rows
from nextword.storage.facts import conforms
from nextword.storage.folder import damaged
from nextword.storage.manifest import MANIFEST, Stored
from nextword.text.codec import Codec

_LEAST_SEARCHED = 60_000  # words; with fewer, blending whole rows is as quick as a search


class MixtureModel(LanguageModel):
    """A state is a tuple of the members' states."""

    def __init__(
        self, models: Sequence[LanguageModel], weights: Sequence[float], codec: Codec | None = None
    ) -> None:
        self.codec = codec or shared_codec(models)
        self.models, self.weights = list(models), checked_weights(weights, len(models))
        self._members = [Member(model, self.vocabulary) for model in models]
        self.is_distribution = all(model.is_distribution for model in models)
        self.carries_state = any(model.carries_state for model in models)
        contexts = (model.trained_context for model in models if model.carries_state)
        self.trained_context = next(contexts, "sentence")

    @classmethod
    def open(cls, stored: Stored) -> Self:
        weights: Any = stored.manifest.settings.get("weights")
        if not conforms(weights, list[float]):
            raise damaged(stored.root / MANIFEST)
        models = [open_model(stored.data / member_folder(i)) for i in range(len(weights))]
        mixture = cls(models, weights, Codec.load(stored.data))
        mixture.stored = stored
        return mixture

    def _summary(self) -> str:
        pairs = zip(self.weights, self.models, strict=True)
        return f"mixture ({' + '.join(f'{w:.2f} {model._summary()}' for w, model in pairs)})"

    @property
    def safe(self) -> Self:
        return self._safe_form or self

    @cached_property
    def _safe_form(self) -> Self | None:
        """The same mixture of the members' safe forms."""
        if all(member.model.safe is member.model for member in self._members):
            return None
        safe = copy(self)
        vars(safe).pop("_recent", None)
        safe._members, vars(safe)["_safe_form"] = list(map(copy, self._members)), None
        for member in safe._members:
            member.model = member.model.safe
        return safe

    @cached_property
    def blocked(self) -> BlockList:
        return merged_lists([BlockList.of(self.stored), *(model.blocked for model in self.models)])

    def start(self) -> State:
        return tuple(member.model.start() for member in self._members)

    def score_tokens(self, ids: Ids, offsets: NDArray[np.int64], state: State = None) -> Logprobs:
        parts = [m.model.score_tokens(m.own(ids), offsets, own) for m, own in self._paired(state)]
        return self._blend_members(parts, ids)

    def score_stream(self, ids: Ids, state: State) -> tuple[Logprobs, State]:
        found = [m.model.score_stream(m.own(ids), own) for m, own in self._paired(state)]
        parts, states = zip(*found, strict=True)
        return self._blend_members(parts, ids), states

    def features(self, states: Sequence[State]) -> Features | None:
        """Return those of the first member that has a network."""
        members = enumerate(self._members)
        return _first(m.model.features([state[at] for state in states]) for at, m in members)

    def features_along(self, ids: Ids, offsets: NDArray[np.int64], state: State) -> Features | None:
        found = (m.model.features_along(m.own(ids), offsets, own) for m, own in self._paired(state))
        return _first(found)

    def score_with_features(
        self, ids: Ids, offsets: NDArray[np.int64] | None, state: State
    ) -> tuple[Logprobs, Features | None, State]:
        pairs = self._paired(state)
        found = [m.model.score_with_features(m.own(ids), offsets, own) for m, own in pairs]
        logprobs, features, states = zip(*found, strict=True)
        return self._blend_members(logprobs, ids), _first(features), states

    def learner(self, settings: AdaptSettings, is_stream: bool) -> Learner | None:
        """Each network learns from its own loss, and the weights of the mixture stay."""
        learners = [model.learner(settings, is_stream) for model in self.models]
        if not any(learners):
            return None
        scorers = [
            (member, TokenScorer(member.model, "stream" if is_stream else "sentence", learner))
            for member, learner in zip(self._members, learners, strict=True)
        ]
        return lambda ids, offsets: self._blend_members(
            [scorer.logprobs(member.own(ids), offsets) for member, scorer in scorers], ids
        )

    def read(self, state: State, ids: Ids) -> State:
        return tuple(member.model.read(own, member.own(ids)) for member, own in self._paired(state))

    def advance(self, states: Sequence[State], ids: Ids) -> list[State]:
        columns = [
            member.model.advance([state[index] for state in states], member.own(ids))
            for index, member in enumerate(self._members)
        ]
        return list(zip(*columns, strict=True))

    def next_logprobs(self, states: Sequence[State]) -> Logprobs:
        totals = np.zeros((len(states), len(self.vocabulary)), np.float32)
        for index, member in enumerate(self._members):
            member.add_next([state[index] for state in states], float(self.weights[index]), totals)
        with np.errstate(divide="ignore"):
            return np.log(totals, out=totals)

    def draw(self, states: Sequence[State], uniforms: Sequence[float]) -> list[int | None] | None:
        """Pick a member by weight with each uniform number, then rescale it to pick the word."""
        if len(self.vocabulary) < _LEAST_SEARCHED:
            return None
        ends, words = np.cumsum(self.weights), {}
        points = np.asarray(uniforms) * ends[-1]
        picks, plain = np.searchsorted(ends, points, "right"), Sampling()
        shares = np.clip(1 - (ends[picks] - points) / self.weights[picks], 0, 1 - 2**-53)
        for index in np.unique(picks).tolist():
            member, rows = self._members[index], np.flatnonzero(picks == index).tolist()
            asked = [states[row][index] for row in rows], shares[rows].tolist()
            drawn = member.model.draw(*asked) or draw_from_rows(member.model, *asked, plain)
            for row, word in zip(rows, drawn, strict=True):
                if word is None:  # an unsmoothed member can run out of words where another does not
                    (words[row],) = draw_from_rows(self, [states[row]], [shares[row]], plain)
                else:
                    words[row] = int(member.shared_ids[word])
        return [words[row] for row in range(len(states))]

    def best_next(self, state: State, k: int, prefix: Among = "") -> tuple[Ids, Logprobs]:
        return self.rankers([state])[0](k, prefix)

    def rankers(self, states: Sequence[State]) -> list[Ranker]:
        if len(self.vocabulary) < _LEAST_SEARCHED:
            return super().rankers(states)
        columns = [
            member.model.outlooks([state[index] for state in states])
            for index, member in enumerate(self._members)
        ]
        return [partial(self._best, outlooks) for outlooks in zip(*columns, strict=True)]

    def _best(self, outlooks: Sequence[Outlook], k: int, prefix: Among) -> tuple[Ids, Logprobs]:
        """Find the exact top `k` by Fagin's threshold algorithm.

        Score the union of the members' top lists. No other word can beat the blend of those lists'
        last scores, so lengthen the lists until the k-th best word does beat it.
        """
        if k < 1:
            return np.empty(0, np.uint32), np.empty(0, np.float32)
        pairs, depth = list(zip(self._members, outlooks, strict=True)), 4 * k
        # Lists leave out a member's unknown word, which may be an ordinary word of another.
        unlisted = [
            word
            for word, text in self._unknowns
            if (text.startswith(prefix) if isinstance(prefix, str) else word in prefix)
        ]
        while True:
            lists = [own.best(depth, member.own_among(prefix)) for member, own in pairs]
            listed = (m.shared_ids[ids] for m, (ids, _) in zip(self._members, lists, strict=True))
            ids = np.unique(np.concatenate([*listed, np.array(unlisted, np.uint32)]))
            ids = ids[ids != self.vocabulary.unk_id]
            lasts = [found[-1] if len(found) == depth else -np.inf for _, found in lists]
            parts = [member.restrict(own.score(member.own(ids)), ids) for member, own in pairs]
            blended = self._blend(list(np.column_stack([parts, lasts]).astype(np.float32)))
            logprobs, bound = blended[:-1], blended[-1]
            top = best(logprobs, k)
            if bound == -np.inf or (len(top) == k and logprobs[top[-1]] > bound):
                return ids[top], logprobs[top]
            depth *= 8

    @cached_property
    def _unknowns(self) -> list[tuple[int, str]]:
        words = (int(m.shared_ids[m.model.vocabulary.unk_id]) for m in self._members)
        return [(word, self.vocabulary[word]) for word in words]

    def matched_orders(
        self, ids: Ids, offsets: NDArray[np.int64], state: State = None
    ) -> NDArray[np.uint8] | None:
        """Return the matched orders of the first member that has n-grams."""
        for member, own in self._paired(state):
            if (orders := member.model.matched_orders(member.own(ids), offsets, own)) is not None:
                return orders
        return None

    def _paired(self, state: State) -> list[tuple[Member, State]]:
        return list(zip(self._members, state or [None] * len(self._members), strict=True))

    def _blend_members(self, parts: Sequence[Logprobs], ids: Ids) -> Logprobs:
        pairs = zip(self._members, parts, strict=True)
        return self._blend([member.restrict(own, ids) for member, own in pairs])

    def _blend(self, parts: list[Logprobs]) -> Logprobs:
        with np.errstate(divide="ignore"):
            terms = np.stack(parts)  # (members, tokens)
            terms += np.log(self.weights, dtype=np.float32)[:, None]
            top = np.maximum(terms.max(axis=0), np.finfo(np.float32).min)
            terms -= top
            return top + np.log(np.exp(terms, out=terms).sum(axis=0))


def _first(features: Iterable[Features | None]) -> Features | None:
    return next((own for own in features if own is not None), None)


def member_folder(index: int) -> str:
    return f"member-{index}"
