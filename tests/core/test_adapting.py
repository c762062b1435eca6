import json
import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import nextword
from neural_support import MOGRIFIER, on_each_device
from nextword import adapting
from nextword.adapting import Adapting, cache
from nextword.errors import UserError
from nextword.neural import dynamic
from nextword.neural.model import NeuralModel
from nextword.query_settings import AdaptSettings
from small_models import ids_of, sentences

for_each_method = pytest.mark.parametrize("method", ["cache", "dynamic"])
for_each_context = pytest.mark.parametrize("context", ["sentence", "stream"])
ADAPTIVE = {"softmax": "adaptive", "cutoffs": (6, 14), "tied": False}
SHAPES = {
    "lstm": {},
    "mogrifier": MOGRIFIER,
    "gru": {"cell": "gru", "tied": False},
    "elman": {"cell": "elman", "embed_dim": 8},
    "window": {"cell": "window"},
    "adaptive": ADAPTIVE,
}
TEXT = sentences(8, seed=1)


@pytest.fixture
def model_of(zoo, tmp_path):
    def model_of(name):
        if name == "int8":
            return nextword.convert(zoo.path("neural"), tmp_path / "int8", quantize=True)
        return zoo("mixture") if name == "mixture" else zoo("neural", **SHAPES[name])

    return model_of


def logprobs_of(model, lines, context="sentence", **settings):
    return Adapting(settings, None).scorer(model, context)[0](lines)[1]


def walk(model, lines, context):
    """Yield each token, and the state before it, one step at a time."""
    state = model.start()
    for line in lines:
        state = state if context == "stream" else model.start()
        for word in ids_of(model, line):
            yield word, state
            (state,) = model.advance([state], np.array([word], np.uint32))


@for_each_context
@pytest.mark.parametrize("name", [*SHAPES, "mixture", "int8"])
def test_the_cache_agrees_with_a_plain_loop(model_of, name, context, monkeypatch):
    monkeypatch.setattr(cache, "_BLOCK", 7)
    monkeypatch.setattr(cache, "_TRACED_TOKENS", 25)
    model, lines = model_of(name), [*TEXT[:4], " ".join(TEXT[:5]), "", TEXT[0]]
    held, expected = [], []
    for word, state in walk(model, lines, context):
        key = model.features([state])[0].astype(float)
        key, chance = key / np.linalg.norm(key), math.exp(model.next_logprobs([state])[0, word])
        votes = [
            (math.exp(5 * key @ old) / (age + 20) ** 0.5, then)
            for age, (old, then) in enumerate(held[::-1][:30], 1)
        ]
        if votes:
            share = sum(vote for vote, then in votes if then == word) / sum(v for v, _ in votes)
            chance = 0.75 * chance + 0.25 * share
        expected.append(math.log(chance))
        held.append((key, word))
    own = {"cache_weight": 0.25, "cache_sharpness": 5, "cache_recency": 0.5, "cache_window": 30}
    found = logprobs_of(model, lines, context, adapt="cache", **own)
    assert found == pytest.approx(expected, abs=2e-4)


@on_each_device
@pytest.mark.parametrize("name", SHAPES)
def test_dynamic_evaluation_agrees_with_a_plain_loop(model_of, name, device, monkeypatch):
    monkeypatch.setattr(dynamic, "_SURE_MASS", 1e-30)  # every word of a layer that is used
    model = model_of(name)
    stored, ids = model.network.cpu(), model.codec.encode(TEXT).ids[:40].astype(int).tolist()
    network, state = deepcopy(stored).requires_grad_(), stored.blank_state(1)
    tokens, squares, expected = torch.tensor([stored.eos_id, *ids]), {}, []
    for step in range(4):
        part = tokens[10 * step : 10 * step + 11]
        features, state = network(part[:-1, None], tuple(s.detach() for s in state), plain=True)
        logprobs = network.output.logprobs(features[:, 0])[range(10), part[1:]]
        expected += logprobs.tolist()
        network.zero_grad()
        (-logprobs.sum()).backward()
        for key, weight in network.named_parameters():
            width = weight.shape[-1] if weight.dim() > 1 else 1
            gradient, origin = weight.grad.to_dense().view(-1, width), stored.weights()[key]
            squares[key] = 0.998 * squares.get(key, 0) + gradient.square().sum(1, keepdim=True)
            means = squares[key] / sum(0.998**age for age in range(step + 1))
            pace, damping = dynamic.pace_of(key, origin)
            change = -0.5 * pace * gradient / (means.sqrt() + damping * means.mean().sqrt() + 1e-20)
            change += 0.1 * (origin - weight.data).view(-1, width)
            weight.data += (change * gradient.any(1, keepdim=True)).view_as(weight)
    settings = AdaptSettings(dynamic_rate=0.5, dynamic_decay=0.1, dynamic_segment=10)
    learner = NeuralModel(deepcopy(stored).to(device), model.codec).learner(settings, True)
    assert learner(np.array(ids, np.uint32), None) == pytest.approx(expected, abs=2e-3)


@for_each_context
@pytest.mark.parametrize("name", [*SHAPES, "mixture"])
def test_dynamic_evaluation_at_a_rate_of_zero_is_static(model_of, name, context):
    found = logprobs_of(model := model_of(name), TEXT, context, adapt="dynamic", dynamic_rate=0)
    assert found == pytest.approx(logprobs_of(model, TEXT, context), abs=1e-4)


@for_each_method
@pytest.mark.parametrize("name", ["lstm", "adaptive", "mixture"])
def test_a_token_is_scored_before_it_is_learned(model_of, name, method):
    """The 20th token ends a segment. It changes no earlier score, and its own sum to 1."""
    model, settings = model_of(name), AdaptSettings(dynamic_segment=10)
    ids, offsets, found = model.codec.encode(TEXT).ids[:30].copy(), np.array([0, 30]), []
    for word in set(range(len(model.vocabulary))) - {model.vocabulary.bos_id}:
        ids[19:] = word
        scorer = cache.CacheScorer(model, settings, True)
        found.append((scorer if method == "cache" else model.learner(settings, True))(ids, offsets))
    assert np.ptp(np.array(found)[:, :19], axis=0).max() < 1e-5
    assert np.exp(np.array(found)[:, 19]).sum() == pytest.approx(1, abs=1e-4)
    assert abs(found[-1][19] - model.score_stream(ids, model.start())[0][19]) > 1e-3


@for_each_method
@for_each_context
def test_it_does_not_matter_how_a_text_is_cut_into_batches(zoo, method, context):
    scorer, _ = Adapting({"adapt": method}, None).scorer(model := zoo("neural"), context)
    by_line = np.concatenate([scorer([line])[1] for line in TEXT])
    assert by_line == pytest.approx(logprobs_of(model, TEXT, context, adapt=method), abs=1e-4)


@for_each_method
def test_adapting_helps_and_leaves_the_model_as_it_was(zoo, method, monkeypatch):
    model, text = zoo("neural"), sentences(40, seed=2)
    weights, static = deepcopy(model.network.weights()), nextword.evaluate(model, text)
    adapted = nextword.evaluate(model, text, adapt=method)
    assert adapted.perplexity < 0.9 * static.perplexity
    assert static.adaptation is None
    assert all(torch.equal(model.network.weights()[key], old) for key, old in weights.items())
    assert not any(weight.requires_grad for weight in model.network.parameters())
    assert nextword.evaluate(model, text) == static
    monkeypatch.setattr(adapting, "_FEW_LINES", 7)
    with torch.inference_mode():
        scores = model.score(text, adapt=method)
    assert math.exp(-scores.sum() / adapted.tokens) == pytest.approx(adapted.perplexity)


@for_each_method
def test_tuning_beats_the_defaults_keeps_what_is_given_and_can_be_reused(zoo, method):
    model, text, other = zoo("neural"), sentences(30, seed=2), sentences(20, seed=3)
    given = {"cache_recency": 0.3} if method == "cache" else {"dynamic_decay": 0.03}
    plain = nextword.evaluate(model, text, adapt=method, **given)
    tuned = nextword.evaluate(model, text, adapt=method, tune=other, **given)
    assert tuned.perplexity < 0.97 * plain.perplexity
    assert given.items() < tuned.adaptation.items()
    assert nextword.evaluate(model, text, **tuned.adaptation) == tuned


@for_each_method
def test_a_model_whose_states_are_scaled_adapts_alike(zoo, method):
    model = zoo("neural", tied=False, projection=8)
    network = deepcopy(model.network)
    network.projection.mul_(64)
    network.output.weight.div_(64)
    found = logprobs_of(NeuralModel(network, model.codec), TEXT, adapt=method)
    assert found == pytest.approx(logprobs_of(model, TEXT, adapt=method), abs=1e-3)


def test_the_sentences_of_a_paragraph_are_learned_in_their_order(zoo):
    model, lines = zoo("neural"), ["Yes, the bakers closed their eyes.", "Yes, the bakers opened."]
    splitting = NeuralModel(
        model.network,
        replace(model.codec, tokenizer=replace(model.codec.tokenizer, split_sentences=True)),
    )
    apart = model.explain([*lines, *lines], adapt="cache")
    joined = splitting.explain([" ".join(lines)] * 2, adapt="cache")
    assert [line.tokens for line in joined] == [apart[0].tokens + apart[1].tokens] * 2
    found, expected = ([t for line in own for t in line.per_token] for own in (joined, apart))
    assert [t.token for t in found] == [t.token for t in expected]
    assert [t.logprob for t in found] == pytest.approx([t.logprob for t in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ngram", {"adapt": "cache"}, "Only a neural model"),
        ("int8", {"adapt": "dynamic"}, "quantised"),
        ("lstm", {"tune": ["a"]}, "add --adapt"),
        ("lstm", {"adapt": "dynamic", "cache_weight": 0.2}, "needs --adapt cache"),
        ("lstm", {"adapt": "cache", "cache_weight": 1}, "less than 1"),
        ("lstm", {"adapt": "cache", "top_k": 3}, "static"),
        ("lstm", {"adapt": "cache", "tune": []}, "empty"),
        ("lstm", {"adapt": "cache", "tune": TEXT}, "the one being scored"),
        ("lstm", {"adapt": "cache", "tune": TEXT[2:4]}, "the one being scored"),
        ("lstm", {"adapt": "cache", "tune": [*sentences(50), *TEXT]}, "the one being scored"),
    ],
)
def test_what_cannot_adapt_fairly_is_refused(zoo, model_of, name, settings, message):
    with pytest.raises(UserError, match=message):
        nextword.evaluate(zoo(name) if name == "ngram" else model_of(name), TEXT, **settings)


def test_the_commands_say_how_they_adapted_in_flags_that_repeat_it(cli, zoo, tmp_path):
    (tmp_path / "text").write_text("\n".join(TEXT) + "\n")
    (tmp_path / "other").write_text("\n".join(sentences(10, seed=3)) + "\n")
    model, adapt = zoo.path("neural"), ("--adapt", "cache", "--tune", "other")
    tuned = cli("eval", model, "--text", "text", *adapt, "--json")
    figures, flags = json.loads(tuned.out), tuned.err[tuned.err.index("--adapt") :].split("\n")[0]
    again = cli("eval", model, "--text", "text", *flags.split()).out
    assert "adapted by" in again and f"{figures['perplexity']:.2f}" in again
    lines = list(map(json.loads, cli("score", model, *adapt, "text", "--json").out.splitlines()))
    loss = -sum(line["logprob"] for line in lines) / figures["tokens"]
    assert math.exp(loss) == pytest.approx(figures["perplexity"])
    assert lines[0]["adapt"] == figures["adaptation"]["adapt"] == "cache"
    assert "--rank" in cli("score", model, "text", *adapt, "--rank", status=2).err
    assert "--context" in cli("score", model, "text", *adapt, "--context", "a", status=2).err
