"""Rounds a neural model's matrices to 8 bits, and stores the result once it has been checked."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nextword.errors import UserError
from nextword.neural import int8
from nextword.neural import model as exact
from nextword.neural.int8.layers import LAYERS
from nextword.neural.int8.model import Int8Model
from nextword.neural.int8.weights import WEIGHTS, Weights, rounded
from nextword.neural.network import Network
from nextword.storage.folder import Folder
from nextword.storage.lineage import Origins
from nextword.storage.manifest import Stored
from nextword.storage.output import Output

_CHECKED_TOKENS = 12
_TOLERANCE_NATS = 0.01


def quantize_network(source: Stored, out: Folder) -> Stored:
    """Write an 8-bit copy of a neural model. Its other files and its facts are kept."""
    manifest, origins = source.manifest, Origins({"parent": [source]})
    inputs = manifest.inputs | {"quantized": source.content_fingerprint}
    with Output(out, int8.KIND, manifest.settings, inputs, origins=origins) as output:
        if output.finished:
            return output.finished
        network, codec = exact.load_network(source)
        if network.config.family not in LAYERS:
            raise _no_int8_form(source)
        arrays = _round_in_place(network, source)
        small = Int8Model(network.config, Weights(arrays, output.data / WEIGHTS), codec)
        if not _agree(small, exact.NeuralModel(network, codec)):
            raise _no_int8_form(source)
        files = {
            name: output.data.write_bytes(name, source.data.read_buffer(name))
            for name in manifest.files.keys() - {exact.WEIGHTS}
        }
        files[WEIGHTS] = output.data.write_arrays(WEIGHTS, arrays)
        return output.commit(files, manifest.info, manifest.format_version)


def _round_in_place(network: Network, source: Stored) -> dict[str, NDArray[Any]]:
    """Return the arrays of the file, and leave the rounded values in the network."""
    arrays: dict[str, NDArray[Any]] = {}
    for name, tensor in network.weights().items():
        values = tensor.numpy()
        if not np.isfinite(values).all():
            raise UserError(f"{source.root} has weights that are not finite; train it again.")
        if values.ndim < 2 or name.endswith("bias"):
            arrays[name] = values.astype(np.float32 if tensor.is_floating_point() else np.int32)
            continue
        # A window layer's rows span its positions. Any other matrix has its inputs on one axis.
        rows = len(values) if network.config.family == "window" else values[..., 0].size
        arrays |= rounded(name, values.reshape(rows, -1))
        matrix = Weights(arrays, source.data).matrix(name, rows, values.size // rows)
        tensor.copy_(torch.from_numpy(matrix.rows(np.arange(rows))).reshape(tensor.shape))
    return {name: values.ravel() for name, values in arrays.items()}


def _agree(small: Int8Model, reference: exact.NeuralModel) -> bool:
    """Whether both compute the same from the same weights, which a changed cell would not."""
    vocabulary = small.vocabulary
    words = np.delete(np.arange(len(vocabulary), dtype=np.uint32), vocabulary.bos_id)
    ids = np.random.default_rng(0).choice(words, _CHECKED_TOKENS)
    ours, _ = small.score_stream(ids, small.start())
    theirs, _ = reference.score_stream(ids, reference.start())
    return np.allclose(ours, theirs, rtol=1e-4, atol=_TOLERANCE_NATS)


def _no_int8_form(source: Stored) -> UserError:
    return UserError(
        f"{source.root} has a cell with no 8-bit form, so it cannot be quantised; use it as it is, "
        f"or train one of the built-in families ({', '.join(LAYERS)})."
    )
