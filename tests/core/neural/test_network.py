import copy
from importlib import import_module

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from neural_support import (
    BOS,
    EOS,
    FAMILIES,
    MOGRIFIER,
    WORDS,
    needs_gpu,
    on_each_device,
    random_ids,
    random_network,
)
from nextword.neural import mogrifier, recurrence
from nextword.neural.network import Network
from nextword.neural.softmax import losses
from nextword_training.recipes.initialisation import initialise
from nextword_training.recipes.settings import Recipe

for_each_cell = pytest.mark.parametrize(
    "values", [*({"family": family} for family in FAMILIES), MOGRIFIER], ids=str
)


def gradients(network, ids, keep=None, *, plain=False):
    """The loss and gradients of two windows, the second from the first one's state."""
    network.zero_grad()
    ids, keep = (x if x is None else x.to(network.embedding.device) for x in (ids, keep))
    _, state = network(ids[:-1], network.blank_state(ids.shape[1]), plain=plain)
    features, _ = network(ids[:-1], tuple(part.detach() for part in state), keep, plain=plain)
    features, targets = features.flatten(0, 1), ids[1:].flatten()
    weights = torch.linspace(0, 1, len(targets), device=ids.device)
    if plain:
        loss = nn.functional.nll_loss(network.output.logprobs(features), targets, reduction="none")
        loss = (loss * weights).sum()
    else:
        loss, _ = network.output.loss(features, targets, weights)
    (3 * loss).backward()
    named = {name: weight.grad for name, weight in network.named_parameters()}
    return {name: value.detach().cpu().double() for name, value in (named | {"loss": loss}).items()}


@on_each_device
@pytest.mark.parametrize(
    ("family", "nonlinearity"),
    [("lstm", "tanh"), ("gru", "tanh"), ("elman", "tanh"), ("elman", "relu")],
)
def test_recurrent_layers_agree_with_pytorchs(family, nonlinearity, device):
    network = random_network(family=family, nonlinearity=nonlinearity)
    extra = {"nonlinearity": nonlinearity} if family == "elman" else {}
    theirs = {"lstm": nn.LSTM, "gru": nn.GRU, "elman": nn.RNN}[family](10, 10, 2, **extra)
    ids = random_ids(9, 3)
    with torch.no_grad():
        for layer, (inputs, hidden, bias, other) in zip(
            network.layers, theirs.all_weights, strict=True
        ):
            inputs.copy_(layer.input_weight.flatten(0, 1))
            hidden.copy_(layer.hidden_weight.flatten(0, 1))
            bias.copy_(layer.bias.flatten())
            other.zero_()
    expected, _ = theirs(network.embedding[ids])
    features, _ = network.to(device)(ids.to(device), network.blank_state(3))
    assert_close(features.cpu(), expected)


@pytest.mark.parametrize(("rounds", "is_capped"), [(0, True), (2, False), (3, True)])
@pytest.mark.parametrize("plain", [True, False])
def test_a_mogrifier_follows_the_published_formulas(rounds, is_capped, plain):
    cell = {"mogrifier_rounds": rounds, "mogrifier_rank": 3, "capped_input_gate": is_capped}
    network, ids = random_network(layers=1, embed_dim=7, tied=False, **cell), random_ids(6, 1)
    features, _ = network(ids, network.blank_state(1), plain=plain)
    layer, h, c = network.layers[0], torch.zeros(10), torch.zeros(10)
    for step, x in enumerate(network.embedding[ids[:, 0]]):
        for number in range(rounds):
            matrix = layer.factors[2 * number + 1] @ layer.factors[2 * number]
            if number % 2 == 0:
                x = 2 * torch.sigmoid(matrix @ h) * x
            else:
                h = 2 * torch.sigmoid(matrix @ x) * h
        i, f, g, o = layer.input_weight @ x + layer.hidden_weight @ h + layer.bias
        i, f = i.sigmoid(), f.sigmoid()
        c = f * c + (torch.minimum(i, 1 - f) if is_capped else i) * g.tanh()
        h = o.sigmoid() * c.tanh()
        assert_close(features[step, 0], h)


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu", "sigmoid"])
def test_a_window_model_is_a_function_of_its_last_words(nonlinearity):
    network = random_network(family="window", window=3, layers=1, nonlinearity=nonlinearity)
    layer, ids = network.layers[0], random_ids(6, 1)
    features, _ = network(ids, network.blank_state(1))
    for step in range(6):
        words = [EOS, EOS, *ids[:, 0].tolist()][step : step + 3]
        total = sum(layer.input_weight[:, i] @ network.embedding[w] for i, w in enumerate(words))
        assert_close(features[step, 0], getattr(torch, nonlinearity)(total + layer.bias))


@on_each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize(
    "values",
    [
        *({"family": family} for family in FAMILIES),
        {"hidden_dim": 150, "embed_dim": 7, "init_range": 0.1, "skip": True},
        {"capped_input_gate": True},
        {"mogrifier_rounds": 1, "embed_dim": 7},
        {"mogrifier_rounds": 2, "embed_dim": 7},
        MOGRIFIER | {"mogrifier_rounds": 5, "embed_dim": 7, "skip": True},
        {"tied": False, "projection": 6},
        {"tied": False, "softmax": "adaptive", "cutoffs": (5, 12)},
    ],
    ids=str,
)
def test_fast_paths_give_the_loss_and_gradients_of_plain_float64(
    values, dtype, tolerance, device, monkeypatch
):
    network, ids = random_network(**values), random_ids(18, 5)
    keep = (random_ids(17, 5, seed=1) > 5).float()
    expected = gradients(copy.deepcopy(network).double(), ids, keep, plain=True)
    blocks = lambda rows, _: (slice(at, at + 24) for at in range(0, len(rows), 24))  # noqa: E731
    monkeypatch.setattr(losses, "row_blocks", blocks)
    network.compute_dtype = dtype
    if network.config.capped_input_gate and dtype == torch.bfloat16:
        tolerance *= 2  # rounding puts a few gates on the other side of the cap
    for name, value in gradients(network.to(device), ids, keep).items():
        assert (value - expected[name]).norm() <= tolerance * expected[name].norm(), name


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the kernels themselves")
@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_the_gpus_kernels_give_plain_float64s_gradients_in_tritons_interpreter(rounds, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    pytest.importorskip("triton")
    cell = MOGRIFIER | {"mogrifier_rounds": rounds}
    network = random_network(layers=1, hidden_dim=70, embed_dim=40, init_range=0.2, **cell)
    ids, keep = random_ids(4, 3), (random_ids(3, 3, seed=1) > 8).float()
    expected = gradients(copy.deepcopy(network).double(), ids, keep, plain=True)
    for module in (recurrence, mogrifier):
        monkeypatch.setattr(
            module, "kernels_for", lambda _, name: import_module(f"nextword.neural.cuda.{name}")
        )
    for name, value in gradients(network, ids, keep).items():
        assert (value - expected[name]).norm() <= 1e-5 * expected[name].norm(), name


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize("lanes", [40, 600])  # for each size of tile
def test_a_wide_mogrifier_on_a_gpu_gives_the_gradients_of_plain_float64(lanes, dtype, tolerance):
    network = random_network(
        hidden_dim=464, embed_dim=144, init_range=0.1, mogrifier_rounds=3
    ).cuda()
    expected = gradients(copy.deepcopy(network).double(), ids := random_ids(6, lanes), plain=True)
    network.compute_dtype = dtype
    for name, value in gradients(network, ids).items():
        assert (value - expected[name]).norm() <= tolerance * expected[name].norm(), name


@pytest.mark.parametrize(("rounds", "tolerance"), [(0, 1e-5), (4, 1e-4)])
def test_products_wide_enough_for_onednn_and_threads_give_the_gradients_of_plain_float64(
    rounds, tolerance, threads, monkeypatch
):
    threads(3)
    monkeypatch.setattr("nextword.neural.cpu.rounds.share_count", lambda _: 3)
    monkeypatch.setattr("nextword.neural.devices._HAS_AVX512", True)  # oneDNN also runs without it
    recipe = Recipe(hidden_dim=70, layers=2, init_range=0.1, mogrifier_rounds=rounds)
    network, ids = Network(recipe, 90, BOS, EOS), random_ids(21, 7)
    initialise(network, recipe, torch.ones(90), seed=0)
    expected = gradients(copy.deepcopy(network).double(), ids, plain=True)
    monkeypatch.setattr(losses, "row_blocks", lambda *_: [slice(0, 70), slice(70, 140)])
    for name, value in gradients(network, ids).items():
        assert (value - expected[name]).norm() <= tolerance * expected[name].norm(), name


@on_each_device
@pytest.mark.parametrize("values", [{}, {"family": "gru"}, {"family": "elman"}, MOGRIFIER], ids=str)
def test_a_fused_layer_applies_dropout_as_the_plain_one_does(values, device):
    noise = {"state_dropout": 0.4, "weight_dropout": 0.3, "dropout": 0.2}
    network = random_network(**values, **noise).to(device)
    results = []
    for plain in (True, False):
        torch.manual_seed(0)
        results.append(gradients(network, random_ids(8, 3), plain=plain))
    assert_close(*results, atol=1e-4, rtol=1e-4)


@for_each_cell
def test_a_reset_equals_starting_afresh_and_carried_state_equals_reading_on(values):
    network, ids, keep = random_network(**values), random_ids(10, 2), torch.ones(10, 2)
    keep[4, 1] = 0
    whole, _ = network(ids, network.blank_state(2), keep)
    assert_close(whole[4:, 1:], network(ids[4:, 1:], network.blank_state(1))[0])
    _, state = network(ids[:5], network.blank_state(2), keep[:5])
    assert_close(whole[5:], network(ids[5:], state)[0])


@for_each_cell
def test_padding_changes_no_gradient_and_gets_none(values):
    network, ids = random_network(embed_dim=7, **values), random_ids(8, 3)
    expected = gradients(network, ids)
    for name, value in gradients(network.padded(16), ids).items():
        inside = tuple(map(slice, expected[name].shape))
        assert_close(value[inside], expected[name], atol=1e-4, rtol=1e-4)
        value[inside] = 0
        assert not value.any(), name


@on_each_device
@pytest.mark.parametrize(
    "values",
    [
        {"dropout": 0.5, "input_dropout": 0, "layer_dropout": 0},
        {"input_dropout": 0.5},
        {"layer_dropout": 0.5},
        {"embedding_dropout": 0.5},
        {"weight_dropout": 0.5},
        {"state_dropout": 0.5},
    ],
    ids=str,
)
def test_each_dropout_draws_anew_in_training_and_is_off_otherwise(values, device):
    network, ids = random_network(**values), random_ids(6, 4)
    expected, _ = random_network()(ids, network.blank_state(4))
    network, ids = network.to(device), ids.to(device)
    for _ in range(2):
        first, second = (network.train()(ids, network.blank_state(4))[0] for _ in range(2))
        assert not torch.equal(first, second)
        assert torch.autograd.grad(first.sum(), network.layers[0].hidden_weight)[0].any()
        assert_close(network.eval()(ids, network.blank_state(4))[0].cpu(), expected)


@pytest.mark.parametrize("locked", [True, False])
def test_only_locked_dropout_keeps_its_mask_through_time(locked):
    network = random_network(dropout=0.5, locked_dropout=locked)
    is_dropped = network(random_ids(6, 4), network.blank_state(4))[0] == 0
    assert bool((is_dropped == is_dropped[0]).all()) == locked


@pytest.mark.parametrize("values", [{}, {"softmax": "adaptive", "cutoffs": (4, 9), "tied": False}])
def test_probabilities_sum_to_one_and_leave_out_the_start_marker(values):
    chances = random_network(**values).output.logprobs(torch.randn(5, 10)).exp()
    assert chances.shape == (5, WORDS)
    assert_close(chances.sum(1), torch.ones(5))
    assert not chances[:, BOS].any()
