"""Tells the user why a first run is slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from nextword.progress import note

NOTICE = "Compiling what this command needs, which can take half a minute. Later runs reuse it."


class _Announcer(event.Listener):
    has_spoken = False

    def on_start(self, _: Any) -> None:
        if not self.has_spoken:
            self.has_spoken = True
            note(NOTICE)

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def announcing_compiles() -> Iterator[None]:
    """Say so, once, if a kernel that the block needs is not in Numba's cache."""
    with event.install_listener("numba:compile", _Announcer()):
        yield
