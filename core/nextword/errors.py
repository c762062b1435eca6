"""The error that blames the input and not the program, and parts of its messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class SetupError(UserError):
    """A fault of the machines and not of the input, so the same command may yet succeed."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one or else all of them."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}."
    return UserError(f"Unknown {what} {name!r}; {remedy}")


def listed(names: Collection[str]) -> str:
    """Return the first few names, and how many more there are."""
    more = f" and {len(names) - 5:,} more" * (len(names) > 5)
    return ", ".join(islice(names, 5)) + more
