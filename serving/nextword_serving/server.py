"""Binds a socket and serves a model on it until the process is told to stop."""

import gc
import os
import socket
import sys
from collections.abc import Callable
from functools import partial

import uvicorn

from nextword.errors import UserError
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.progress import note
from nextword.safety.blocking import BlockList
from nextword.settings import PathLike
from nextword_serving.http.app import create_app
from nextword_serving.http.connections import Capacity, Connection, connection_limit
from nextword_serving.http.guard import is_loopback
from nextword_serving.http.live_model import LiveModel
from nextword_serving.http.policy import DEFAULT, Policy
from nextword_serving.settings import KEY_VARIABLE, ServeSettings

# While a worker runs Python, the event loop waits this long for the GIL after each system call.
_SWITCH_SECONDS = 0.0001


def listen(settings: ServeSettings, api_key: str | None) -> socket.socket:
    """Return a listening socket. Any address but loopback needs a key or `settings.open`."""
    where = f"{settings.host}:{settings.port}"
    try:
        family, _, _, _, address = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM
        )[0]
        if not (is_loopback(str(address[0])) or api_key or settings.open):
            raise UserError(
                f"{settings.host} can be reached from other machines; set {KEY_VARIABLE} to a "
                "secret that callers must send, or give --open to answer anyone."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UserError(f"Cannot listen on {where} ({cause}); change --host or --port.") from None


def new_server(
    live: LiveModel, api_key: str | None, *, is_open: bool, policy: Policy = DEFAULT
) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(live, api_key, is_open=is_open, policy=policy),
        http=partial(Connection, Capacity(connection_limit())),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


def serve(
    model: PathLike,
    settings: ServeSettings | None = None,
    opener: Callable[[str], LanguageModel] = load,
) -> None:
    """Serve until SIGINT or SIGTERM. The API key is read from NEXTWORD_API_KEY."""
    settings = settings or ServeSettings()
    api_key = os.environ.get(KEY_VARIABLE, "").strip() or None
    policy = Policy(settings.raw, BlockList.given(settings.block or ()))
    with listen(settings, api_key) as listener:
        live = LiveModel(os.fspath(model), opener)
        server = new_server(live, api_key, is_open=settings.open, policy=policy)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection over the imported libraries would stall every request.
        host, port = listener.getsockname()[:2]
        shown = f"[{host}]" if ":" in host else host
        note(f"Serving {live.current.name} at http://{shown}:{port}/ (API reference: /docs).")
        with live.following(settings.poll_seconds):
            server.run([listener])
