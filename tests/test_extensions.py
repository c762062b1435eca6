"""A smoother, a cell and a format each need their own code and one row of a table, and no more."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

import nextword
from neural_support import SMALL, chain_dataset, chain_text, random_network
from nextword import UserError
from nextword.neural.config import FAMILIES
from nextword.neural.layers import Lstm
from nextword.ngram.estimation.smoothing import WittenBell
from nextword.ngram.settings import SMOOTHERS
from nextword.text.reading.records import Documents
from nextword.text.settings import FORMATS, Format
from nextword_cli.conversion import EXPORT_FORMATS, ExportFormat
from nextword_serving.mlflow_model.packaging import requirements
from nextword_training.settings import TrainSettings
from nextword_training.train import train


@pytest.fixture
def added(monkeypatch):
    """Gives the "module:name" of something that this file defines."""

    def add(thing):
        monkeypatch.setattr(nextword.errors, "added", thing, raising=False)
        return "nextword.errors:added"

    return add


def test_a_new_smoother_is_used(monkeypatch, added):
    class Uniform(WittenBell):
        def fill(self, order, level):
            level.weights[:] = 1  # and each n-gram keeps the probability of its suffix

    monkeypatch.setitem(SMOOTHERS, "uniform", added(Uniform))

    model = nextword.build_ngram(sentences=["a a a b"], out="m", order=2, smoothing="uniform")

    assert sorted(model.distribution("a")) == pytest.approx([0, 0.25, 0.25, 0.25, 0.25])


def test_a_subclass_of_a_cell_is_trained_and_served_as_itself(monkeypatch, added):
    class Halved(Lstm):
        def cell(self, driven, recurrent, state):
            output, memory = super().cell(driven, recurrent, state)
            return output / 2, memory

    monkeypatch.setitem(FAMILIES, "halved", added(Halved))
    changes = tuple(f"{key}={value}" for key, value in (SMALL | {"family": "halved"}).items())
    model = nextword.load(
        train(chain_dataset("data"), "m", TrainSettings(set=changes, max_steps=40))
    )
    network, lines = model.network, chain_text(20, 3).splitlines()

    def plain_score(line):
        ids = torch.tensor([network.eos_id, *model.codec.encode([line]).ids.tolist()])
        ids = ids.to(network.embedding.device)
        features, _ = network(ids[:-1, None], network.blank_state(1), plain=True)
        return float(network.output.logprobs(features[:, 0]).gather(1, ids[1:, None]).sum())

    assert type(network.layers[0]) is Halved
    np.testing.assert_allclose(model.score(lines), list(map(plain_score, lines)), atol=1e-3)
    with pytest.raises(UserError, match="ONNX form"):
        nextword.convert(model, "m.onnx")


def test_a_package_cannot_replace_a_built_in_cell_and_a_wrong_entry_is_named(monkeypatch):
    (package := Path("site/odd-1.0.dist-info")).mkdir(parents=True)
    (package / "METADATA").write_text("Name: odd\nVersion: 1.0\n")
    entries = ["[nextword.cells]", "lstm = absent:Cell", "gone = absent:Cell", "odd = json:loads"]
    (package / "entry_points.txt").write_text("\n".join(entries))
    monkeypatch.syspath_prepend("site")

    assert type(random_network(family="lstm").layers[0]) is Lstm
    for family, message in [("gone", "reinstall"), ("odd", "subclass"), ("gon", "mean 'gone'")]:
        with pytest.raises(UserError, match=message):
            random_network(family=family)


def test_the_package_of_a_cell_is_a_requirement_of_the_mlflow_model(monkeypatch):
    (package := Path("site/my_cells-1.2.dist-info")).mkdir(parents=True)
    (package / "METADATA").write_text("Name: my-cells\nVersion: 1.2\n")
    (package / "entry_points.txt").write_text("[nextword.cells]\nmine = nextword.neural.layers:Gru")
    monkeypatch.syspath_prepend("site")
    settings = TrainSettings(set=("family=mine", "hidden_dim=8"), max_steps=1)
    cell = train(dataset := chain_dataset("data", lines=20), "cell", settings)
    mixed = nextword.mix([cell, nextword.build_ngram(dataset, "n")], "mixed", weights=[0.5, 0.5])

    assert "my-cells==1.2" in requirements(mixed)
    assert not any(line.startswith(("my-", "torch")) for line in requirements(nextword.load("n")))


def test_a_new_input_format_is_read_by_its_own_reader(monkeypatch, added):
    def read_backwards(file):
        yield Documents([file.stream.read().decode()[::-1]])

    monkeypatch.setitem(FORMATS, "backwards", Format(added(read_backwards), endings=("txet",)))
    Path("corpus.txet").write_text("dlrow,olleh")

    assert set(nextword.build_ngram("corpus.txet", "m").vocabulary) > {"hello", ",", "world"}


def test_a_new_export_format_is_written_and_an_unknown_file_is_refused(monkeypatch, zoo):
    def write_words(asked):
        Path(asked.out).write_text("\n".join(nextword.load(asked.source).vocabulary))

    monkeypatch.setitem(EXPORT_FORMATS, ".words", ExportFormat(write_words))

    nextword.convert(zoo("ngram"), "m.words")

    assert "students" in Path("m.words").read_text().split()
    for name in ("G.carpa", "m.DMP", "m.scorer", "m.onnx.gz"):
        with pytest.raises(UserError, match="cannot write"):
            nextword.convert(zoo("ngram"), name)


@pytest.mark.parametrize("family", ["ngram", "neural", "mixture"])
def test_facts_of_the_wrong_type_are_called_damage(zoo, family):
    stored = zoo(family).stored.copy_to(nextword.storage.folder.Folder.at("m"))
    wrong = stored.manifest.info | dict.fromkeys(["ngrams", "context", "members"], 1.5)
    stored.root.write_bytes(
        "manifest.json", dataclasses.replace(stored.manifest, info=wrong).to_json()
    )

    with pytest.raises(UserError, match=r"manifest\.json is damaged"):
        nextword.describe("m")
