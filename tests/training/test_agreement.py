"""Ranks decide together, and choose their devices rightly."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import nextword
from neural_support import chain_dataset, changes, train_small
from nextword.arrays.memory import keep_freed_memory
from nextword.storage.decontaminate import LeftOut
from nextword_training.distributed import group
from nextword_training.distributed.place import Place
from nextword_training.job import open_parent
from nextword_training.settings import TrainSettings
from nextword_training.train import train as train_model
from registry_support import TINY_LSTM, copy_empty_store, dataset_of, ngram_of, sentences


def run_ranks(*each):
    """Start one `nextword train` for each (words, variables), as a scheduler would."""
    shared = {
        "WORLD_SIZE": "2",
        group.RENDEZVOUS: os.path.abspath("meet"),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "nextword_cli", "train", *words, *TINY_LSTM],
            env=os.environ | shared | {"RANK": str(rank)} | variables,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, (words, variables) in enumerate(each)
    ]
    return [(process.communicate(timeout=300)[1], process.returncode) for process in processes]


@pytest.mark.usefixtures("preloaded", "without_charts")
@pytest.mark.parametrize("second_out", ["lstm", "another-disk/lstm"])
def test_a_rank_that_cannot_reach_mlflow_leaves_out_the_pinned_text_too(
    tmp_path_factory, second_out
):
    copy_empty_store(tmp_path_factory)
    train, held = sentences(100, 1), sentences(30, 2)
    nextword.register(ngram_of(dataset_of("first", train, held), "ngram"), "n")
    dataset_of("data", train + held, sentences(5, 3))
    words = ["data/dataset", "--name=n", "--set=dropout=0", "--out"]

    outcomes = run_ranks(
        ([*words, "lstm"], {}), ([*words, second_out], {"MLFLOW_TRACKING_URI": "sqlite:///none.db"})
    )

    assert [status for _, status in outcomes] == [0, 0], outcomes
    assert "Left out 30 of" in outcomes[0][0]
    assert not list(Path().rglob("*-dataset"))
    for lines, other in [(held, "same"), ((), "leaked")]:
        chosen = TrainSettings(max_steps=30, set=changes(bptt_steps=8))
        train_model("data/dataset", other, chosen, left_out=LeftOut([lines]))
    ours, same, leaked = (nextword.load(m).score(held) for m in ("lstm", "same", "leaked"))
    assert ours == pytest.approx(same, abs=1e-2) and ours != pytest.approx(leaked, abs=1e-2)


def test_ranks_that_were_given_different_data_all_stop(preloaded):
    chain_dataset("a"), chain_dataset("b", seed=5)
    for message, status in run_ranks(
        (["a/dataset", "--out=m"], {}), (["b/dataset", "--out=m"], {})
    ):
        assert status == 2 and "Ranks 0 and 1 differ in their dataset" in message


def test_a_gpu_that_torch_cannot_use_is_not_chosen(monkeypatch, capfd):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(group, "usable_gpus", group.usable_gpus.__wrapped__)
    with group.join_ranks() as ranks:
        assert ranks.device.type == "cpu"
    assert "update its driver" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("cards", "backend"), [("ab", "nccl"), ("aa", "gloo"), (["", ""], "gloo"), (["", "a"], "gloo")]
)
def test_nccl_is_chosen_only_if_every_rank_has_its_own_gpu(cards, backend):
    store = torch.distributed.HashStore()
    store.set("card-1", cards[1] or "none")
    assert group.choose_backend(store, Place(0, 2, 0), cards[0]) == backend


def test_the_initial_model_is_opened_on_the_cpu(monkeypatch):
    train_small(chain_dataset("a"), "m", 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert open_parent(TrainSettings(init="m")).network.embedding.is_cpu


def test_an_old_glibc_gets_the_largest_threshold_that_it_takes(monkeypatch):
    accepted = {}

    def mallopt(parameter, value):
        return (parameter != -3 or value <= 32 << 20) and accepted.setdefault(parameter, value)

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.31"))
    keep_freed_memory.__wrapped__(of_any_size=True)
    assert accepted == {-3: 32 << 20, -1: 2**30}
