"""Tells the user why a first run is slow. Run as a module, it compiles ahead of that first run."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from numba.core import event

import nextword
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


def compile_ahead() -> None:
    """Compile the kernels that build and query an n-gram model, by doing so on a toy corpus."""
    from nextword.query.warm_up import warm_up

    # It is long enough for the model to store what it must withhold, which has its own kernels.
    lines = "".join(f"It’s line {n % 997} of {n % 13}, café {n}.\n" for n in range(2000))
    with TemporaryDirectory() as folder, chdir(folder):
        Path("text.txt").write_text(lines, encoding="utf-8")
        nextword.prepare("text.txt", "data")
        nextword.build_ngram("data", "exact")
        nextword.convert("exact", "quantised", quantize=True)
        for model in map(nextword.load, ["exact", "quantised"]):
            warm_up(model)
            nextword.evaluate(model, "text.txt")


if __name__ == "__main__":
    compile_ahead()
