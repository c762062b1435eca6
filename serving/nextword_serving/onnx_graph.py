"""A recurrent network as ONNX operators, in the two forms that sherpa-onnx reads."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from nextword.neural.layers import LAYER_MATRICES
from nextword.neural.network import Network
from nextword.neural.softmax import NEVER, AdaptiveSoftmax

Value = str | NDArray[Any] | list[int] | int  # a name in the graph, or a constant
Shapes = dict[str, list[int | str | None]]

_OPSET, _IR_VERSION = 13, 7  # old enough for the runtimes that recognisers ship with
# By family: the operator, and our gates in its order.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "elman": ("RNN", [0])}


class _Graph:
    def __init__(self, network: Network) -> None:
        self.network, self.config = network, network.config
        self._weights = {name: w.cpu().numpy() for name, w in network.weights().items()}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._numbers = count()

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self._constants)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, kind: str, inputs: list[Value], outputs: int, **attributes: Any) -> list[str]:
        number = next(self._numbers)
        names = [f"{kind}{number}.{index}" for index in range(outputs)]
        self._nodes.append(
            helper.make_node(kind, list(map(self._name, inputs)), names, names[0], **attributes)
        )
        return names

    def __call__(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.node(kind, list(inputs), 1, **attributes)[0]

    def features(self, ids: str, states: list[list[str]]) -> tuple[str, list[list[str]]]:
        """From (time, N) ids and each layer's (1, N, units) state. With a state, time is 1."""
        flow, outputs, after = self("Gather", self._weights["embedding"], ids), [], []
        for depth, state in enumerate(states):
            flow, following = self._layer(depth, flow, state)
            outputs.append(flow)
            after.append(following)
        flow = self("Sum", *outputs) if self.config.skip else flow
        if "projection" in self._weights:
            flow = self("MatMul", flow, self._weights["projection"].T)
        return flow, after

    def _layer(self, depth: int, flow: str, state: list[str]) -> tuple[str, list[str]]:
        if self.config.extends_lstm:  # ONNX has no operator for these cells
            after = self._lstm_step(depth, flow, *state) if state else []
            return after[0] if after else self._scanned_lstm(depth, flow), after
        kind, gates = _CELLS[str(self.network.fast_path)]
        units = self.config.layer_dims[depth]
        driving, recurrent, bias = (
            np.concatenate(self._weights[f"layers.{depth}.{name}"][gates])[None]
            for name in ("input_weight", "hidden_weight", "bias")
        )
        options: dict[str, dict[str, Any]] = {
            "GRU": {"linear_before_reset": 1},
            "RNN": {"activations": [self.config.nonlinearity.title()]},
        }
        inputs: list[Value] = [flow, driving, recurrent, np.hstack([bias, 0 * bias]), "", *state]
        output, *after = self.node(
            kind, inputs, 3 if kind == "LSTM" else 2, hidden_size=units, **options.get(kind, {})
        )
        return self("Squeeze", output, [1]), after

    def _lstm_step(self, depth: int, inputs: str, hidden: str, memory: str) -> list[str]:
        """Return the next output and memory. All tensors have their units on the last axis."""
        prefix, values = f"layers.{depth}.", [inputs, hidden]
        weights = {name.removeprefix(prefix): w for name, w in self._weights.items()}
        one, two = (np.array(number, np.float32) for number in (1, 2))
        for at in range(self.config.mogrifier_rounds):
            narrow = self("MatMul", values[1 - at % 2], weights[f"factors.{2 * at}"].T)
            chance = self("Sigmoid", self("MatMul", narrow, weights[f"factors.{2 * at + 1}"].T))
            values[at % 2] = self("Mul", self("Mul", chance, two), values[at % 2])
        driven, recurrent = (
            self("MatMul", value, np.concatenate(weights[name]).T)
            for value, name in zip(values, LAYER_MATRICES, strict=True)
        )
        totals = self("Add", self("Add", driven, weights["bias"].ravel()), recurrent)
        input_gate, forget_gate, candidate, output_gate = map(
            self,
            ["Sigmoid", "Sigmoid", "Tanh", "Sigmoid"],
            self.node("Split", [totals], 4, axis=-1),
        )
        if self.config.capped_input_gate:
            input_gate = self("Min", input_gate, self("Sub", one, forget_gate))
        memory = self("Add", self("Mul", forget_gate, memory), self("Mul", input_gate, candidate))
        return [self("Mul", output_gate, self("Tanh", memory)), memory]

    def _scanned_lstm(self, depth: int, flow: str) -> str:
        """Return the outputs of `_lstm_step` over all time steps, from a state of zeros."""
        lanes = self("Gather", self("Shape", flow), [1])
        zeros = self(
            "ConstantOfShape", self("Concat", lanes, [self.config.layer_dims[depth]], axis=0)
        )
        hidden, memory, inputs = (f"{name}{depth}" for name in ("hidden", "memory", "inputs"))
        outer, self._nodes = self._nodes, []
        after = self._lstm_step(depth, inputs, hidden, memory)
        after.append(self("Identity", after[0]))
        given, returned = (
            _declared({name: [None, None] for name in names})
            for names in ([hidden, memory, inputs], after)
        )
        body, self._nodes = helper.make_graph(self._nodes, f"step{depth}", given, returned), outer
        return self.node("Scan", [zeros, zeros, flow], 3, body=body, num_scan_inputs=1)[2]

    def logprobs(self, features: str) -> str:
        """Over the model's own ids, along the last axis."""
        weights, output = self._weights, self.network.output
        scale = weights["output.scale"]
        if not isinstance(output, AdaptiveSoftmax):
            matrix = weights.get("output.weight", weights["embedding"])
            return self._softmax(features, matrix * scale, weights["output.bias"] * scale)
        weights = {name.removeprefix("output.clusters."): w for name, w in weights.items()}
        head = self._softmax(features, weights["head.weight"] * scale, weights["head.bias"])
        first = output.clusters.shortlist_size
        parts = [self("Slice", head, [0], [first], [-1])]
        for index in range(output.clusters.n_clusters):
            narrowed = self("MatMul", features, weights[f"tail.{index}.0.weight"].T * scale)
            within = self._softmax(narrowed, weights[f"tail.{index}.1.weight"], None)
            parts.append(self("Add", within, self("Gather", head, [first + index], axis=-1)))
        by_id = self("Gather", self("Concat", *parts, axis=-1), weights["output.ranks"], axis=-1)
        never = np.zeros(output.vocab_size, np.float32)
        never[output.bos_id] = NEVER
        return self("Add", by_id, never)

    def _softmax(self, features: str, matrix: NDArray[Any], bias: NDArray[Any] | None) -> str:
        logits = self("MatMul", features, matrix.T)
        return self("LogSoftmax", logits if bias is None else self("Add", logits, bias), axis=-1)

    def model(self, inputs: Shapes, outputs: Shapes, values: list[str]) -> onnx.ModelProto:
        for name, value in zip(outputs, values, strict=True):
            self._nodes.append(helper.make_node("Identity", [value], [name], name))
        graph = helper.make_graph(
            self._nodes, "nextword", _declared(inputs), _declared(outputs), self._constants
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="nextword"
        )


def _declared(shapes: Shapes) -> list[onnx.ValueInfoProto]:
    kinds = {"x": TensorProto.INT64, "x_lens": TensorProto.INT64}
    return [
        helper.make_tensor_value_info(name, kinds.get(name, TensorProto.FLOAT), shape)
        for name, shape in shapes.items()
    ]


def offline_model(network: Network, own_ids: NDArray[np.int64]) -> onnx.ModelProto:
    """`x` [N, L] and `x_lens` [N] to `nll` [N]. `own_ids` maps the recogniser's ids to ours."""
    add = _Graph(network)
    ends = np.array(network.eos_id, np.int64)
    tokens = add("Pad", add("Transpose", "x"), [0, 0, 1, 0])  # (L + 1, N)
    steps = add("Range", 0, add("Gather", add("Shape", tokens), 0), 1)
    steps = add("Unsqueeze", steps, [1])  # (L + 1, 1)
    is_word = add("Less", steps, "x_lens")  # the padding may hold anything
    targets = add("Where", is_word, add("Gather", own_ids, add("Where", is_word, tokens, 0)), ends)
    inputs = add("Slice", add("Pad", targets, [1, 0, 0, 0], ends), [0], [-1], [0])
    features, _ = add.features(inputs, [[]] * network.config.layers)
    picked = add("GatherElements", add.logprobs(features), add("Unsqueeze", targets, [2]), axis=2)
    is_scored = add("LessOrEqual", steps, "x_lens")
    terms = add("Where", is_scored, add("Squeeze", picked, [2]), np.zeros((), np.float32))
    nll = add("Neg", add("ReduceSum", terms, [0], keepdims=0))
    return add.model({"x": ["N", "L"], "x_lens": ["N"]}, {"nll": ["N"]}, [nll])


def streaming_model(
    network: Network, read_ids: NDArray[np.int64], predicted_ids: NDArray[np.int64]
) -> onnx.ModelProto:
    """One step. The two tables map the recogniser's ids to ours, going in and coming out.

    A layer narrower than the widest has its state padded. A GRU or Elman model hands `c0` back.
    """
    add, dims = _Graph(network), network.config.layer_dims
    parts = ["h0", "c0"] if network.fast_path == "lstm" else ["h0"]
    states = [
        [add("Slice", part, [depth, 0], [depth + 1, units], [0, 2]) for part in parts]
        for depth, units in enumerate(dims)
    ]
    features, after = add.features(add("Gather", read_ids, add("Transpose", "x")), states)
    logprobs = add("Gather", add.logprobs(add("Squeeze", features, [0])), predicted_ids, axis=1)
    pads = [[0, 0, 0, 0, 0, max(dims) - units] for units in dims]
    following = [
        add("Concat", *(add("Pad", *pair) for pair in zip(layers, pads, strict=True)), axis=0)
        for layers in zip(*after, strict=True)
    ]
    state: list[int | str | None] = [len(dims), "N", max(dims)]
    return add.model(
        {"x": ["N", 1], "h0": state, "c0": state},
        {"log_softmax": ["N", len(predicted_ids)], "next_h0": state, "next_c0": state},
        [logprobs, *following, "c0"][:3],
    )
