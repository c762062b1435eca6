"""Fast float32 inference for recurrent models on an x86 CPU.

Weights are packed once for oneDNN. A batch is scored as a prefix tree, so nothing is padded, and a
prefix that sentences share, as the hypotheses of an n-best list do, is read once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextword.arrays.memory import keep_freed_memory
from nextword.neural.devices import PackedProduct, has_onednn
from nextword.neural.layers import Recurrent, State
from nextword.neural.model import History, NeuralModel
from nextword.neural.network import Network
from nextword.neural.prefix_tree import Levels, prefix_tree, span_groups
from nextword.neural.softmax import FullSoftmax
from nextword.query.ranking import Ids, Logprobs

_ROWS = 256  # rows in one matrix product
_ROW_STEP = 16  # row counts are padded to multiples of this, as oneDNN compiles a kernel for each
_LOGITS = 1 << 22  # logits in one matrix product
_SAFE_LOG2 = 80  # a float32 sum within 2 ** ±80 has lost nothing to overflow or underflow
_TREE_VALUES = 1 << 24  # tokens x width in one tree, which bounds its memory
_LEAST_SPANS = 4  # with fewer spans side by side, the layers' own loops beat the tree


class _Product(PackedProduct):
    """A packed product that takes any number of rows."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__(weight, bias, rows=_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = len(inputs)
        if rows > _ROW_STEP and rows % _ROW_STEP:
            inputs = torch.nn.functional.pad(inputs, (0, 0, 0, -rows % _ROW_STEP))
        return super().__call__(inputs)[:rows]


class _PackedNetwork:
    def __init__(self, network: Network) -> None:
        keep_freed_memory()
        self._network, output = network, network.output
        self._layers = [layer for layer in network.layers if isinstance(layer, Recurrent)]
        self._driving = [
            _Product(layer.input_weight.flatten(0, 1), layer.bias.flatten())
            for layer in self._layers
        ]
        self._recurrent = [_Product(layer.hidden_weight.flatten(0, 1)) for layer in self._layers]
        self._projection = None if network.projection is None else _Product(network.projection)
        self._logits = None  # in base 2, since torch's exp2 is several times as fast as exp
        if isinstance(output, FullSoftmax):
            scale = output.scale / math.log(2)
            self._logits = _Product(output.weight * scale, output.bias * scale)

    def drive(self, ids: Tensor) -> Tensor:
        """Return as much of the first layer's work as depends only on the word."""
        return self._drive(0, self._network.embedding.index_select(0, ids))

    def _drive(self, depth: int, inputs: Tensor) -> Tensor:
        """Return the input term of the gates; for a Mogrifier, which gates it first, the input."""
        return inputs if self._network.config.mogrifier_rounds else self._driving[depth](inputs)

    def step(self, driven: Tensor, state: State) -> History:
        outputs: list[Tensor] = []
        after: State = ()
        for depth, layer in enumerate(self._layers):
            own, state = state[: layer.state_size], state[layer.state_size :]
            driven, read = self._drive(depth, outputs[-1]) if depth else driven, own[0]
            if layer.config.mogrifier_rounds:
                gated, read = layer.mogrify(driven, read)
                driven = self._driving[depth](gated)
            recurrent = self._recurrent[depth](read)
            if layer.fast_path == "lstm":
                own = _lstm_cell(driven, recurrent, own, layer.config.capped_input_gate)
            else:
                own = layer.cell(driven, recurrent, own)
            outputs.append(own[0])
            after += own
        features = sum(outputs[1:], outputs[0]) if self._network.config.skip else outputs[-1]
        return History(self._projection(features) if self._projection else features, after)

    def logprobs(self, features: Tensor) -> Tensor:
        if not self._logits:
            return self._network.output.logprobs(features)
        logits = self._logits(features).mul_(math.log(2))
        return torch.log_softmax(logits, 1, out=logits)

    def walk(self, words: Tensor, levels: Levels, root: History) -> Iterator[Tensor]:
        """Yield the features of a tree's prefixes in blocks, in `prefix_tree`'s numbering."""
        yield root.features
        driven, hidden = self.drive(words), root.hidden
        for level in levels:
            parents, read = map(torch.from_numpy, level)
            following = tuple(part.new_empty(len(read), part.shape[1]) for part in hidden)
            for rows in (slice(start, start + _ROWS) for start in range(0, len(read), _ROWS)):
                before = tuple(part.index_select(0, parents[rows]) for part in hidden)
                features, after = self.step(driven.index_select(0, read[rows]), before)
                for whole, part in zip(following, after, strict=True):
                    whole[rows] = part
                yield features
            hidden = following

    def target_logprobs(self, blocks: Iterable[Tensor], rows: Tensor, targets: Tensor) -> Tensor:
        """Return log p(targets[i]) given row rows[i] of the joined blocks. `rows` is sorted."""
        fitting = _LOGITS // self._network.output.vocab_size // _ROW_STEP * _ROW_STEP
        size = min(max(fitting, 4 * _ROW_STEP), _ROWS) if self._logits else 16 * _ROWS
        starts = range(0, int(rows[-1]) + 1, size)
        cuts = [*torch.searchsorted(rows, torch.tensor(starts)).tolist(), len(rows)]
        logprobs = torch.empty(len(rows))
        for start, (a, b), features in zip(
            starts, pairwise(cuts), _resized(blocks, size), strict=True
        ):
            logprobs[a:b] = self._pick(features, rows[a:b] - start, targets[a:b])
        return logprobs.masked_fill_(targets == self._network.bos_id, -torch.inf)

    def _pick(self, features: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """Score the targets without subtracting the largest logit, unless that proves unsafe."""
        if not self._logits:
            return self._network.output.target_logprobs(features[rows], targets)
        logits = self._logits(features)
        picked = logits[rows, targets]
        totals = logits.exp2_().sum(1).log2_()
        if totals.abs().max() < _SAFE_LOG2:
            return (picked - totals[rows]) * math.log(2)
        return self.logprobs(features)[rows, targets]


def _resized(blocks: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """Yield the blocks' rows again, in blocks of `size` rows."""
    held = None
    for block in blocks:
        *whole, held = (block if held is None else torch.cat([held, block])).split(size)
        yield from whole
    if held is not None:
        yield held


def _lstm_cell(driven: Tensor, recurrent: Tensor, state: State, is_capped: bool) -> State:
    """`Lstm.cell` in place and in a third of the time, by tanh(x) = 2 sigmoid(2x) - 1."""
    input_gate, forget_gate, candidate, output_gate = recurrent.add_(driven).chunk(4, 1)
    candidate.mul_(2)
    recurrent.sigmoid_()
    if is_capped:
        input_gate.clamp_(max=1 - forget_gate)
    memory = (forget_gate * state[1]).sub_(input_gate).addcmul_(input_gate, candidate, value=2)
    return (memory * 2).sigmoid_().mul_(output_gate).mul_(2).sub_(output_gate), memory


class PackedModel(NeuralModel):
    """A faster `NeuralModel`. It falls back on that class where oneDNN does not apply."""

    @cached_property
    def _packed(self) -> _PackedNetwork | None:
        network = self.network
        is_usable = has_onednn(network.embedding) and network.fast_path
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
        return self._packed.target_logprobs([features], torch.arange(len(targets)), targets).numpy()

    def score_tokens(
        self, ids: Ids, offsets: NDArray[np.int64], state: History | None = None
    ) -> Logprobs:
        if not self._packed:
            return super().score_tokens(ids, offsets, state)
        logprobs = np.empty(len(ids), np.float32)
        for bounds in span_groups(offsets, _TREE_VALUES // self.network.config.hidden_dim):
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
        levels, nodes = prefix_tree(numbers, offsets)
        features = packed.walk(self._tensor(words), levels, root)
        order, logprobs = np.argsort(nodes, kind="stable"), np.empty(len(ids), np.float32)
        rows, targets = self._tensor(nodes[order]), self._tensor(ids[order])
        logprobs[order] = packed.target_logprobs(features, rows, targets).numpy()
        return logprobs
