"""Hosts that share no disk, as network namespaces on a switch of their own. It needs root."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[2] / "infra"))
import stack

NET, _IS_INSIDE = "10.77.0", "NEXTWORD_BENCHMARK_NETWORK"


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

    def start(self, log: str, *words: str) -> subprocess.Popen:
        """Run `python -m WORDS` there."""
        with (self.work / f"{log}-{self.number}.log").open("w") as file:
            command = [*self.enter, sys.executable, "-m", *words]
            self.jobs.append(subprocess.Popen(command, stderr=file))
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


@contextmanager
def network(work: Path, *services: str) -> Iterator[ExitStack]:
    """Start the script again in a network of its own, with the stack's services on a switch."""
    if _IS_INSIDE not in os.environ:
        command = ["unshare", "--net", sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {_IS_INSIDE: "1"})
    sh("ip link set lo up; ip link add switch type bridge; ip link set switch up")
    sh(f"ip addr add {NET}.254/24 dev switch")
    work.mkdir()
    stack.HOST, running = f"{NET}.254", stack.Stack(work / "stack")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as cleanup:
        running.start([*services], workers=0)
        cleanup.callback(running.stop)
        os.environ.update(running.variables)
        yield cleanup
