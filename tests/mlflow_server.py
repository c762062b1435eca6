"""A real `mlflow server` on loopback that a test can kill and start again."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import requests

from nextword.mlflow_store import configure_environment


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, health_url, **options):
    """Runs a server until it answers, and kills its whole process group afterwards."""
    configure_environment()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, start_new_session=True, **options
    )
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                requests.get(health_url, timeout=30).raise_for_status()
                break
            except requests.ConnectionError:
                assert process.poll() is None, "the server ended"
                assert time.monotonic() < deadline, "the server never answered"
                time.sleep(0.1)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class MlflowServer:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def running(self):
        configure_environment()
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += [f"--port={self.port}", f"--backend-store-uri=sqlite:///{self.folder}/server.db"]
        environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("MLFLOW_TRACKING_URI", None)
        return serving(
            command,
            f"{self.uri}/health",
            cwd=self.folder,
            env=environment,
            stderr=subprocess.DEVNULL,
        )
