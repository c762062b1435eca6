"""Texts whose sentences are distinct, models of them, and a ready embedded store."""

import shutil
from pathlib import Path

import numpy as np

from nextword.executor import ThreadExecutor
from nextword.ngram.settings import NgramSettings
from nextword.registry.store import connect
from nextword_pipelines.ngram import build_ngram
from nextword_pipelines.prepare import PrepareSettings, prepare
from text_support import write

TINY_LSTM = ["--max-steps=30", "--devices=1", "--set=hidden_dim=12", "--set=batch_size=4"]
TINY_LSTM += ["--set=bptt_steps=8", "--set=precision=fp32"]

_empty_store = []


def sentences(count, seed):
    """Each word is one of three that the word before allows."""
    rng = np.random.default_rng(seed)
    walks = (np.cumsum(rng.integers(1, 4, rng.integers(16, 20))) % 20 for _ in range(count))
    return [" ".join(f"w{word}" for word in walk) for walk in walks]


def dataset_of(folder, train, test, **settings):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    settings = PrepareSettings(test=write(folder / "held.txt", test), **settings)
    corpus = write(folder / "text.txt", train)
    return prepare(corpus, folder / "dataset", settings, executor=ThreadExecutor(1))


def ngram_of(dataset, out, **settings):
    source, executor = dataset.stored.root.uri, ThreadExecutor(1)
    build_ngram(source, out, NgramSettings(**settings), executor=executor)
    return str(out)


def aliases(name):
    with connect() as client:
        held = client.get_registered_model(name).aliases
    return {alias: int(number) for alias, number in held.items()}


def runs():
    with connect() as client:
        experiment = client.get_experiment_by_name("nextword")
        found = client.search_runs([experiment.experiment_id])
    return sorted(found, key=lambda run: run.info.start_time)


def copy_empty_store(tmp_path_factory):
    """Into the working folder: creating a store takes a second, and copying one no time."""
    if not _empty_store:
        with connect():
            _empty_store.append(shutil.copy("mlflow.db", tmp_path_factory.mktemp("store")))
    else:
        shutil.copy(_empty_store[0], "mlflow.db")
