"""A stock trainer answers to `train`, and `train` works with Lightning's callbacks."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.distributed import TCPStore
from torch.testing import assert_close

import nextword
from neural_support import MOGRIFIER, SMALL, chain_dataset, changes, train_small, weights_of
from nextword import UserError
from nextword_training.lightning import LanguageModelModule, TokenStreams
from nextword_training.settings import TrainSettings
from nextword_training.train import train

pytestmark = [
    pytest.mark.usefixtures("without_charts"),
    pytest.mark.filterwarnings("ignore:.*(LeafSpec|GPU available|exists and is not empty)"),
]

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
QUIET |= {"accelerator": "cpu", "num_sanity_val_steps": 0}
SHAPE = {key: value for key, value in SMALL.items() if key != "precision"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chain_dataset(tmp_path_factory.mktemp("chain"), lines=30)  # 11 steps an epoch


def fitted(dataset, values, resume=None, **options):
    module = LanguageModelModule(data := TokenStreams(dataset), **SHAPE | values)
    options = {"enable_checkpointing": "callbacks" in options, "limit_val_batches": 2} | options
    pl.Trainer(**QUIET | options).fit(module, datamodule=data, ckpt_path=resume)
    return module


@pytest.mark.skipif(torch.cuda.is_available(), reason="`train` would take the GPU")
@pytest.mark.parametrize(
    "values",
    [
        {"dropout": 0.3, "activation_penalty": 1, "average_from": 0.5},
        {"optimizer": "muon", "family": "window", "batching": "sentence"},
        {"optimizer": "sgd", "learning_rate": 1, "softmax": "adaptive", "cutoffs": "6,12"},
        {"sampled_words": 2, "teacher_forcing_end": 0.5},
        MOGRIFIER | {"dropout": 0.3, "dropout_samples": 3},
    ],
    ids=str,
)
def test_a_stock_trainer_takes_the_steps_of_train(dataset, values):
    expected = weights_of(train_small(dataset, "own", 14, calibrate=False, **values))
    model = fitted(dataset, values, max_steps=14).save_model("stock")
    assert_close(weights_of(model.stored), expected, atol=2e-5, rtol=1e-3)


def test_the_logged_loss_is_the_saved_models_and_a_checkpoint_gives_that_model_back(dataset):
    best, stop = ModelCheckpoint("kept", monitor="valid_loss"), EarlyStopping("valid_loss", 9, 1)
    options = {"callbacks": [best, stop], "limit_val_batches": 1.0, "logger": CSVLogger("logs")}
    module = fitted(dataset, {}, max_epochs=50, log_every_n_steps=5, **options)

    assert module.trainer.current_epoch == 2
    model = LanguageModelModule.load_from_checkpoint(best.best_model_path).save_model("m")
    nats = -model.score(dataset.held_out_lines("valid")).sum() / dataset.tokens("valid")
    assert float(best.best_model_score) == pytest.approx(nats, rel=2e-3)
    info = model.stored.manifest.info
    assert info["valid_perplexity"] == pytest.approx(math.exp(best.best_model_score))
    assert (info["steps"], info["dataset"]["fingerprint"]) == (
        module.global_step,
        dataset.fingerprint,
    )
    assert "train_loss" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()
    assert "hidden_dim: 12" in Path("logs/lightning_logs/version_0/hparams.yaml").read_text()


@pytest.mark.filterwarnings("ignore:Be aware that")
def test_a_stock_run_resumes_exactly_in_and_between_epochs(dataset):
    values = {"dropout": 0.3, "average_from": 0.2, "optimizer": "muon"}
    saving = [
        ModelCheckpoint("kept", "{step}", save_top_k=-1, every_n_train_steps=13),
        ModelCheckpoint("kept", "{epoch}", save_top_k=-1),
    ]
    whole = fitted(dataset, values, max_steps=24, callbacks=saving)
    for name in ("step=13", "epoch=0"):
        resumed = fitted(dataset, values, f"kept/{name}.ckpt", max_steps=24)
        assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_the_trainers_clipping_and_precision_apply(dataset):
    values = {"optimizer": "sgd", "learning_rate": 1, "schedule": "constant"}
    start = LanguageModelModule(TokenStreams(dataset), **SHAPE | values)

    def moved(**options):
        module = fitted(dataset, values, max_steps=1, **options)
        pairs = zip(module.parameters(), start.parameters(), strict=True)
        return torch.cat([(new - old).detach().flatten() for new, old in pairs])

    assert moved(gradient_clip_val=0.01).norm() == pytest.approx(0.01, rel=1e-2)
    exact, narrow = moved(), moved(precision="bf16-mixed")
    assert 1e-5 < (narrow - exact).norm() / exact.norm() < 0.05
    assert_close(moved(precision="64-true").float(), exact, atol=1e-6, rtol=0)
    with pytest.raises(UserError, match="bf16-mixed"):
        moved(precision="bf16-true")


def test_the_state_dict_carries_the_progress_back_from_a_spawned_rank(dataset):
    trained = fitted(dataset, {}, max_steps=3)
    torch.save(trained.state_dict(), "returned.pt")
    module = LanguageModelModule(TokenStreams(dataset), **SHAPE)
    module.load_state_dict(torch.load("returned.pt"))
    ours, theirs = module.save_model("a").stored.manifest, trained.save_model("b").stored.manifest
    assert ours == theirs and ours.info["steps"] == 3


def test_a_module_without_a_seed_follows_seed_everything(dataset, monkeypatch):
    def first(**seed):
        return LanguageModelModule(TokenStreams(dataset), **SHAPE | seed).network.embedding

    usual = first()
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert first().equal(first(seed=7)) and not first().equal(usual)


def test_a_setting_in_the_wrong_place_is_named(dataset):
    data = TokenStreams(dataset)
    for values, remedy in [("epochs", "max_epochs"), ("hiden_dim", "mean 'hidden_dim'")]:
        with pytest.raises(UserError, match=remedy):
            LanguageModelModule(data, **{values: 2})
    with pytest.raises(UserError, match="batch_size=0"):
        TokenStreams(dataset, batch_size=0)


def test_building_a_module_does_not_start_cuda(dataset, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in ("is_available", "is_bf16_supported", "get_device_properties", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: pytest.fail("CUDA was started"))
    assert LanguageModelModule(TokenStreams(dataset)).recipe.mogrifier_rounds == 0


def test_a_module_forgets_neither_its_first_dataset_nor_its_initial_model(dataset, monkeypatch):
    module, other = fitted(dataset, {}, max_steps=2), chain_dataset("other", lines=30, seed=5)
    with pytest.raises(UserError, match="save_model, and build a new module"):
        pl.Trainer(**QUIET, max_steps=2).fit(module, datamodule=TokenStreams(other))

    module.save_model("parent")
    child = LanguageModelModule(data := TokenStreams(dataset), init="parent")
    (trainer := pl.Trainer(**QUIET, max_steps=2)).fit(child, datamodule=data)
    trainer.save_checkpoint("child.ckpt")
    monkeypatch.chdir("other")
    loaded = LanguageModelModule.load_from_checkpoint("../child.ckpt")
    assert_close(loaded.network.weights(), child.network.weights())


RANKS = """
import json, os, sys, pytorch_lightning as pl, torch.distributed as dist
from nextword_training.lightning import LanguageModelModule, TokenStreams
module = LanguageModelModule(data := TokenStreams(sys.argv[1]), **json.loads(sys.argv[2]))
rank = next((rank for rank in (1, 2) if not os.fork()), 0)
os.environ["LOCAL_RANK"] = str(rank)
dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", world_size=3, rank=rank)
trainer = pl.Trainer(strategy="ddp", devices=3, max_epochs=1, **json.loads(sys.argv[3]))
trainer.fit(module, datamodule=data)
module.save_model("ranks")
trainer.strategy.barrier()
os._exit(0)
"""


def test_three_ranks_with_uneven_lanes_follow_one(dataset):
    """Of 4 training lanes and 2 validation lanes, rank 2 has none. The ranks meet at a file."""
    values = SHAPE | {"softmax": "adaptive", "cutoffs": "10,19", "optimizer": "sgd"}
    values |= {"learning_rate": 1, "clip_norm": None}
    words = [os.fspath(dataset), json.dumps(values), json.dumps(QUIET)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": "1"}
    subprocess.run([sys.executable, "-c", RANKS, *words], env=env, check=True, timeout=300)

    one = fitted(dataset, values, max_epochs=1, limit_val_batches=1.0).save_model("one").stored
    three = nextword.load("ranks").stored
    assert_close(weights_of(three), weights_of(one), atol=1e-5, rtol=1e-4)
    figures = [stored.manifest.info["valid_perplexity"] for stored in (one, three)]
    assert figures[0] == pytest.approx(figures[1], rel=1e-5)


TWO_TRAININGS = """
import json, sys, nextword
from pytorch_lightning.callbacks import LambdaCallback
def stop(trainer, *_):
    trainer.should_stop = trainer.global_rank == 1 and trainer.global_step == 3
for out in ("first", "second"):
    callback = LambdaCallback(on_train_batch_end=stop)
    nextword.train(sys.argv[1], out, max_steps=9999, callbacks=callback, **json.loads(sys.argv[2]))
"""


@pytest.mark.usefixtures("preloaded")
def test_one_rank_stops_all_and_a_launched_script_trains_twice(dataset):
    """The store outlives each training, as torchrun's does, but listens only on loopback."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)}
    env |= {"WORLD_SIZE": "2", "TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": "lo"}
    words = [sys.executable, "-c", TWO_TRAININGS, os.fspath(dataset), json.dumps(SMALL)]
    ranks = [subprocess.Popen(words, env=env | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for out in ("first", "second"):
        assert 3 < nextword.load(out).stored.manifest.info["steps"] < 99


def observed(dataset, out, steps, **observers):
    chosen = changes(dropout=0.2, validate_every=6, calibrate=False)
    return train(dataset, out, TrainSettings(set=chosen, max_steps=steps, devices=1), **observers)


def test_callbacks_and_a_logger_follow_train_and_change_nothing(dataset):
    steps, epochs, best = [], [], ModelCheckpoint("kept", monitor="valid_loss")
    watch = LambdaCallback(
        on_train_batch_end=lambda t, _, out, *__: steps.append((t.global_step, float(out["loss"]))),
        on_train_epoch_start=lambda t, _: epochs.append(t.current_epoch),
    )
    stored = observed(dataset, "m", 24, callbacks=[watch, best], logger=CSVLogger("logs"))

    assert_close(weights_of(stored), weights_of(observed(dataset, "plain", 24)))
    assert [step for step, _ in steps] == list(range(1, 25)) and epochs == [0, 1, 2]
    assert all(1 < loss < 4 for _, loss in steps)
    assert math.exp(best.best_model_score) == pytest.approx(
        stored.manifest.info["valid_perplexity"]
    )
    assert "network.embedding" in torch.load(best.best_model_path)["state_dict"]
    assert "valid_loss" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()
    with pytest.raises(UserError, match="not a Callback"):
        observed(dataset, "m", 2, callbacks=[EarlyStopping])


def test_a_callback_ends_train_with_a_model_and_keeps_its_state_over_a_resume(dataset):
    def at_step(step, action):
        return LambdaCallback(on_train_batch_end=lambda t, *_: t.global_step == step and action(t))

    halt = at_step(4, lambda trainer: setattr(trainer, "should_stop", True))
    info = observed(dataset, "halted", 99, callbacks=halt).manifest.info
    assert info["steps"] == 4 and info["valid_perplexity"] < 30

    kill = at_step(13, lambda _: signal.raise_signal(signal.SIGTERM))
    options = {"monitor": "valid_loss", "min_delta": 9, "patience": 5}
    with pytest.raises(SystemExit):
        observed(dataset, "m", 99, callbacks=[kill, EarlyStopping(**options)])
    stored = observed(dataset, "m", 99, callbacks=[EarlyStopping(**options)])
    assert stored.manifest.info["steps"] == 6 * 6
