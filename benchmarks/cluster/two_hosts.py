"""Trains under torchrun on two hosts that share only an S3 server. It needs Linux and root.

    python benchmarks two_hosts lose DATASET --work scratch [--host 1]
    python benchmarks two_hosts share DATASET --work scratch [--gigabits 1 10] [--set KEY=VALUE]

A host is a network namespace with a core and a disk of its own. `lose` cuts one host's cable and
kills it, resumes on new hosts, and compares the model with that of an unbroken run. `share` times
the adding up of gradients, beside one float32 call. Nothing listens outside the namespaces.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil

from cluster.hosts import NET, Host, network, sh

DATASET = "s3://nextword/dataset"


def torchrun(host: Host, *words: str, log: str) -> subprocess.Popen:
    options = f"--nnodes 2 --nproc-per-node 1 --rdzv-backend c10d --rdzv-endpoint {NET}.1:29500"
    options += f" --local-addr {NET}.{host.number + 1} --rdzv-conf is_host={1 - host.number}"
    return host.start(log, "torch.distributed.run", *options.split(), *words)


def finish(jobs: list[subprocess.Popen]) -> None:
    if {job.wait() for job in jobs} != {0}:
        raise SystemExit("A host failed; see the logs in --work.")


def lose(args: argparse.Namespace, hosts: list[Host], cleanup: ExitStack) -> None:
    from nextword.storage.folder import Folder
    from nextword.storage.manifest import open_stored

    def start(name: str, log: str) -> list[subprocess.Popen]:
        words = f"-m nextword_cli train {DATASET} --out s3://nextword/{name} --checkpoint-seconds 1"
        words += f" --max-steps {args.steps}" + "".join(f" --set {each}" for each in args.set)
        return [torchrun(host, *words.split(), log=log) for host in hosts]

    finish(start("unbroken", "unbroken"))
    jobs, out = start("model", "first"), Folder.at("s3://nextword/model")
    while not any("checkpoint" in file.path for file in out.listing(recursive=True)):
        assert jobs[0].poll() is None, "The run ended before its first checkpoint."
        time.sleep(0.1)
    hosts[args.host].lose()
    lost = time.monotonic()
    for rank in psutil.Process(jobs[1 - args.host].pid).children():
        with suppress(psutil.NoSuchProcess):
            while rank.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
    print(f"The other host's rank ended after {time.monotonic() - lost:.0f} s.", flush=True)
    hosts[1 - args.host].lose()  # torchrun itself hangs if the lost host held its rendezvous
    hosts[:] = [Host(number, args.work, cleanup) for number in (0, 1)]
    finish(start("model", "second"))
    logs = "".join(path.read_text() for path in args.work.glob("second-*.log"))
    print(*(line for line in logs.splitlines() if "Resuming" in line))
    ends = {open_stored(f"s3://nextword/{n}").content_fingerprint for n in ("unbroken", "model")}
    print(f"The model {'equals' if len(ends) == 1 else 'DIFFERS FROM'} that of the unbroken run.")


def share_on_a_rank(args: argparse.Namespace) -> None:
    """A barrier comes before each sum, so that its time includes no wait for a slower rank."""
    import torch
    import torch.distributed as dist

    from nextword_training.distributed.gradients import GradientSum
    from nextword_training.distributed.group import join_ranks
    from nextword_training.settings import TrainSettings
    from nextword_training.step import Step
    from nextword_training.train import train

    add_up, reduce, step, rows = GradientSum.add_up, dist.all_reduce, Step.__call__, []

    def counted(values, *more):
        if rows:
            rows[-1]["sent"] += values.nbytes
        reduce(values, *more)

    def timed(name, call):
        dist.barrier()
        before, began = rows[-1]["sent"], time.perf_counter()
        call()
        rows[-1] |= {name: time.perf_counter() - began, f"{name} bytes": rows[-1]["sent"] - before}

    def timed_sum(self):
        began = time.perf_counter()
        flat = torch.zeros(sum(weight.numel() for weight in self._weights))
        timed("one float32 call", lambda: dist.all_reduce(flat))
        timed("nextword", lambda: add_up(self))
        rows[-1]["rest"] -= time.perf_counter() - began

    def timed_step(*arguments):
        rows.append({"sent": 0, "rest": 0})
        began = time.perf_counter()
        step(*arguments)
        rows[-1]["rest"] += time.perf_counter() - began

    GradientSum.add_up, dist.all_reduce, Step.__call__ = timed_sum, counted, timed_step
    settings = TrainSettings(max_steps=args.steps, set=tuple(args.set))
    with join_ranks() as ranks:
        for gigabits in args.gigabits:
            sh(f"tc qdisc replace dev eth0 root tbf rate {gigabits}gbit burst 256kb latency 50ms")
            rows.clear()
            train(DATASET, f"model-{gigabits}", settings)
            medians = {key: median(row[key] for row in rows) for key in rows[0]}
            for name in ("one float32 call", "nextword") if ranks.rank == 0 else ():
                summing, whole = medians[name], medians[name] + medians["rest"]
                print(
                    f"{gigabits} Gbit/s, {name}: {medians[f'{name} bytes'] / 1e6:.1f} MB, "
                    f"{1e3 * summing:.1f} of {1e3 * whole:.1f} ms, {summing / whole:.0%}",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["lose", "share"])
    parser.add_argument("dataset", type=os.path.abspath)
    parser.add_argument("--work", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--host", type=int, choices=[0, 1], default=1, help="the one to lose")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--gigabits", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args, script = parser.parse_args(), os.path.abspath(__file__)
    if "RANK" in os.environ:
        return share_on_a_rank(args)
    with network(args.work, "s3") as cleanup:
        from nextword.storage.folder import Folder
        from nextword.storage.manifest import open_stored

        open_stored(args.dataset).copy_to(Folder.at(DATASET))
        hosts = [Host(number, args.work, cleanup) for number in (0, 1)]
        if args.trial == "lose":
            return lose(args, hosts, cleanup)
        return finish([torchrun(host, script, *sys.argv[1:], log="share") for host in hosts])


if __name__ == "__main__":
    main()
