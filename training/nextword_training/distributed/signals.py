"""What Ctrl-C and SIGTERM do to a training run."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@contextmanager
def on_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` on Ctrl-C and SIGTERM. Only the main thread can be told of them."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(number, lambda received, _: handler(received))
                # A handler that was not set from Python is None, and cannot be put back.
                restore.callback(signal.signal, number, earlier or signal.SIG_DFL)
        yield


def stop_error(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


@dataclass
class StopRequest:
    """Stops the run at once while it has nothing to lose, and later waits until that is saved."""

    number: int = 0  # of the signal, once one has come
    can_wait: bool = False

    def hear(self, number: int) -> None:
        self.number = number
        if not self.can_wait:
            raise stop_error(number)
