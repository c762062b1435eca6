import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from neural_support import chain_dataset, chain_text, random_ids, random_network, train_small
from nextword.neural.gradient_flow import gradient_norms, spectral_radii, useful_reach
from nextword_training.diagnose import chart


@pytest.mark.parametrize("radius", [0.5, 0.9, 1.2])
def test_a_linear_rnns_gradient_follows_the_powers_of_its_spectral_radius(radius):
    network = random_network(family="elman", layers=1, nonlinearity="relu").double()
    with torch.no_grad():
        network.layers[0].hidden_weight.copy_(radius * torch.eye(10).roll(1, 0))
        network.layers[0].bias.fill_(2)  # every unit stays where the ReLU is linear
        network.output.weight.mul_(1e-3)
    norms = gradient_norms(network, random_ids(25, 3), 20)
    np.testing.assert_allclose(norms / norms[0], radius ** np.arange(21), rtol=1e-5)
    assert spectral_radii(network) == [[pytest.approx(radius)]]
    assert useful_reach(norms) == {0.5: 6, 0.9: 20, 1.2: 20}[radius]


def test_an_lstms_norm_matches_finite_differences_of_the_state_it_carries():
    network, ids = random_network(layers=1, hidden_dim=3).double(), random_ids(6, 1)
    _, (hidden, memory) = network(ids[:3], network.blank_state(1))

    def loss(state):
        features, _ = network(ids[3:5], state)
        return -network.output.target_logprobs(features[-1], ids[5]).item()

    steps = 1e-6 * torch.eye(3, dtype=torch.float64)
    emit = hidden / memory.tanh()  # a change of the cell also changes the output made from it
    changed = [(hidden + step, memory) for step in steps]
    changed += [(emit * (memory + step).tanh(), memory + step) for step in steps]
    expected = np.linalg.norm([(loss(state) - loss((hidden, memory))) / 1e-6 for state in changed])
    assert gradient_norms(network, ids, 3)[2] == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_chart_of_odd_names_and_of_no_gradient_is_drawn_in_silence():
    assert chart({"模型 $": np.zeros(3)}).startswith(b"\x89PNG")


def test_the_command_compares_models_on_one_chart(cli, tmp_path):
    dataset = chain_dataset(tmp_path / "data")
    train_small(dataset, "lstm", 2, layers=2)
    train_small(dataset, "window", 2, family="window", window=3)
    Path("text.txt").write_text(chain_text(20, 0))
    common = ["--text", "text.txt", "--out", "flow", "--distance", 8]

    lstm, window = cli("diagnose", "lstm", "window", *common, "--json").json

    assert np.shape(lstm["spectral_radii"]) == (2, 4)
    assert (window["reach"], window["gradient_norms"][3:]) == (2, [0] * 6)
    rows = list(csv.DictReader(Path("flow/gradient-flow.csv").read_text().splitlines()))
    assert [float(row["lstm"]) for row in rows] == lstm["gradient_norms"]
    for picture in ("flow/gradient-flow.png", "lstm/log/gradient-flow.png"):
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
    assert "useful reach" in cli("diagnose", "lstm", *common).out
    assert "longer text" in cli("diagnose", "lstm", *common, "--distance", 900, status=2).err
    assert "other files" in cli("diagnose", "lstm", *common, "--out", "data", status=2).err
