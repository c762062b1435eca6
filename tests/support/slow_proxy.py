"""A proxy in front of a test's server, which can lag, pause, fail or cut an answer short."""

import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64
    lag = 0  # seconds
    is_failing = False
    cut_before = None  # bytes of an answer, where the proxy closes the connection

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.is_open = threading.Event()  # While it is clear, requests wait.
        self.is_open.set()


class Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, where an answer ends with its connection, so a cut looks like an end."""

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.is_open.wait()
        time.sleep(proxy.lag)
        if proxy.is_failing:
            return self.send_error(502)
        upstream = HTTPConnection(proxy.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content.partition(proxy.cut_before)[0] if proxy.cut_before else content)

    do_GET = do_POST = relay

    def handle(self):
        with suppress(ConnectionError):  # The browser gives up on some requests.
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def behind_proxy(client):
    with Proxy(client.url.removeprefix("http://")) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield proxy
        finally:
            proxy.is_open.set()
            proxy.shutdown()
