"""Scores tokens after many different prefixes in a few calls of a model."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nextword.mixture.members import Member
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.ngram.model import MarkovModel
from nextword.query.primitives import State
from nextword.query.ranking import Logprobs

Prefix = Any  # in its reader's own form
Tokens = Sequence[list[int]]  # those that follow each prefix
Extended = tuple[NDArray[Any], list[Prefix]]  # all the tokens' scores, and the longer prefixes

_RECURRENT_CONTEXT = 3  # a recurrent model's hypotheses merge if they end in the same words


class Reader(Protocol):
    context: int  # how many words are taken to decide what follows

    def start(self) -> Prefix: ...

    def extend(self, prefixes: Sequence[Prefix], tokens: Tokens) -> Extended: ...


def reader_of(model: LanguageModel) -> Reader:
    if isinstance(model, MixtureModel):
        return _MixtureReader(model)
    return _WindowReader(model) if isinstance(model, MarkovModel) else _StatefulReader(model)


class _MixtureReader:
    """Blends only the scores that are asked for. The mixture itself would blend whole rows."""

    def __init__(self, model: MixtureModel) -> None:
        self._members = [Member(own, model.vocabulary) for own in model.models]
        self._readers, self._weights = list(map(reader_of, model.models)), model.weights
        self.context = max(reader.context for reader in self._readers)

    def start(self) -> Prefix:
        return tuple(reader.start() for reader in self._readers)

    def extend(self, prefixes: Sequence[Prefix], tokens: Tokens) -> Extended:
        ids, parts, ends = np.fromiter(chain(*tokens), np.uint32), [], []
        for at, (member, reader) in enumerate(zip(self._members, self._readers, strict=True)):
            own = iter(member.own(ids).tolist())
            lists = [list(islice(own, len(some))) for some in tokens]
            logprobs, longer = reader.extend([prefix[at] for prefix in prefixes], lists)
            parts.append(member.restrict(logprobs, ids))
            ends.append(longer)
        with np.errstate(divide="ignore"):
            blended = np.log(self._weights @ np.exp(parts, dtype=np.float64))
        return blended, list(zip(*ends, strict=True))


class _WindowReader:
    """For n-gram models. A prefix is its last order - 1 ids, which are scored again as context."""

    def __init__(self, model: MarkovModel) -> None:
        self._model, self.context = model, model.order - 1

    def start(self) -> Prefix:
        return []

    def extend(self, prefixes: Sequence[Prefix], tokens: Tokens) -> Extended:
        spans = list(map(list.__add__, prefixes, tokens))
        offsets = np.cumsum([0, *map(len, spans)])
        logprobs = self._model.score_tokens(np.fromiter(chain(*spans), np.uint32), offsets)
        first_new = np.add(offsets[:-1], [*map(len, prefixes)])
        is_new = np.arange(len(logprobs)) >= first_new.repeat(np.diff(offsets))
        return logprobs[is_new], [span[max(len(span) - self.context, 0) :] for span in spans]


class _Node:
    """Until it has a `row`, `state` is the state before `token`. It never refers to its parent."""

    __slots__ = ("children", "row", "state", "token")

    def __init__(self, state: State, token: int | None, row: Logprobs | None = None) -> None:
        self.state, self.token, self.row = state, token, row
        self.children: dict[int, _Node] = {}


class _StatefulReader:
    """For any model. A prefix is read, and its next tokens scored, only if it is extended."""

    context = _RECURRENT_CONTEXT

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._first_row = model, model.next_logprobs([model.start()])[0]

    def start(self) -> Prefix:
        return _Node(self._model.start(), None, self._first_row)

    def extend(self, prefixes: Sequence[Prefix], tokens: Tokens) -> Extended:
        nodes, found = list(prefixes), [list[float]() for _ in prefixes]
        for place in range(max(map(len, tokens))):
            going = [at for at, own in enumerate(tokens) if place < len(own)]
            self._read(list(dict.fromkeys(nodes[at] for at in going if nodes[at].row is None)))
            for at in going:
                node, token = nodes[at], tokens[at][place]
                found[at].append(node.row.item(token))
                if token not in node.children:
                    node.children[token] = _Node(node.state, token)
                nodes[at] = node.children[token]
        return np.fromiter(chain(*found), np.float32), nodes

    def _read(self, nodes: list[_Node]) -> None:
        size = self._model.states_per_batch
        for batch in (nodes[start : start + size] for start in range(0, len(nodes), size)):
            ids = np.array([node.token for node in batch], np.uint32)
            states = self._model.advance([node.state for node in batch], ids)
            rows = self._model.next_logprobs(states)
            for node, state, row in zip(batch, states, rows, strict=True):
                node.state, node.row = state, row.copy()  # a view would keep the whole batch alive
