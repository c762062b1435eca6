"""The manual's pages, and a way to run a page's shell blocks as they are written."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_PATIENCE_SECONDS = 600  # after which a page is taken to be waiting for ever

# A new process for each `nextword` would spend most of its time on imports. So this function sends
# its words to the test, which runs them and sends back the status; only servers are processes.
_PRELUDE = r"""
set -euo pipefail
nextword() {
    if [ "$1" = serve ]; then exec "$PYTHON" -m nextword_cli "$@"; fi
    { printf '%s\0' "$@"; echo; } >&"$WORDS"
    local status
    read -r status <&"$STATUS"
    cat "$OUTPUT"
    return "$status"
}
mlflow() { echo >&"$WORDS"; exec "$PYTHON" -m mlflow "$@"; }
trap 'kill 0' ERR  # a server that is left would keep the test's pipe open
"""


def blocks(page, language):
    fence = re.compile(rf"^```{language}\n(.*?)^```$", re.MULTILINE | re.DOTALL)
    return fence.findall(page.read_text(encoding="utf-8"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Transcript:
    def __init__(self, printed):
        self.commands, self._printed = {}, printed

    def of(self, start):
        """The outcome of the one `nextword` command that begins so."""
        (outcome,) = (
            o for words, o in self.commands.items() if f"{words} ".startswith(f"{start} ")
        )
        return outcome

    @property
    def printed(self):
        """The shell's whole standard output."""
        return self._printed.read_text(encoding="utf-8")


@contextmanager
def followed(page, cli, **variables):
    """Run the page's `sh` blocks in one bash, which stops at the first command that fails.

    A closing `mlflow` is left running until the `with` block ends.
    """
    (words_in, words_out), (status_in, status_out) = os.pipe(), os.pipe()
    output, printed = Path(".output").absolute(), Path(".printed").absolute()
    variables |= {"PYTHON": sys.executable, "OUTPUT": output, "no_proxy": "127.0.0.1"}
    variables |= {"WORDS": words_out, "STATUS": status_in}
    script = "".join([_PRELUDE, *blocks(page, "sh"), 'echo >&"$WORDS"'])
    with printed.open("wb") as stdout, open(".errors", "wb") as stderr:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[words_out, status_in],
            start_new_session=True,
        )
    os.close(words_out), os.close(status_in)
    transcript = Transcript(printed)
    watchdog = threading.Timer(_PATIENCE_SECONDS, _end, [shell])
    watchdog.start()
    try:
        with open(words_in, encoding="utf-8") as requests, open(status_out, "wb", 0) as replies:
            while (request := requests.readline()) != "\n":
                assert request, (
                    list(transcript.commands.items())[-1:],
                    Path(".errors").read_text(),
                )
                words = request.split("\0")[:-1]
                outcome = transcript.commands[" ".join(words)] = cli(*words, status=None)
                output.write_text(outcome.out, encoding="utf-8")
                replies.write(b"%d\n" % outcome.status)
        yield transcript
    finally:
        watchdog.cancel()
        _end(shell)
        shell.wait()


def _end(shell):
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
