"""The cases of everything.py, and the inputs that they run on."""

import string
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

INTERFACES = {
    "python": "Python",
    "command": "Command",
    "http": "HTTP",
    "mlflow": "MLflow",
    "beam": "Beam",
}


@dataclass(frozen=True)
class Peer:
    """Another tool for the same job. Each function takes the `Inputs`."""

    name: str
    call: Callable | None = None  # gives the call to time, beside ours in Python
    seconds: Callable | None = None  # gives the time of its processes, beside our command
    needs_kenlm: bool = False


@dataclass(frozen=True)
class Case:
    """One feature, through each interface that it has.

    `command` is what follows `nextword`. Its `{fields}`, and the names that `needs` has for an
    interface, are `Inputs`. They are made before the clock starts, and a call gets them as a dict.
    A query is named `TASK: MODEL`, and the summary has a row for each task.
    """

    name: str
    command: str | None = None
    python: Callable | None = None
    http: Callable | None = None
    mlflow: Callable | None = None
    beam: Callable | None = None
    needs: dict[str, str] = field(default_factory=dict)
    is_variant: bool = False  # its command runs on the small input alone; the summary condenses it
    peer: Peer | None = None
    items: str | None = None  # the input whose lines or queries it works through

    def fields(self, interface):
        named = [name for _, name, _, _ in string.Formatter().parse(self.command or "") if name]
        return named + self.needs.get(interface, "").split()

    def words(self, values):
        return [word.format_map(values) for word in self.command.split()]


def flags(settings):
    words = ([f"--{name.replace('_', '-')}", value] for name, value in settings.items())
    return " ".join(str(word) for word in chain(*words) if word is not True)


def public(name, command, function, sources, out="x", is_variant=True, more=None, **settings):
    """A command and its public function, with the same settings. These may name `{fields}` too."""
    named = " ".join(f"{{{source}}}" for source in sources.split())
    to = "" if command == "convert" else "--out"

    def call(x):
        given = {k: v.format_map(x) if isinstance(v, str) else v for k, v in settings.items()}
        function(*(x[source] for source in sources.split()), x["out"] / out, **given)

    words = f"{command} {named} {to} {{out}}/{out} {flags(settings)}"
    return Case(name, words, call, is_variant=is_variant, **(more or {}))
