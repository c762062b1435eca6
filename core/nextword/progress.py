"""What a job tells its user on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_shown: set[Any] = set()  # the open bars that have been drawn


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Keep this thread's notes in a list, to be shown on another machine."""
    token = _collected.set(notes := list[str]())
    try:
        yield notes
    finally:
        _collected.reset(token)


def note(message: str) -> None:
    """Print a message to standard error without garbling any progress bar."""
    if (notes := _collected.get()) is not None:
        notes.append(message)
        return
    for bar in list(_shown):  # Its next update draws it again.
        bar.clear()
    print(f"{message}\n", end="", file=sys.stderr, flush=True)


class Progress:
    """A bar with a rate and the time left. Work that ends within two seconds shows none."""

    def __init__(self, label: str, total: float | None, unit: str, *, done: float = 0) -> None:
        from tqdm import tqdm

        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=f" {unit}",
            unit_scale=True,
            delay=2,
            mininterval=0.2 if sys.stderr.isatty() else 15,  # a log file gets a few lines a minute
            smoothing=0.05,
            leave=False,
            file=sys.stderr,
        )

    def advance(self, amount: float, status: str | None = None) -> None:
        if status is not None:
            self._bar.set_postfix_str(status, refresh=False)
        if self._bar.update(amount):
            _shown.add(self._bar)

    def expect(self, total: float) -> None:
        self._bar.total = total

    def close(self) -> None:
        _shown.discard(self._bar)
        self._bar.close()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
