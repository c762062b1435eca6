"""A recurrent model's queries on an x86 CPU: the same float32 sums, with much less work.

Weights are laid out once for oneDNN, whose products are twice as fast as the default library's on
AMD processors. A batch is scored as a tree of prefixes, so nothing is padded, and a beginning that
sentences share, as the hypotheses of an n-best list do, is read once.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextword.model import Ids, Logprobs
from nextword.neural.layers import Recurrent, State
from nextword.neural.model import History, NeuralModel
from nextword.neural.network import Network
from nextword.neural.softmax import FullSoftmax

_ROWS = 256  # in one product
_ROW_STEP = 16  # oneDNN compiles a kernel for each number of rows, so few numbers are used
_LOGITS = 1 << 20  # in one product: few enough to stay in the cache for the softmax
_TREE_VALUES = 1 << 25  # tokens x width in one tree, which bounds its memory
_LEAST_SPANS = 4  # with fewer, time is better spent in the layers' own loops


class _Product:
    """`inputs @ weight.T + bias`, for any number of rows."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS), bias

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = len(inputs)
        if rows > _ROW_STEP and rows % _ROW_STEP:
            inputs = torch.nn.functional.pad(inputs, (0, 0, 0, -rows % _ROW_STEP))
        linear = torch.ops.mkldnn._linear_pointwise
        return linear(inputs.contiguous(), self._weight, self._bias, "none", [], "")[:rows]


class _PackedNetwork:
    def __init__(self, network: Network) -> None:
        self._network, output = network, network.output
        self._layers = [layer for layer in network.layers if isinstance(layer, Recurrent)]
        self._driving = [
            _Product(layer.input_weight.flatten(0, 1), layer.bias.flatten())
            for layer in self._layers
        ]
        self._recurrent = [_Product(layer.hidden_weight.flatten(0, 1)) for layer in self._layers]
        self._projection = None if network.projection is None else _Product(network.projection)
        self._logits = None
        if isinstance(output, FullSoftmax):
            self._logits = _Product(output.weight * output.scale, output.bias * output.scale)

    def drive(self, ids: Tensor) -> Tensor:
        """The words' share of the first layer's gates, which no history changes."""
        return torch.cat([self._driving[0](self._network.embedding[p]) for p in ids.split(_ROWS)])

    def step(self, driven: Tensor, state: State) -> History:
        outputs: list[Tensor] = []
        after: State = ()
        for depth, layer in enumerate(self._layers):
            own, state = state[: layer.state_size], state[layer.state_size :]
            driven = self._driving[depth](outputs[-1]) if depth else driven
            own = layer.cell(driven, self._recurrent[depth](own[0]), own)
            outputs.append(own[0])
            after += own
        features = sum(outputs[1:], outputs[0]) if self._network.config.skip else outputs[-1]
        return History(self._projection(features) if self._projection else features, after)

    def logprobs(self, features: Tensor) -> Tensor:
        if not self._logits:
            return self._network.output.logprobs(features)
        logits = self._logits(features)
        return torch.log_softmax(logits, 1, out=logits)

    def target_logprobs(self, features: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """Of each target, after the row of `features` that `rows`, which rise, give for it."""
        output = self._network.output
        if not self._logits:
            return output.target_logprobs(features[rows], targets)
        size = min(max(_LOGITS // output.vocab_size // _ROW_STEP, 4) * _ROW_STEP, _ROWS)
        starts = range(0, len(features) + size, size)
        cuts = pairwise(torch.searchsorted(rows, torch.tensor(starts)).tolist())
        return torch.cat(
            [
                self.logprobs(features[start : start + size])[rows[a:b] - start, targets[a:b]]
                for start, (a, b) in zip(starts, cuts, strict=False)
            ]
        )


class PackedModel(NeuralModel):
    """Answers as `NeuralModel` does, and by its code where the packed form does not apply."""

    @cached_property
    def _packed(self) -> _PackedNetwork | None:
        network = self.network
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        fits = network.embedding.is_cpu and network.config.family != "window"
        is_usable = fits and is_x86 and torch.backends.mkldnn.is_available()
        return _PackedNetwork(network) if is_usable else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def advance(self, states: Sequence[History], ids: Ids) -> list[History]:
        if not (packed := self._packed):
            return super().advance(states, ids)
        hidden = tuple(map(torch.cat, zip(*(state.hidden for state in states), strict=True)))
        after = packed.step(packed.drive(self._tensor(ids)), hidden)
        return [after.rows(slice(lane, lane + 1)) for lane in range(len(states))]

    def read(self, state: History, ids: Ids) -> History:
        return self.advance([state], ids)[0] if len(ids) == 1 else super().read(state, ids)

    def next_logprobs(self, states: Sequence[History]) -> Logprobs:
        if not self._packed:
            return super().next_logprobs(states)
        logprobs = self._packed.logprobs(torch.cat([state.features for state in states])).numpy()
        logprobs[:, self.network.bos_id] = -np.inf
        return logprobs

    def _score(self, features: Tensor, targets: Tensor) -> Logprobs:
        if not (self._packed and len(targets)):
            return super()._score(features, targets)
        return self._score_rows(self._packed, features, torch.arange(len(targets)), targets)

    def _score_rows(
        self, packed: _PackedNetwork, features: Tensor, rows: Tensor, targets: Tensor
    ) -> Logprobs:
        logprobs = packed.target_logprobs(features, rows, targets)
        return logprobs.masked_fill_(targets == self.network.bos_id, -torch.inf).numpy()

    def score_tokens(
        self, ids: Ids, offsets: NDArray[np.int64], state: History | None = None
    ) -> Logprobs:
        if not self._packed:
            return super().score_tokens(ids, offsets, state)
        logprobs = np.empty(len(ids), np.float32)
        for bounds in _groups(offsets, _TREE_VALUES // self.network.config.hidden_dim):
            tokens, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
            if bounds[-1] > _LEAST_SPANS * np.diff(bounds).max():
                found = self._score_tree(self._packed, ids[tokens], bounds, state or self.start())
            else:
                found = super().score_tokens(ids[tokens], bounds, state)
            logprobs[tokens] = found
        return logprobs

    def _score_tree(
        self, packed: _PackedNetwork, ids: Ids, offsets: NDArray[np.int64], root: History
    ) -> Logprobs:
        words, numbers = np.unique(ids, return_inverse=True)
        levels, nodes = _prefix_tree(numbers, offsets)
        driven, hidden, features = packed.drive(self._tensor(words)), root.hidden, [root.features]
        for parents, read in levels:
            blocks = zip(parents.split(_ROWS), read.split(_ROWS), strict=True)
            steps = [
                packed.step(driven.index_select(0, r), tuple(h.index_select(0, p) for h in hidden))
                for p, r in blocks
            ]
            features += [step.features for step in steps]
            hidden = tuple(map(torch.cat, zip(*(step.hidden for step in steps), strict=True)))
        order, logprobs = np.argsort(nodes, kind="stable"), np.empty(len(ids), np.float32)
        rows, targets = self._tensor(nodes[order]), self._tensor(ids[order])
        logprobs[order] = self._score_rows(packed, torch.cat(features), rows, targets)
        return logprobs


def _groups(offsets: NDArray[np.int64], tokens: int) -> Iterator[NDArray[np.int64]]:
    """The offsets of consecutive runs of spans, each of at most `tokens` or else of one span."""
    first = 0
    while first < len(offsets) - 1:
        last = max(int(np.searchsorted(offsets, offsets[first] + tokens, "right")) - 1, first + 1)
        yield offsets[first : last + 1]
        first = last


def _prefix_tree(
    ids: NDArray[np.int64], offsets: NDArray[np.int64]
) -> tuple[list[tuple[Tensor, Tensor]], NDArray[np.int64]]:
    """The distinct prefixes that some token follows, and the one that each token follows.

    A level holds the prefixes of one length, as their parents in the level before and their last
    ids. Prefixes are numbered level by level, from the empty one, which is 0.
    """
    levels, nodes, count, base = [], np.zeros(len(ids), np.int64), 1, int(ids.max()) + 1
    places, ends, parents = offsets[:-1], offsets[1:], np.zeros(len(offsets) - 1, np.int64)
    while (goes_on := places + 1 < ends).any():
        places, ends = places[goes_on], ends[goes_on]
        keys, parents = np.unique(parents[goes_on] * base + ids[places], return_inverse=True)
        levels.append((torch.from_numpy(keys // base), torch.from_numpy(keys % base)))
        places = places + 1
        nodes[places], count = count + parents, count + len(keys)
    return levels, nodes
