"""The real server, on a free loopback port, in a thread of the test's process."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import requests
from prometheus_client.parser import text_string_to_metric_families

from nextword_serving.http.live_model import LiveModel
from nextword_serving.server import listen, new_server
from nextword_serving.settings import ServeSettings


class Client:
    def __init__(self, url):
        self.url, self.session = url, requests.Session()
        self.session.trust_env = False

    def get(self, path, **options):
        return self.session.get(self.url + path, timeout=30, **options)

    def post(self, task, body=None, **options):
        return self.session.post(f"{self.url}/v1/{task}", json=body, timeout=30, **options)

    def connect(self, message=b""):
        """Return a plain socket on which `message` has been sent."""
        caller = socket.create_connection(("127.0.0.1", int(self.url.rpartition(":")[2])), 60)
        caller.sendall(message)
        return caller


def raw_post(task, body):
    content = json.dumps(body)
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return f"POST /v1/{task} HTTP/1.1\r\n{head}\r\n\r\n{content}".encode()


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next((s.value for s in samples if s.name == name and s.labels == labels), 0)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def served(location, api_key=None, is_open=False, **options):
    live = LiveModel(str(location))
    with listen(ServeSettings(port=0), api_key) as listener, live.following(0.05):
        server = new_server(live, api_key, is_open=is_open, **options)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()
