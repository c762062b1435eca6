"""A stand-in for `python` whose processes are forks of one that has imported the large libraries.

Importing torch, Lightning and MLflow takes longer than most tests' work. The stand-in is a real
process: it passes on its streams, variables and signals, and ends as the fork does. A test of
what happens during imports must use the real `python`.
"""

import gc
import json
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "nextword_cli.tracked",
    "nextword_training.loop.trainer",
    "nextword_training.train",
    "torch._dynamo",
    "torch.distributed.run",
)


@contextmanager
def stand_in():
    """Yield the path of the program."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        program, script = Path(folder, "python"), [sys.executable, "-P", __file__]
        program.write_text(f'#!/bin/sh\nexec {shlex.join([*script, "ask", address])} "$@"\n')
        program.chmod(0o755)
        command = [*script, "serve", str(listener.fileno()), program]
        env = os.environ | {"OMP_NUM_THREADS": "1"}  # OpenMP's threads do not survive a fork
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]
        ):
            listener.close()  # so that a request fails, and does not wait, if the server has died
            yield str(program)


def ask(address, *words):
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rw") as lines:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        print(json.dumps([words, dict(os.environ), os.getcwd()]), file=lines, flush=True)
        pid = int(lines.readline())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        status = int(lines.readline())
    if status < 0:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(descriptor, program):
    """Answer requests until standard input closes."""
    from numba.core.registry import cpu_target

    from nextword.registry.store import configure_environment

    configure_environment()
    for name in LIBRARIES:
        import_module(name)
    cpu_target.target_context.refresh()  # Numba's own set-up, which loads no kernel
    gc.freeze()
    sys.executable, listener = program, socket.socket(fileno=int(descriptor))
    watchers = []
    while 0 not in select.select([0, listener], [], [])[0]:
        client = listener.accept()[0]
        if not (pid := os.fork()):
            listener.close()
            return run(*fork_and_watch(client))
        client.close()
        watchers.append(pid)
    for pid in watchers:
        os.waitpid(pid, os.WNOHANG)  # so that their processor time is counted


def fork_and_watch(client):
    """Return the request in a fork. This process reports its end, or kills it with the client."""
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile() as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if not pid:
        client.close()
        return request

    def kill_with_the_client():
        with suppress(OSError):
            client.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_with_the_client, daemon=True).start()
    with suppress(OSError):
        client.sendall(b"%d\n" % pid)
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run(words, variables, folder):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    first, *rest = words[words[0] in ("-P", "-u") :]
    sys.argv = rest if first == "-m" else [first, *rest[first == "-c" :]]
    if first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        exec(rest[0], {"__name__": "__main__"})
    else:
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
