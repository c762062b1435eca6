"""Scores tokens after many different prefixes in a few calls of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextword.ctc.spelling import LEAST_LOGPROB
from nextword.mixture.model import MixtureModel
from nextword.model import LanguageModel
from nextword.query.primitives import State
from nextword.query.ranking import Logprobs

Prefix = Any  # in its reader's own form
Scored = tuple[float, Prefix]  # the log-probability of some tokens, and the prefix that they end


def ngram_order(model: LanguageModel) -> int | None:
    """Return the order of an n-gram model or of a mixture of them; None for any other model."""
    if isinstance(model, MixtureModel):
        orders = [ngram_order(member) or 0 for member in model.models]
        return max(orders) if all(orders) else None
    return None if model.carries_state else getattr(model, "order", None)


class WindowReader:
    """For n-gram models. A prefix is its last order - 1 ids, which are scored again as context."""

    def __init__(self, model: LanguageModel, order: int) -> None:
        self._model, self._length = model, order - 1

    def start(self) -> Prefix:
        return []

    def extend(self, prefixes: Sequence[Prefix], tokens: Sequence[list[int]]) -> list[Scored]:
        spans = list(map(list.__add__, prefixes, tokens))
        offsets = np.cumsum([0, *map(len, spans)])
        ids = np.array([token for span in spans for token in span], np.uint32)
        logprobs = self._model.score_tokens(ids, offsets).clip(LEAST_LOGPROB).tolist()
        return [
            (sum(logprobs[end - len(own) : end]), span[max(len(span) - self._length, 0) :])
            for span, own, end in zip(spans, tokens, offsets[1:].tolist(), strict=True)
        ]


class _Node:
    """Until it has a `row`, `state` is the state before `token`. It never refers to its parent."""

    __slots__ = ("children", "row", "state", "token")

    def __init__(self, state: State, token: int | None) -> None:
        self.state, self.token = state, token
        self.row: Logprobs | None = None
        self.children: dict[int, _Node] = {}


class StatefulReader:
    """For any model. A prefix is read, and its next tokens scored, only if it is extended."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._first_row = model, model.next_logprobs([model.start()])[0]

    def start(self) -> Prefix:
        node = _Node(self._model.start(), None)
        node.row = self._first_row
        return node

    def extend(self, prefixes: Sequence[Prefix], tokens: Sequence[list[int]]) -> list[Scored]:
        nodes, totals = list(prefixes), [0.0] * len(prefixes)
        for place in range(max(map(len, tokens))):
            going = [at for at, own in enumerate(tokens) if place < len(own)]
            self._read(list(dict.fromkeys(nodes[at] for at in going if nodes[at].row is None)))
            for at in going:
                node, token = nodes[at], tokens[at][place]
                totals[at] += max(node.row.item(token), LEAST_LOGPROB)
                nodes[at] = node.children.get(token) or node.children.setdefault(
                    token, _Node(node.state, token)
                )
        return list(zip(totals, nodes, strict=True))

    def _read(self, nodes: list[_Node]) -> None:
        size = self._model.states_per_batch
        for batch in (nodes[start : start + size] for start in range(0, len(nodes), size)):
            ids = np.array([node.token for node in batch], np.uint32)
            states = self._model.advance([node.state for node in batch], ids)
            for node, state, row in zip(
                batch, states, self._model.next_logprobs(states), strict=True
            ):
                node.state, node.row = state, row.copy()  # a view would keep the whole batch alive
