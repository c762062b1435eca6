"""The kinds of layer by name: the built-in ones, and the cells of installed packages.

A model's manifest holds only the name. So opening a model runs no code that was not installed.
"""

from collections import UserDict
from collections.abc import Iterator
from importlib import metadata

from nextword.errors import UserError

GROUP = "nextword.cells"


class MissingCellError(UserError):
    """A package's cell cannot be used. A model that needs it may well be sound."""


class Families(UserDict[str, str]):
    """Maps a name to "module:class". A built-in name never causes a search of the packages."""

    def __missing__(self, name: str) -> str:
        if entry := self._entry(name):
            return f"{entry.module}:{entry.attr or ''}"
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return name in self.data or self._entry(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        added = metadata.entry_points(group=GROUP).names - self.data.keys()
        return iter([*self.data, *sorted(added)])

    def package_of(self, name: str) -> str | None:
        """Return the name of the distribution that adds this cell. A built-in one has none."""
        entry = None if name in self.data else self._entry(name)
        return entry.dist.name if entry and entry.dist else None

    def _entry(self, name: str) -> metadata.EntryPoint | None:
        entries = list(metadata.entry_points(group=GROUP, name=name))
        if len(values := sorted({entry.value for entry in entries})) > 1:
            raise MissingCellError(
                f"Several packages have a cell named {name!r}: {' and '.join(values)}; keep one."
            )
        return entries[0] if entries else None


FAMILIES = Families(
    lstm="nextword.neural.layers:Lstm",
    gru="nextword.neural.layers:Gru",
    elman="nextword.neural.layers:Elman",
    window="nextword.neural.layers:Dense",
)
