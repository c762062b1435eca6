"""A relay to a local server, which counts the bytes and can answer 503 for a while.

It is a process of its own, as Arrow's client of Google's store makes some requests under the GIL.
"""

import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np

STATE = np.dtype([("bytes", "f8"), ("away_until", "f8")])  # shared through a mapped file
AWAY = b"HTTP/1.1 503 Away\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Handler(socketserver.BaseRequestHandler):
    def pump(self, source, target):
        with suppress(OSError):
            while read := source.recv(1 << 16):
                if source is self.request and time.time() < self.server.state["away_until"]:
                    source.sendall(AWAY)
                    break
                self.server.state["bytes"] += len(read)
                target.sendall(read)
            target.shutdown(socket.SHUT_WR)

    def handle(self):
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as upstream:
            threading.Thread(target=self.pump, args=(upstream, self.request), daemon=True).start()
            self.pump(self.request, upstream)


@contextmanager
def relayed(variable, monkeypatch):
    """Put a relay before the store that this variable names, and yield its STATE."""
    from nextword.storage.object_stores import connect

    with tempfile.NamedTemporaryFile() as shared, monkeypatch.context() as patch:
        state = np.memmap(shared.name, STATE, "w+", shape=1)[0]
        command = [sys.executable, __file__, os.environ[variable].split(":")[-1], shared.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                patch.setenv(variable, f"http://127.0.0.1:{int(process.stdout.readline())}")
                connect.cache_clear()
                yield state
            finally:
                connect.cache_clear()
                process.kill()


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.state = True, np.memmap(sys.argv[2], STATE)[0]
        print(server.server_address[1], flush=True)
        server.serve_forever()
