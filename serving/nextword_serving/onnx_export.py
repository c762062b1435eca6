"""Exports a recurrent model for sherpa-onnx, and checks the file in onnxruntime first."""

import logging
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.model import LanguageModel
from nextword.neural.model import NeuralModel
from nextword.storage.folder import Folder, PathLike
from nextword.storage.large_file import create_file
from nextword.text.vocabulary import Vocabulary
from nextword_serving.onnx_graph import offline_model, streaming_model
from nextword_serving.settings import OnnxSettings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it when it is imported

_MAX_BYTES = (1 << 31) - (1 << 24)  # a protocol buffer holds 2 GiB
_PROBE_SENTENCES, _PROBE_TOKENS = 16, 24
_TOLERANCE_NATS = 1e-3


class Exported(NamedTuple):
    size: int  # bytes
    error_nats: float  # the mean absolute error of onnxruntime's token scores, on sampled text


def export_onnx(
    model: LanguageModel, out: PathLike, settings: OnnxSettings | None = None
) -> Exported:
    """Write one self-contained file. A subword model keeps its tokenizer's ids."""
    settings = settings or OnnxSettings()
    if not isinstance(model, NeuralModel) or not model.network.fast_path:
        raise UserError("Only a recurrent model has an ONNX form; give an lstm, gru or elman one.")
    network, tokens = model.network, _recognisers_tokens(model)
    weights = sum(weight.nbytes for weight in network.weights().values())
    if weights + network.config.tied * network.embedding.nbytes > _MAX_BYTES:
        raise UserError("The weights exceed the 2 GiB of an ONNX file; train a smaller model.")
    sos_id, eos_id, size = _markers(tokens, settings)
    own_ids = model.vocabulary.lookup(tokens.words)[:size].astype(np.int64)
    read_ids, predicted_ids = own_ids.copy(), own_ids.copy()
    read_ids[[sos_id, eos_id]] = network.eos_id  # our networks begin a sentence by reading </s>
    predicted_ids[own_ids == network.eos_id] = network.bos_id  # which has no probability
    predicted_ids[eos_id] = network.eos_id
    if settings.form == "offline":
        graph = offline_model(network, own_ids)
    else:
        graph = streaming_model(network, read_ids, predicted_ids)
    facts = {
        "model_type": "rnnlm",
        "num_layers": network.config.layers,
        "hidden_size": max(network.config.layer_dims),
        "sos_id": sos_id,
        "eos_id": eos_id,
        "vocab_size": size,
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in facts.items()})
    content = _quantized(graph) if settings.quantize else graph.SerializeToString()
    words = np.flatnonzero((read_ids == own_ids) & (predicted_ids == own_ids))
    probe, expected = _sampled(model, own_ids, words[~np.isin(words, [sos_id, eos_id])])
    error = float(np.abs(_logprobs(content, probe, sos_id, eos_id) - expected).mean())
    if not error < (np.inf if settings.quantize else _TOLERANCE_NATS):
        raise UserError(
            f"onnxruntime differs from the model by {error:.3g} nats a token, so nothing was "
            "written; check the model with `nextword eval`."
        )
    with create_file(Folder.at(out)) as stream:
        stream.write(content)
    return Exported(len(content), error)


def _recognisers_tokens(model: LanguageModel) -> Vocabulary:
    """The model's tokens, or its subword tokenizer's if a cap has dropped some of those."""
    tokenizer, own = model.codec.tokenizer, model.vocabulary
    if not tokenizer.is_subword:
        return own
    whole = tokenizer.subwords.vocabulary()
    is_capped = np.all(np.diff(whole.lookup(own.words).astype(np.int64)) > 0)
    return whole if is_capped else own


def _markers(tokens: Vocabulary, settings: OnnxSettings) -> tuple[int, int, int]:
    """The start and end ids, and the number of ids without markers that we had to append."""
    sos_id = tokens.bos_id if settings.sos_id is None else settings.sos_id
    eos_id = tokens.eos_id if settings.eos_id is None else settings.eos_id
    for name, value in (("sos_id", sos_id), ("eos_id", eos_id)):
        if not 0 <= value < len(tokens):
            raise UserError(f"{name}={value}; give an id from 0 to {len(tokens) - 1}.")
    size = len(tokens)
    while size - 1 in {tokens.bos_id, tokens.eos_id} - {sos_id, eos_id}:
        size -= 1
    return sos_id, eos_id, size


def _sampled(
    model: LanguageModel, own_ids: NDArray[np.int64], words: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Draw (time, sentences) ids among `words`. Also return their scores, and a row for `</s>`."""
    rng, states = np.random.default_rng(0), [model.start()] * _PROBE_SENTENCES
    drawn, scores = [], []
    for _ in range(_PROBE_TOKENS):
        rows = model.next_logprobs(states)[:, own_ids[words]]
        picks = np.argmax(rows + rng.gumbel(size=rows.shape), axis=1)
        drawn.append(words[picks])
        scores.append(rows[np.arange(len(rows)), picks])
        states = model.advance(states, own_ids[drawn[-1]].astype(np.uint32))
    return np.array(drawn), np.array(
        [*scores, model.next_logprobs(states)[:, model.vocabulary.eos_id]]
    )


def _quantized(graph: onnx.ModelProto) -> bytes:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)  # it advises on the root logger
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(graph, source)
            quantize_dynamic(
                source,
                target,
                per_channel=True,
                reduce_range=True,  # without VNNI, x86's sums of full 8-bit products saturate
                weight_type=QuantType.QInt8,
                extra_options={"EnableSubgraph": True},
            )
            return target.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _logprobs(
    content: bytes, ids: NDArray[np.int64], sos_id: int, eos_id: int
) -> NDArray[np.float32]:
    """Score (time, sentences) ids and the ends, calling either form as sherpa-onnx would."""
    import onnxruntime

    graph, (steps, sentences) = onnx.load_from_string(content), ids.shape
    if is_offline := len(graph.graph.input) == 2:  # it gives only sums, so expose their terms
        (total,) = (node for node in graph.graph.node if node.op_type == "ReduceSum")
        graph.graph.output.append(onnx.helper.make_empty_tensor_value_info(total.input[0]))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    if is_offline:
        return session.run(None, {"x": ids.T.copy(), "x_lens": np.full(sentences, steps)})[1]
    layers, _, units = session.get_inputs()[1].shape
    h0 = c0 = np.zeros((layers, sentences, units), np.float32)
    scores, (starts, ends) = [], np.full((sentences, 2), [sos_id, eos_id]).T
    for read, predicted in zip([starts, *ids], [*ids, ends], strict=True):
        logprobs, h0, c0 = session.run(None, {"x": read[:, None].copy(), "h0": h0, "c0": c0})
        scores.append(logprobs[np.arange(sentences), predicted])
    return np.array(scores)
