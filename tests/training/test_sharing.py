"""Sharing the work between machines, and a machine with other work."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from nextword.cores import usable_cores
from nextword.neural.config import NetworkConfig
from nextword.neural.network import Network
from nextword_training.distributed import cores, heartbeat
from nextword_training.distributed.gradients import GradientSum
from nextword_training.distributed.group import Ranks

CPU, WORDS = torch.device("cpu"), 500


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize(("tied", "is_sampled"), [(False, False), (False, True), (True, True)])
def test_gradients_add_up_rightly_in_few_bytes(monkeypatch, dtype, tied, is_sampled):
    store, own, sent = dist.HashStore(), threading.local(), []
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")

    def all_reduce(values, operation=dist.ReduceOp.SUM):
        sent.append(values.nbytes)
        own.group.allreduce(values, operation).wait()

    def work(rank):
        own.group = dist.ProcessGroupGloo(store, rank, 2)
        network = Network(NetworkConfig(hidden_dim=16, layers=1, tied=tied), WORDS, 0, 1)
        network.compute_dtype, rng = dtype, torch.Generator().manual_seed(rank)
        summing = GradientSum(network, Ranks(CPU, rank, 2, True), is_sampled=is_sampled)
        for step in range(2):  # the first step's rows must leave no trace
            given = [torch.randn(weight.shape, generator=rng) for weight in network.parameters()]
            for weight, gradient in zip(network.parameters(), given, strict=True):
                if weight is network.embedding or (is_sampled and weight is network.output.weight):
                    touched = torch.tensor([step, 10 + rank])
                    gradient *= torch.zeros(WORDS, 1).index_fill(0, touched, 1)
                    gradient[20 + rank, 3] = 2 * rank - 1  # a row whose only value has either sign
            summing.collect(given)
            summing.add_up()
            summing.deliver()
        return given, [weight.grad for weight in network.parameters()]

    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    with ThreadPoolExecutor(2) as pool:
        (first, sums), (second, others) = pool.map(work, range(2))

    expected = [a + b for a, b in zip(first, second, strict=True)]
    assert_close(sums, expected, atol=0.04 if dtype else 0, rtol=0)
    assert_close(sums, others, atol=0, rtol=0)
    skipped = (1 + (is_sampled and not tied)) * (WORDS - 5) * 16
    values = sum(map(torch.numel, expected)) - skipped
    assert sum(sent) / 4 <= values * (2 if dtype else 4) + 2 * WORDS


@pytest.mark.parametrize("fate", ["lives", "finishes", "is lost"])
def test_a_rank_gives_up_only_on_one_that_has_gone_silent(monkeypatch, fate):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.02)
    store, lost = dist.HashStore(), threading.Event()
    store.set("beat-1", "7")
    with heartbeat.heartbeat(store, 0, 2, lambda _: lost.set()):
        if fate != "is lost":
            with heartbeat.heartbeat(store, 1, 2, lambda _: lost.set()):
                lost.wait(0.8 if fate == "lives" else 0)
        assert lost.wait({"lives": 0, "finishes": 0.8, "is lost": 30}[fate]) == (fate == "is lost")


needs_spinning = pytest.mark.skipif(
    not cores.can_steer() or usable_cores() < 2, reason="nothing spins here"
)


@needs_spinning
def test_threads_stop_spinning_and_compute_the_same(threads):
    threads(2)
    matrix = torch.randn(300, 300, generator=torch.Generator().manual_seed(0))

    def idle_seconds():
        """Return the processor time that passes while there is nothing to compute."""
        spent = 0.0
        for _ in range(10):
            assert torch.equal(matrix @ matrix, expected)
            began = time.process_time()
            time.sleep(0.02)
            spent += time.process_time() - began
        return spent

    expected = matrix @ matrix
    with cores.without_spinning():
        time.sleep(0.1)
        quiet = idle_seconds()
    assert quiet < idle_seconds() / 2


@needs_spinning
def test_threads_give_up_a_core_beside_a_busy_process_and_get_it_back(threads):
    threads(2)
    matrix = torch.randn(300, 300, generator=torch.Generator().manual_seed(0))
    allowed, expected, deadline = os.sched_getaffinity(0), matrix @ matrix, time.monotonic() + 30
    free, taken = sorted(allowed)[:2]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, {taken})
            cores._confine({free, taken})
            with cores.sharing_cores(CPU):
                while len(os.sched_getaffinity(0)) == 2 and time.monotonic() < deadline:
                    assert torch.equal(matrix @ matrix, expected)
                assert len(os.sched_getaffinity(0)) == 1 and torch.equal(matrix @ matrix, expected)
            assert os.sched_getaffinity(0) == {free, taken}
        finally:
            busy.kill()
            cores._confine(allowed)
    assert not any(thread.name == "parked" for thread in threading.enumerate())
