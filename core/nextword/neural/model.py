"""A trained network behind the common model interface, and its stored form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextword.errors import UserError
from nextword.model import LanguageModel
from nextword.neural.config import NetworkConfig, stored_config
from nextword.neural.devices import fit_threads_to_quota
from nextword.neural.dynamic import DynamicScorer
from nextword.neural.families import MissingCellError
from nextword.neural.layers import State
from nextword.neural.network import Network
from nextword.query.primitives import Features, Learner
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import AdaptSettings
from nextword.storage.facts import NeuralFacts
from nextword.storage.folder import FileEntry, Folder
from nextword.storage.manifest import Stored
from nextword.text.codec import Codec

WEIGHTS = "weights.safetensors"
_BATCH_TOKENS = 8192  # bounds the memory of scoring, however long a line is
_BATCH_LANES = 256


class History(NamedTuple):
    """Rows that stand for histories: one as a public state, many within a batch."""

    features: Tensor  # (lanes, width), which predict the next token
    hidden: State

    def rows(self, index: slice) -> "History":
        return History(self.features[index], tuple(part[index] for part in self.hidden))


def _stack(histories: Sequence[History]) -> History:
    features, hidden = zip(*histories, strict=True)
    return History(torch.cat(features), tuple(map(torch.cat, zip(*hidden, strict=True))))


def blank_network(config: NetworkConfig, codec: Codec) -> Network:
    vocabulary = codec.vocabulary
    return Network(config, len(vocabulary), vocabulary.bos_id, vocabulary.eos_id)


def save_network(network: Network, codec: Codec, folder: Folder) -> dict[str, FileEntry]:
    weights = safetensors.torch.save(network.weights())
    return {WEIGHTS: folder.write_bytes(WEIGHTS, weights), **codec.save(folder)}


def load_network(stored: Stored) -> tuple[Network, Codec]:
    fit_threads_to_quota()
    codec, settings = Codec.load(stored.data), stored.manifest.settings
    try:
        config = stored_config(settings)
        weights = safetensors.torch.load_file(stored.data.path(WEIGHTS))
        if config.layers > len(weights):
            raise ValueError("more layers than weights")
        with torch.device("meta"):  # so that a false manifest cannot ask for memory
            shapes = {k: w.shape for k, w in blank_network(config, codec).weights().items()}
        if shapes != {name: weight.shape for name, weight in weights.items()}:
            raise ValueError("the weights do not fit the manifest's architecture")
    except MissingCellError:
        raise
    except (ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"{stored.root} is damaged ({error}); restore it from a copy.") from None
    network = blank_network(config, codec)
    network.take_weights(weights)
    return network, codec


class NeuralModel(LanguageModel):
    """Computes in float32, so that a score depends on its batch and device only by rounding."""

    def __init__(self, network: Network, codec: Codec) -> None:
        self.network, self.codec = network.eval().requires_grad_(False), codec
        self._device = network.embedding.device
        first = self._tensor(np.array([[network.eos_id]]))
        features, hidden = network(first, network.blank_state(1))
        self._start = History(features[0], hidden)

    @classmethod
    def open(cls, stored: Stored, device: str | None = None) -> "NeuralModel":
        """On `device`; by default on a GPU if one is visible."""
        network, codec = load_network(stored)
        model = cls(network.to(device or ("cuda" if torch.cuda.is_available() else "cpu")), codec)
        model.stored, model.trained_context = (
            stored,
            stored.facts(NeuralFacts).get("context", "both"),
        )
        return model

    def _summary(self) -> str:
        return self.network.config.summary

    def _tensor(self, ids: NDArray[np.integer]) -> Tensor:
        return torch.from_numpy(ids.astype(np.int64)).to(self._device)

    def _run(self, history: History, ids: Tensor) -> Iterator[tuple[slice, Tensor, History]]:
        """For each stretch of (time, lanes) `ids`: the features that predict it, and its end."""
        steps = max(1, _BATCH_TOKENS // ids.shape[1])
        for start in range(0, len(ids), steps):
            stretch = slice(start, start + steps)
            features, hidden = self.network(ids[stretch], history.hidden)
            predicting = torch.cat([history.features[None], features[:-1]])
            history = History(features[-1].clone(), tuple(part.clone() for part in hidden))
            yield stretch, predicting, history

    def _score(self, features: Tensor, targets: Tensor) -> Logprobs:
        logprobs = self.network.output.target_logprobs(features, targets)
        return logprobs.masked_fill_(targets == self.network.bos_id, -torch.inf).cpu().numpy()

    def start(self) -> History:
        return self._start

    def score_tokens(
        self, ids: Ids, offsets: NDArray[np.int64], state: History | None = None
    ) -> Logprobs:
        logprobs = np.empty(len(ids), np.float32)
        for places, features, targets in self._spans(ids, offsets, state or self._start):
            logprobs[places] = self._score(features, targets)
        return logprobs

    def _spans(
        self, ids: Ids, offsets: NDArray[np.int64], state: History
    ) -> Iterator[tuple[NDArray[np.int64], Tensor, Tensor]]:
        """Yield batches of tokens: their places, the features that predict them, and their ids."""
        lengths = np.diff(offsets)
        for spans in _like_lengths(lengths):
            steps = np.arange(lengths[spans[0]])[:, None]
            is_real = steps < lengths[spans]  # (time, lanes)
            places = np.where(is_real, offsets[spans] + steps, 0)
            tokens, real = self._tensor(ids[places]), torch.from_numpy(is_real).to(self._device)
            for rows, features, _ in self._run(_stack([state] * len(spans)), tokens):
                yield places[rows][is_real[rows]], features[real[rows]], tokens[rows][real[rows]]

    def features(self, states: Sequence[History]) -> Features:
        return torch.cat([state.features for state in states]).cpu().numpy()

    def features_along(self, ids: Ids, offsets: NDArray[np.int64], state: History) -> Features:
        found = np.empty((len(ids), state.features.shape[1]), np.float32)
        for places, features, _ in self._spans(ids, offsets, state):
            found[places] = features.cpu().numpy()
        return found

    def score_with_features(
        self, ids: Ids, offsets: NDArray[np.int64] | None, state: History
    ) -> tuple[Logprobs, Features, History]:
        tokens = self._tensor(ids)
        if offsets is None:
            _, stretches, states = zip(*self._run(state, tokens[:, None]), strict=True)
            features, state = torch.cat(stretches)[:, 0], states[-1]
        else:
            features = torch.from_numpy(self.features_along(ids, offsets, state)).to(self._device)
        return self._score(features, tokens), features.cpu().numpy(), state

    def learner(self, settings: AdaptSettings, is_stream: bool) -> Learner:
        return DynamicScorer(self.network, settings, is_stream)

    def score_stream(self, ids: Ids, state: History) -> tuple[Logprobs, History]:
        logprobs, tokens = np.empty(len(ids), np.float32), self._tensor(ids)[:, None]
        for rows, features, after in self._run(state, tokens):
            logprobs[rows], state = self._score(features[:, 0], tokens[rows, 0]), after
        return logprobs, state

    def read(self, state: History, ids: Ids) -> History:
        for _, _, after in self._run(state, self._tensor(ids)[:, None]):
            state = after
        return state

    def advance(self, states: Sequence[History], ids: Ids) -> list[History]:
        features, hidden = self.network(self._tensor(ids)[None], _stack(states).hidden)
        after = History(features[0], hidden)
        return [after.rows(slice(lane, lane + 1)) for lane in range(len(states))]

    def next_logprobs(self, states: Sequence[History]) -> Logprobs:
        logprobs = self.network.output.logprobs(torch.cat([state.features for state in states]))
        logprobs[:, self.network.bos_id] = -torch.inf
        return logprobs.cpu().numpy()


def _like_lengths(lengths: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Batches of the non-empty spans, longest first, in which padding stays a small share."""
    spans = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(spans):
        candidates = lengths[spans[:_BATCH_LANES]]
        count = np.count_nonzero(candidates >= 0.75 * candidates[0] - 4)
        yield spans[:count]
        spans = spans[count:]
