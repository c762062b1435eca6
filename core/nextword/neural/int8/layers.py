"""One step of each family's hidden layer. Inputs, outputs and states are (lanes, width)."""

from collections.abc import Callable

import numpy as np

from nextword.neural.config import NetworkConfig
from nextword.neural.int8.weights import Floats, Weights


def _sigmoid(values: Floats) -> Floats:
    return np.tanh(values * np.float32(0.5)) * np.float32(0.5) + np.float32(0.5)


def _relu(values: Floats) -> Floats:
    return np.maximum(values, np.float32(0))


_NONLINEARITIES: dict[str, Callable[[Floats], Floats]] = {
    "tanh": np.tanh,
    "relu": _relu,
    "sigmoid": _sigmoid,
}


class Layer:
    """`name` begins the names of its weights. Gates are in PyTorch's order."""

    gates = 1
    state_size = 0  # in multiples of `units`

    def __init__(
        self, config: NetworkConfig, weights: Weights, name: str, inputs: int, units: int
    ) -> None:
        self.config, self.units = config, units
        self.input = weights.matrix(
            f"{name}.input_weight", self.gates * units, inputs, f"{name}.bias"
        )
        if self.state_size:
            self.hidden = weights.matrix(f"{name}.hidden_weight", self.gates * units, units)
        shapes = enumerate(config.factor_shapes(inputs, units))
        self.factors = [weights.matrix(f"{name}.factors.{at}", *shape) for at, shape in shapes]

    def __call__(self, inputs: Floats, state: Floats) -> Floats:
        """Return the output, followed in the same rows by the rest of the next state."""
        raise NotImplementedError


class Dense(Layer):
    def __call__(self, inputs: Floats, state: Floats) -> Floats:
        return _NONLINEARITIES[self.config.nonlinearity](self.input(inputs))


class Elman(Layer):
    state_size = 1

    def __call__(self, inputs: Floats, state: Floats) -> Floats:
        total = self.input(inputs) + self.hidden(state)
        return _NONLINEARITIES[self.config.nonlinearity](total)


class Gru(Layer):
    gates, state_size = 3, 1

    def __call__(self, inputs: Floats, state: Floats) -> Floats:
        driven, recurrent, units = self.input(inputs), self.hidden(state), self.units
        gates = _sigmoid(driven[:, : 2 * units] + recurrent[:, : 2 * units])
        reset, update = gates[:, :units], gates[:, units:]
        candidate = np.tanh(driven[:, 2 * units :] + reset * recurrent[:, 2 * units :])
        return candidate + update * (state - candidate)


class Lstm(Layer):
    gates, state_size = 4, 2

    def __call__(self, inputs: Floats, state: Floats) -> Floats:
        values, memory = [inputs, state[:, : self.units]], state[:, self.units :]
        for at, (down, up) in enumerate(zip(self.factors[::2], self.factors[1::2], strict=True)):
            values[at % 2] = np.float32(2) * _sigmoid(up(down(values[1 - at % 2]))) * values[at % 2]
        totals = (self.input(values[0]) + self.hidden(values[1])).reshape(-1, 4, self.units)
        input_gate, forget_gate, _, output_gate = _sigmoid(totals).swapaxes(0, 1)
        if self.config.capped_input_gate:
            input_gate = np.minimum(input_gate, 1 - forget_gate)
        memory = forget_gate * memory + input_gate * np.tanh(totals[:, 2])
        return np.concatenate([output_gate * np.tanh(memory), memory], axis=1)


LAYERS: dict[str, type[Layer]] = {"lstm": Lstm, "gru": Gru, "elman": Elman, "window": Dense}
