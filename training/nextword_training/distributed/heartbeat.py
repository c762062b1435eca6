"""Ends a rank when another one's machine has gone silent.

A machine that loses power or its network closes no connection, so the others would wait for it
until their collective call timed out, 10 or 30 minutes later. That limit cannot be short, as ranks
also wait while one of them writes a checkpoint.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nextword.progress import note

BEAT_SECONDS = 3.0
_MOST_MISSED_BEATS = 20  # counted and not timed, so that a suspended job wakes unharmed
_FINISHED = b"finished"


def _give_up(rank: int) -> None:
    """The main thread is stuck in a collective call, so no exception would reach it."""
    note(
        f"Nothing has been heard of rank {rank} for {BEAT_SECONDS * _MOST_MISSED_BEATS:.0f} s, so "
        "its machine or the network is down; run the command again on every node to resume."
    )
    os._exit(1)


@contextmanager
def heartbeat(
    store: Any, rank: int, count: int, on_loss: Callable[[int], None] = _give_up
) -> Iterator[None]:
    """Count beats in torch's `store`, and watch those of the next rank."""
    ended, heard, other = threading.Event(), threading.Event(), (rank + 1) % count

    def beat() -> None:
        last = None
        with suppress(RuntimeError):  # the store's machine may be the one that is lost
            for number in itertools.count():
                store.set(f"beat-{rank}", str(number))
                if (latest := store.get(f"beat-{other}")) != last or latest == _FINISHED:
                    last = latest
                    heard.set()
                if ended.wait(BEAT_SECONDS):
                    break
            store.set(f"beat-{rank}", _FINISHED)

    def watch() -> None:  # in a thread of its own, since a call to a lost store does not return
        missed = 0
        while missed < _MOST_MISSED_BEATS:
            if ended.wait(BEAT_SECONDS):
                return
            missed = 0 if heard.is_set() else missed + 1
            heard.clear()
        on_loss(other)

    threads = [threading.Thread(target=work, daemon=True) for work in (beat, watch)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join(BEAT_SECONDS)
