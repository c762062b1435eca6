"""An 8-bit network, which reads one token in each lane at a time."""

import numpy as np
from numpy.typing import NDArray

from nextword.neural.config import NetworkConfig
from nextword.neural.int8.layers import LAYERS, Layer
from nextword.neural.int8.softmax import Classes, Clusters
from nextword.neural.int8.weights import Floats, Weights


class Int8Network:
    """A history is one row of floats.

    It holds the features that predict the next token, then a window model's embeddings of the
    earlier words, and then the state of each layer.
    """

    def __init__(self, config: NetworkConfig, weights: Weights, words: int) -> None:
        self.config = config
        self._embedding = weights.matrix("embedding", words, config.input_dim)
        self._earlier_words = config.window - 1 if config.family == "window" else 0
        self._layers: list[Layer] = []
        width = config.input_dim * (self._earlier_words + 1)
        for depth, units in enumerate(config.layer_dims):
            layer = LAYERS[config.family](config, weights, f"layers.{depth}", width, units)
            self._layers.append(layer)
            width = units
        self._projection = None
        if config.projected_dim:
            self._projection = weights.matrix("projection", config.projected_dim, width)
        self._features = width = config.projected_dim or width
        scale = weights.vector("output.scale", 1).item()
        self.output: Classes | Clusters
        if config.softmax == "adaptive":
            self.output = Clusters(weights, width, words, scale)
        else:
            name = "embedding" if config.tied else "output.weight"
            self.output = Classes(weights.matrix(name, words, width, "output.bias", scale))

    def start(self, eos_id: int) -> Floats:
        """Return the history at the start of a sentence, which begins by reading `</s>`."""
        ids = np.array([eos_id])
        earlier = np.tile(self._embedding.rows(ids)[0], self._earlier_words)
        states = sum(layer.state_size * layer.units for layer in self._layers)
        blank = np.pad(earlier, (self._features, states))
        return self.step(blank[None], ids)[0]

    def features(self, histories: Floats) -> Floats:
        return histories[:, : self._features]

    def step(self, histories: Floats, ids: NDArray[np.integer]) -> Floats:
        """Return the history after `histories[i]` has read `ids[i]`, for each i."""
        inputs, place = self._embedding.rows(ids), self._features
        carried, outputs = [], []
        if self._earlier_words:
            place += self._earlier_words * self.config.input_dim
            inputs = np.concatenate([histories[:, self._features : place], inputs], axis=1)
            carried.append(inputs[:, self.config.input_dim :])
        for layer in self._layers:
            size = layer.state_size * layer.units
            after = layer(inputs, histories[:, place : place + size])
            inputs, place = after[:, : layer.units], place + size
            carried.append(after[:, :size])
            outputs.append(inputs)
        features = sum(outputs[1:], outputs[0]) if self.config.skip else inputs
        if self._projection:
            features = self._projection(features)
        return np.concatenate([features, *carried], axis=1)
