"""Trains under torchrun on two hosts that share only an S3 server. It needs Linux and root.

    python benchmarks/two_hosts.py lose DATASET --work scratch [--host 1]
    python benchmarks/two_hosts.py share DATASET --work scratch [--gigabits 1 10] [--set KEY=VALUE]

A host is a network namespace with a core and a disk of its own. `lose` cuts one host's cable and
kills it, resumes on new hosts, and compares the model with that of an unbroken run. `share` times
the adding up of gradients, beside one float32 call. Nothing listens outside the namespaces.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil

sys.path.append(str(Path(__file__).parents[1] / "infra"))
import stack

NET, DATASET = "10.77.0", "s3://nextword/dataset"


def sh(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


class Host:
    def __init__(self, number: int, work: Path, cleanup: ExitStack) -> None:
        self.number, self.work, self.jobs = number, work, []
        (disk := work / "disk").mkdir(exist_ok=True)
        script = f"mount -t tmpfs none '{disk}' && hostname host{number} && echo && exec cat"
        unshare = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script]
        self.holder = subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(self.lose)
        self.holder.stdout.readline()
        self.cable = f"v{self.holder.pid}"
        core = sorted(os.sched_getaffinity(0))[-number]
        self.enter = (
            f"nsenter -t {self.holder.pid} -n -m -u taskset -c {core} env -C {disk}".split()
        )
        self.enter += [f"{name}={disk}" for name in ("XDG_CACHE_HOME", "TMPDIR")]
        self.enter += ["GLOO_SOCKET_IFNAME=eth0", "OMP_NUM_THREADS=1", "TORCH_CPP_LOG_LEVEL=ERROR"]
        sh(f"ip link add {self.cable} type veth peer eth0 netns {self.holder.pid}")
        sh(f"ip link set {self.cable} master switch up")
        inside = f"ip addr add {NET}.{number + 1}/24 dev eth0; ip link set eth0 address "
        inside += f"02:00:00:00:00:0{number + 1} up; ip link set lo up"
        subprocess.run([*self.enter, "sh", "-c", inside], check=True)

    def torchrun(self, *words: str, log: str | None = None) -> subprocess.Popen:
        options = f"--nnodes 2 --nproc-per-node 1 --rdzv-backend c10d --rdzv-endpoint {NET}.1:29500"
        options += f" --local-addr {NET}.{self.number + 1} --rdzv-conf is_host={1 - self.number}"
        command = [*self.enter, sys.executable, "-m", "torch.distributed.run", *options.split()]
        with (self.work / f"{log}-{self.number}.log").open("w") as file:
            self.jobs.append(subprocess.Popen([*command, *words], stderr=file))
        return self.jobs[-1]

    def lose(self) -> None:
        """Cut the cable first, so that the other host hears nothing of the end."""
        if self.holder.poll() is None:
            sh(f"ip link set {self.cable} down")
        for job in [*self.jobs, self.holder]:
            if job.poll() is None:
                for process in [*psutil.Process(job.pid).children(recursive=True), job]:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGKILL)
                job.wait()


def finish(jobs: list[subprocess.Popen]) -> None:
    if {job.wait() for job in jobs} != {0}:
        raise SystemExit("A host failed; see the logs in --work.")


def lose(args: argparse.Namespace, hosts: list[Host], cleanup: ExitStack) -> None:
    from nextword.storage.folder import Folder
    from nextword.storage.manifest import open_stored

    def start(name: str, log: str) -> list[subprocess.Popen]:
        words = f"-m nextword_cli train {DATASET} --out s3://nextword/{name} --checkpoint-seconds 1"
        words += f" --max-steps {args.steps}" + "".join(f" --set {each}" for each in args.set)
        return [host.torchrun(*words.split(), log=log) for host in hosts]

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
    parser.add_argument("--is-inside", action="store_true", help=argparse.SUPPRESS)
    args, script = parser.parse_args(), os.path.abspath(__file__)
    if "RANK" in os.environ:
        return share_on_a_rank(args)
    if not args.is_inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--is-inside"])
    sh("ip link set lo up; ip link add switch type bridge; ip link set switch up")
    sh(f"ip addr add {NET}.254/24 dev switch")
    args.work.mkdir()
    stack.HOST, services = f"{NET}.254", stack.Stack(args.work / "stack")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as cleanup:
        services.start(["s3"])
        cleanup.callback(services.stop)
        os.environ.update(services.variables)
        from nextword.storage.folder import Folder
        from nextword.storage.manifest import open_stored

        open_stored(args.dataset).copy_to(Folder.at(DATASET))
        hosts = [Host(number, args.work, cleanup) for number in (0, 1)]
        if args.trial == "lose":
            return lose(args, hosts, cleanup)
        return finish([host.torchrun(script, *sys.argv[1:], log="share") for host in hosts])


if __name__ == "__main__":
    main()
