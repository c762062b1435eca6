"""Real processes: several ranks, several launchers, signals and kills."""

import os
import signal
import socket
import subprocess
import sys
import time
from functools import wraps
from pathlib import Path

import psutil
import pytest
import torch
from torch.distributed import TCPStore
from torch.testing import assert_close

from neural_support import MOGRIFIER, chain_dataset, changes, run_of, train_small, weights_of
from nextword import UserError
from nextword.storage.manifest import open_stored
from nextword.storage.output import Output
from nextword_training.distributed.group import RENDEZVOUS
from nextword_training.job import Job
from nextword_training.loop.module import TrainingLoop
from nextword_training.loop.validation import Validation
from nextword_training.step import Step

pytestmark = pytest.mark.usefixtures("without_charts")

NOISY = {"dropout": 0.3, "weight_dropout": 0.2, "average_from": 0.3, "validate_every": 7}
ON_GPU = torch.cuda.is_available()
# A GPU adds up an embedding's gradients in no fixed order.
EXACT = {"atol": 2e-3, "rtol": 0} if ON_GPU else {"atol": 0, "rtol": 0}
SCRIPT = """
import os, sys
from pathlib import Path
from nextword_training.settings import TrainSettings
from nextword_training.train import train
data, out, steps, devices, *changes = sys.argv[1:]
limits = {"max_steps": int(steps), "devices": int(devices), "checkpoint_seconds": 0.05}
Path("pid").write_text(str(os.getpid()))
train(data, out, TrainSettings(set=tuple(changes), **limits))
threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
assert "gloo" not in str(threads), "a thread of the process group may abort the exit"
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chain_dataset(tmp_path_factory.mktemp("chain"))


@pytest.fixture
def start(dataset):
    started = []

    def run(out, steps, devices, launcher=(), env=None, **values):
        Path("script.py").write_text(SCRIPT)
        words = [
            *launcher,
            "script.py",
            dataset.stored.root,
            out,
            steps,
            devices,
            *changes(**values),
        ]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} | (env or {})
        command = [sys.executable, *map(str, words)]
        started.append(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def ends(process, status=0):
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == status, errors
    return errors


def await_new_checkpoint(process, out):
    def written():
        return [path.stat().st_mtime_ns for path in Path(out).glob("work-*/checkpoint*")]

    earlier = written()
    while written() == earlier:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def launched_ranks():
    return psutil.Process(int(Path("pid").read_text())).children()


def interrupt_at(monkeypatch, calls, number=signal.SIGTERM, method=(Step, "__call__")):
    original, made = getattr(*method), []

    @wraps(original)
    def call(*arguments):
        made.append(None)
        if len(made) == calls:
            assert signal.getsignal(number) != signal.SIG_DFL, "the signal would kill us"
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(*method, call)
    return made


@pytest.mark.parametrize(
    "values",
    [
        NOISY,
        NOISY | MOGRIFIER | {"dropout_samples": 2, "accumulate": 2},
        NOISY | {"precision": "fp32" if ON_GPU else "bf16", "sampled_words": 2},
        NOISY | {"precision": "fp32" if ON_GPU else "bf16", "optimizer": "sgd", "learning_rate": 1},
        NOISY
        | {"precision": "fp32" if ON_GPU else "bf16", "optimizer": "rmsprop", "family": "gru"},
        NOISY | {"optimizer": "muon", "family": "elman", "softmax": "adaptive", "cutoffs": "6,12"},
        {"batching": "sentence", "optimizer": "adagrad", "teacher_forcing_end": 0.5},
        {"family": "window", "optimizer": "sgd", "learning_rate": 1, "schedule": "plateau"},
    ],
    ids=str,
)
def test_a_run_stopped_twice_ends_with_the_weights_of_an_unbroken_one(dataset, values, monkeypatch):
    monkeypatch.setattr("nextword.neural.softmax.sampled._SIZE_STEP", 1)  # there are few words
    expected = weights_of(train_small(dataset, "whole", 60, **values))
    runs = set()
    for calls, number, error in [
        (3, signal.SIGTERM, SystemExit),
        (22, signal.SIGINT, KeyboardInterrupt),
    ]:
        with monkeypatch.context() as patch, pytest.raises(error):
            interrupt_at(patch, calls, number)
            train_small(dataset, "broken", 60, {"checkpoint_seconds": 0}, **values)
        assert run_of("broken")["status"] == "interrupted"
        runs.add(run_of("broken")["id"])
    steps = interrupt_at(monkeypatch, None)
    assert_close(weights_of(train_small(dataset, "broken", 60, **values)), expected, **EXACT)
    assert len(steps) == 35
    assert runs == {run_of("broken")["id"]}
    assert not list(Path("broken").glob("work-*"))


@pytest.mark.parametrize(
    ("method", "status", "steps_left"),
    [
        ((Job, "first_network"), "interrupted", 20),
        ((TrainingLoop, "train_dataloader"), "interrupted", 19),
        ((Validation, "calibrate"), "finished", 0),
        ((Output, "commit"), "finished", 0),
    ],
    ids=["start-up", "in Lightning's set-up", "calibration", "saving"],
)
def test_sigterm_before_the_first_step_or_after_the_last_is_obeyed_and_loses_nothing(
    dataset, method, status, steps_left, monkeypatch
):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        interrupt_at(patch, 1, method=method)
        train_small(dataset, "m")
    assert run_of("m")["status"] == status
    steps = interrupt_at(monkeypatch, None)
    train_small(dataset, "m")
    assert len(steps) == steps_left
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_changed_settings_and_data_and_a_damaged_checkpoint_are_named(
    dataset, monkeypatch, tmp_path
):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(SystemExit):
        train_small(dataset, "m")
    with pytest.raises(UserError, match="hidden_dim was 12 and is now 16"):
        train_small(dataset, "m", hidden_dim=16)
    with pytest.raises(UserError, match="the dataset has changed"):
        train_small(chain_dataset(tmp_path / "other", seed=4), "m")
    checkpoint = next(Path("m").glob("work-*/checkpoint*"))
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        train_small(dataset, "m")
    restarted = train_small(dataset, "m", options={"restart": True}, hidden_dim=16)
    assert restarted.manifest.settings["hidden_dim"] == 16


def test_two_ranks_follow_one_also_when_a_rank_misses_a_cluster(dataset):
    values = {"softmax": "adaptive", "cutoffs": "10,19", "batch_size": 3, "bptt_steps": 3}
    values |= {"optimizer": "sgd", "learning_rate": 2, "weight_dropout": 0, "state_dropout": 0}
    one = train_small(dataset, "one", **values)
    two = train_small(dataset, "two", options={"devices": 2}, **values)
    assert_close(weights_of(two), weights_of(one), atol=1e-5, rtol=1e-4)
    figures = [stored.manifest.info["valid_perplexity"] for stored in (one, two)]
    assert figures[0] == pytest.approx(figures[1], rel=1e-5)


@pytest.mark.usefixtures("preloaded")
@pytest.mark.parametrize("devices", [1, 2])
def test_after_kills_the_same_command_ends_with_the_same_weights(dataset, start, devices, capfd):
    steps, options = 400, {"devices": devices}
    process = start("broken", steps, devices, **NOISY)
    await_new_checkpoint(process, "broken")
    ranks = launched_ranks()
    assert len(ranks) == (devices if devices > 1 else 0)
    process.kill()
    process.communicate(timeout=10)
    assert not psutil.wait_procs(ranks, timeout=10)[1] or all(r.status() == "zombie" for r in ranks)
    if devices == 2 and not ON_GPU:
        process = start("broken", steps, devices, **NOISY)
        await_new_checkpoint(process, "broken")
        launched_ranks()[1].kill()
        assert "Rank 1 ended with status -9" in ends(process, 1)
        process = start("broken", steps, devices, **NOISY)
        await_new_checkpoint(process, "broken")
        process.terminate()
        assert "Stopped at step" in ends(process, 143)
    resumed = train_small(dataset, "broken", steps, options, **NOISY)
    assert "Resuming" in capfd.readouterr().err
    unbroken = train_small(dataset, "whole", steps, options, **NOISY)
    assert_close(weights_of(resumed), weights_of(unbroken), **EXACT)


def test_a_rank_that_is_not_told_where_to_meet_says_so(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(UserError, match="also set MASTER_ADDR"):
        train_small(dataset, "m")


@pytest.mark.parametrize("scheduler", ["torchrun", "slurm"])
def test_launchers_on_two_nodes_train_one_model(dataset, start, scheduler, tmp_path, request):
    """With a GPU it is one node, since NCCL takes one rank a card. All stores are ours, since
    PyTorch's own listen on every interface."""
    nodes, quiet = 1 if ON_GPU else 2, {"weight_dropout": 0, "state_dropout": 0}
    if scheduler == "torchrun":
        request.getfixturevalue("preloaded")  # the other case's ranks import for themselves
        meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={tmp_path}/agents", "--rdzv-id=test"]
        launcher = ["-m", "torch.distributed.run", f"--nnodes={nodes}", *meeting]
        launcher += ["--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
        env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", RENDEZVOUS: f"{tmp_path}/ranks"}
        processes = [start("nodes", 20, 1, launcher, env, **quiet) for _ in range(nodes)]
    else:
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "SLURM_LOCALID": "0"}
        env |= {"SLURM_NTASKS": str(nodes), "SLURM_STEP_NUM_TASKS": str(nodes)}
        env |= {"TORCHELASTIC_USE_AGENT_STORE": "True"}
        places = [env | {"SLURM_PROCID": str(rank)} for rank in range(nodes)]
        processes = [start("nodes", 20, 1, env=place, **quiet) for place in places]
    assert sum("Trained" in ends(process) for process in processes) == 1
    expected = weights_of(train_small(dataset, "one", **quiet))
    assert_close(weights_of(open_stored("nodes")), expected, atol=1e-4, rtol=1e-3)
