"""An 8-bit network behind the common model interface. Its weights stay in the mapped file."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextword.executor import map_in_order, usable_cores
from nextword.model import LanguageModel
from nextword.neural.config import NetworkConfig, stored_config
from nextword.neural.int8.layers import LAYERS
from nextword.neural.int8.network import Int8Network
from nextword.neural.int8.weights import WEIGHTS, Floats, Weights
from nextword.neural.prefix_tree import prefix_tree, span_groups
from nextword.query.ranking import Ids, Logprobs
from nextword.storage.facts import NeuralFacts
from nextword.storage.folder import damaged
from nextword.storage.manifest import MANIFEST, Stored
from nextword.text.codec import Codec

_BATCH_VALUES = 1 << 22  # tokens x the width of a history, which bounds a scoring thread's memory


class Int8Model(LanguageModel):
    """A state is a history of `Int8Network`. All arithmetic is in float32."""

    def __init__(self, config: NetworkConfig, weights: Weights, codec: Codec) -> None:
        self.codec, self._network = codec, Int8Network(config, weights, len(codec.vocabulary))
        self._start = self._network.start(codec.vocabulary.eos_id)
        self._batch_tokens = max(_BATCH_VALUES // len(self._start), 1)

    @classmethod
    def open(cls, stored: Stored) -> Self:
        arrays = stored.data.read_arrays(WEIGHTS)
        try:
            config = stored_config(stored.manifest.settings)
            if config.family not in LAYERS or config.layers > len(arrays):
                raise ValueError
        except ValueError:
            raise damaged(stored.root / MANIFEST) from None
        model = cls(config, Weights(arrays, stored.data / WEIGHTS), Codec.load(stored.data))
        model.stored = stored
        model.trained_context = stored.facts(NeuralFacts).get("context", "both")
        return model

    def _summary(self) -> str:
        return f"quantised {self._network.config.summary}"

    def start(self) -> Floats:
        return self._start

    def advance(self, states: Sequence[Floats], ids: Ids) -> list[Floats]:
        return list(self._network.step(np.array(states), ids)) if len(states) else []

    def read(self, state: Floats, ids: Ids) -> Floats:
        for place in range(len(ids)):
            state = self._network.step(state[None], ids[place : place + 1])[0]
        return state

    def next_logprobs(self, states: Sequence[Floats]) -> Logprobs:
        logprobs = self._network.output.logprobs(self.features(states))
        logprobs[:, self.vocabulary.bos_id] = -np.inf
        return logprobs

    def features(self, states: Sequence[Floats]) -> Floats:
        return self._network.features(np.array(states))

    def score_stream(self, ids: Ids, state: Floats) -> tuple[Logprobs, Floats]:
        logprobs = np.empty(len(ids), np.float32)
        for start in range(0, len(ids), self._batch_tokens):
            stretch, histories = ids[start : start + self._batch_tokens], []
            for place in range(len(stretch)):
                histories.append(state)
                state = self.read(state, stretch[place : place + 1])
            found = self._pick(np.array(histories), np.arange(len(stretch)), stretch)
            logprobs[start : start + len(stretch)] = found
        return logprobs, state

    def score_tokens(
        self, ids: Ids, offsets: NDArray[np.int64], state: Floats | None = None
    ) -> Logprobs:
        logprobs, root = np.empty(len(ids), np.float32), self._start if state is None else state

        def fill(bounds: NDArray[np.int64]) -> None:
            tokens = slice(bounds[0], bounds[-1])
            if len(bounds) == 2 or bounds[0] == bounds[-1]:
                logprobs[tokens] = self.score_stream(ids[tokens], root)[0]
            else:
                logprobs[tokens] = self._score_tree(ids[tokens], bounds - bounds[0], root)

        groups = list(span_groups(offsets, self._batch_tokens))
        list(map_in_order(fill, groups, usable_cores()) if len(groups) > 1 else map(fill, groups))
        return logprobs

    def _score_tree(self, ids: Ids, offsets: NDArray[np.int64], root: Floats) -> Logprobs:
        """Score spans that follow `root`. A prefix that several of them share is read once."""
        levels, nodes = prefix_tree(ids.astype(np.int64), offsets)

        def histories() -> Iterator[Floats]:
            yield (level := root[None])
            for parents, words in levels:
                yield (level := self._network.step(level[parents], words))

        order, logprobs = np.argsort(nodes, kind="stable"), np.empty(len(ids), np.float32)
        logprobs[order] = self._pick(np.concatenate([*histories()]), nodes[order], ids[order])
        return logprobs

    def _pick(self, histories: Floats, rows: NDArray[np.int64], targets: Ids) -> Logprobs:
        """Return log p(targets[i]) after histories[rows[i]]. `rows` must be sorted."""
        network = self._network
        logprobs = network.output.target_logprobs(network.features(histories), rows, targets)
        logprobs[targets == self.vocabulary.bos_id] = -np.inf
        return logprobs
