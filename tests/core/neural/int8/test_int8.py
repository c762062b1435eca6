import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import nextword
from nextword.mixture import mix
from nextword.neural import layers
from nextword.neural.int8 import model as int8_model
from nextword.neural.int8 import softmax
from nextword.neural.int8.weights import Weights, rounded
from nextword.neural.model import NeuralModel, load_network
from small_models import RECURRENT_SHAPES, sentences

CONTEXT = "the students opened their"
SHAPES = [
    *RECURRENT_SHAPES,
    {"cell": "window", "nonlinearity": "sigmoid", "window": 3, "embed_dim": 7},
    {"cell": "window", "window": 1, "layers": 1},
]


def rounded_in_torch(model):
    """The oracle: torch's network, with each row of weights rounded by torch."""
    network, codec = load_network(model.stored)
    for name, weight in network.weights().items():
        if weight.ndim > 1 and "bias" not in name:
            rows = weight.flatten(1) if network.config.family == "window" else weight.flatten(0, -2)
            steps = rows.abs().amax(1, keepdim=True) / 127
            rows.copy_(torch.round(rows / steps) * steps)
    return NeuralModel(network, codec)


@pytest.mark.parametrize("lanes", [0, 1, 5, 60])
@pytest.mark.parametrize("shape", [(1, 1), (7, 33), (1030, 300)])
def test_a_product_is_that_of_the_rounded_weights(lanes, shape):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=shape).astype(np.float32) * rng.integers(3, size=(shape[0], 1))
    inputs = rng.normal(size=(lanes, shape[1])).astype(np.float32)

    arrays = rounded("w", weights.astype(np.float32)) | {"b": np.float32(np.arange(shape[0]) / 99)}
    matrix = Weights(arrays, "file").matrix("w", *shape, bias="b")

    restored = matrix.rows(np.arange(shape[0])).astype(float)
    assert (np.abs(restored - weights) <= np.abs(weights).max(1, keepdims=True) / 253).all()
    np.testing.assert_allclose(matrix(inputs), inputs @ restored.T + arrays["b"], atol=2e-4)
    assert np.array_equal(matrix(inputs)[:1], matrix(inputs[:1]))


def test_logits_too_large_or_small_to_exponentiate_are_still_normalised():
    logits = np.float32([[1000, 999], [-1000, -1001], [0, -1]])
    expected = logits[:, :1] + np.log1p(np.exp(-1))
    np.testing.assert_allclose(softmax._log_totals(logits), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_query_gives_what_torch_gives_with_the_rounded_weights(zoo, monkeypatch, shape):
    monkeypatch.setattr(int8_model, "_BATCH_VALUES", 80 * 700)
    monkeypatch.setattr(softmax, "_LOGITS", 1)
    source = zoo("neural", **shape)
    model, oracle = nextword.convert(source, "small", quantize=True), rounded_in_torch(source)
    lines = ["", *sentences(150), "bags", "", " ".join(sentences(130, seed=1)), "", "", "zebra"]

    for eos, context in ((True, ""), (False, CONTEXT)):
        ids, offsets, _, _ = model.codec.encode(lines, eos)
        expected = oracle.score_tokens(ids, offsets, oracle.state_after(context))
        actual = model.score_tokens(ids, offsets, model.state_after(context))
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    ours, theirs = (m.next_logprobs(m.states_after(lines[:9])) for m in (model, oracle))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert model.distribution(CONTEXT).sum() == pytest.approx(1, abs=1e-5)
    assert model.score(["", ""], eos=False).tolist() == [0, 0]
    assert model.generate("the", greedy=True) == oracle.generate("the", greedy=True)
    assert model.score(lines).sum() == pytest.approx(source.score(lines).sum(), rel=0.01)


def test_the_weights_take_about_a_quarter_of_the_space(zoo, cli):
    source = zoo("neural", hidden_dim=128, spread=0.1, context="stream")

    [written] = cli("convert", source.stored.root, "small", "--quantize", "--json").json
    cli("convert", "small", "again", "--quantize")

    assert written["size_bytes"] < 0.28 * source.stored.size_bytes
    assert nextword.load("small").trained_context == "stream"
    assert (
        nextword.load("again").stored.manifest.files == nextword.load("small").stored.manifest.files
    )
    assert "neural-quantized" in cli("info", "small", "--verify").out


def test_each_member_of_a_mixture_is_quantised_and_then_needs_no_torch(zoo, cli):
    members = [zoo("mixture"), zoo("neural", cell="gru"), zoo("ngram", smoothing="mle")]
    exact = mix(members, "exact", weights=[0.5, 0.3, 0.2])

    assert "kept as it is" in cli("convert", "exact", "small", "--quantize").err

    small = nextword.load("small")
    assert small.stored.manifest.info["members"] == ["mixture", "neural-quantized", "ngram"]
    assert small.models[0].stored.manifest.info["members"] == [
        "ngram-quantized",
        "neural-quantized",
    ]
    np.testing.assert_allclose(small.score(sentences(20)), exact.score(sentences(20)), rtol=0.01)
    query = (
        "import sys; sys.modules['torch'] = None; from nextword_cli.main import main; "
        f"sys.exit(main(['suggest', 'small', {CONTEXT!r}, '-k', '1']))"
    )
    assert "books" in subprocess.check_output([sys.executable, "-c", query], text=True)


@pytest.mark.parametrize("family", ["neural", "mixture"])
def test_quantising_never_replaces_the_exact_model(zoo, cli, family):
    cli("convert", zoo.path(family), "model")
    cli("convert", "model", "model", "--quantize", status=2)
    assert nextword.load("model").score(CONTEXT) == zoo(family).score(CONTEXT)


def test_a_cell_that_computes_something_else_is_refused(zoo, cli, monkeypatch):
    source = zoo.path("neural", cell="elman", nonlinearity="relu", spread=0.3)
    monkeypatch.setitem(layers.NONLINEARITIES, "relu", torch.sin)

    assert "no 8-bit form" in cli("convert", source, "small", "--quantize", status=2).err
    assert not Path("small").exists()


@pytest.mark.parametrize(
    "change",
    [{"hidden_dim": 17}, {"layers": 3}, {"layers": 10**9}, {"family": "gru"}, {"tied": False}],
)
def test_a_manifest_that_does_not_fit_the_weights_is_refused(zoo, change):
    nextword.convert(zoo("neural"), "small", quantize=True)
    manifest = json.loads(Path("small/manifest.json").read_text())
    del manifest["checksum"]
    manifest["settings"] |= change
    Path("small/manifest.json").write_text(json.dumps(manifest))

    with pytest.raises(nextword.UserError, match="restore it from a copy"):
        nextword.load("small")
