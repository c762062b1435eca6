"""A child process that runs one thread's tasks, and so brings a GIL of its own.

It speaks over its standard streams, and ends when they close. Python's own process pools would fork
a process that has threads, or else run the user's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from nextword.errors import SetupError
from nextword.executor import RecordedCall


class ChildProcess:
    def __init__(self) -> None:
        self.is_ready = False
        self._process: Any = None
        self._call: RecordedCall | None = None
        self._has_call = False

    def start(self, call: RecordedCall) -> None:
        """Start it, once, in the background. It is ready when it has imported what `call` needs."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent to act on
            )
            self._greeting = threading.Thread(target=self._greet, args=[call])
            self._greeting.start()

    def _greet(self, call: RecordedCall) -> None:
        with suppress(SetupError):  # if it cannot start, its thread goes on running the tasks
            self.takes(call)
            self.is_ready = True

    def takes(self, call: RecordedCall) -> bool:
        """Send a phase's function, and return whether it arrived. A script's own would not."""
        if call is not self._call:
            self._call, self._has_call = call, False
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                self._has_call = self._ask(pickle.dumps(call))
        return self._has_call

    def run(self, task: tuple[int, Any]) -> int:
        if isinstance(answer := self._ask(task), BaseException):
            raise answer
        return answer

    def _ask(self, request: Any) -> Any:
        try:
            _send(request, self._process.stdin)
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise SetupError(
                "A worker's process was ended, most likely for want of memory; run the command "
                "again with fewer --workers."
            ) from None

    def close(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
                self._greeting.join()


def _send(message: Any, stream: Any) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


def _serve() -> None:
    """Answer each request: a pickled function in bytes, or a task for the last such function."""
    answers, call = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # whatever a library prints must not reach the answers
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                if isinstance(request, bytes):
                    call, answer = pickle.loads(request), True
                else:
                    answer = call(request)  # type: ignore[misc]
            except Exception as error:
                answer = False if isinstance(request, bytes) else error  # type: ignore[assignment]
            _send(answer, answers)
    os._exit(0)


if __name__ == "__main__":
    _serve()
