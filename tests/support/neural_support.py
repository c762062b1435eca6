"""Small networks and datasets. Tests that take `device` also run on a GPU where there is one."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from nextword.executor import ThreadExecutor
from nextword.neural.network import Network
from nextword_pipelines.prepare import PrepareSettings, prepare
from nextword_training.recipes.initialisation import initialise
from nextword_training.recipes.settings import Recipe
from nextword_training.settings import TrainSettings
from nextword_training.train import train

FAMILIES = ["lstm", "gru", "elman", "window"]
MOGRIFIER = {"capped_input_gate": True, "mogrifier_rounds": 3, "mogrifier_rank": 4}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BOS, EOS, WORDS = 1, 2, 23
SMALL = {"hidden_dim": 12, "batch_size": 4, "bptt_steps": 6, "dropout": 0, "precision": "fp32"}

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def random_network(**values):
    recipe = Recipe(**{"hidden_dim": 10, "layers": 2, "init_range": 0.4} | values)
    network = Network(recipe, WORDS, BOS, EOS)
    initialise(network, recipe, torch.arange(WORDS, 0, -1).double(), seed=0)
    with torch.no_grad():
        for layer in network.layers:
            layer.bias.uniform_(-0.4, 0.4, generator=torch.Generator().manual_seed(1))
    return network


def random_ids(*shape, seed=0):
    return torch.randint(2, WORDS, shape, generator=torch.Generator().manual_seed(seed))


def endless_batches(batches, first_step=0):
    for epoch in itertools.count(first_step // batches.steps_per_epoch):
        for block in batches.rest_of_epoch(max(first_step, epoch * batches.steps_per_epoch)):
            yield from block


def chain_text(lines, seed):
    """Each word is one of two that the word before allows, so a good perplexity is about 3."""
    rng = np.random.default_rng(seed)
    walks = (np.cumsum(rng.integers(1, 3, rng.integers(2, 14))) % 20 for _ in range(lines))
    return "".join(" ".join(f"w{word}" for word in walk) + "\n" for walk in walks)


def chain_dataset(folder, lines=400, seed=0, **settings):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.txt").write_text(chain_text(lines, seed))
    (folder / "valid.txt").write_text(chain_text(300, seed + 1))
    files = [str(folder / "train.txt"), str(folder / "valid.txt")]
    settings = PrepareSettings(tokenizer="whitespace", **settings)
    return prepare(files, folder / "dataset", settings, executor=ThreadExecutor(1))


def changes(**values):
    return tuple(f"{key}={value}" for key, value in (SMALL | values).items())


def train_small(dataset, out, steps=20, options=None, **values):
    settings = {"set": changes(**values), "max_steps": steps, "devices": 1} | (options or {})
    return train(dataset, out, TrainSettings(**settings))


def weights_of(stored):
    return safetensors.torch.load_file(stored.data.path("weights.safetensors"))


def metrics_of(out, name):
    rows = map(json.loads, Path(out, "log/metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if name in row]


def run_of(out):
    return json.loads(Path(out, "log/run.json").read_text())
