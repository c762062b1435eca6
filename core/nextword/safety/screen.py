"""The rules that need no counts: no e-mail address, no long number, and no blocked word."""

import re
from typing import Self

from nextword.query.primitives import Predictor
from nextword.safety.blocking import Block, BlockList

TAIL = 120  # characters of the text so far that a rule can see

# These allow the spaces that joining tokens may add. They also match an unfinished address, so
# that one which the tokenizer cuts up is stopped at its `@`.
_SUSPECT = re.compile(r"[@\d]")
_SECRET = re.compile(r"\w ?@ ?[\w-]+ ?\. ?\w+|\w@ ?[\w.-]*|\w @$|\d(?:[ \-–./()]{0,3}\d){5,}")


class Screen:
    def __init__(self, lists: list[BlockList], keeps_secrets: bool) -> None:
        self._lists, self._keeps_secrets = lists, keeps_secrets

    @classmethod
    def of(cls, model: Predictor, raw: bool, block: Block) -> Self | None:
        """Return None if there is nothing to withhold. `block` applies even to a `raw` query."""
        lists = [] if raw or not model.blocked else [model.blocked]
        if block and (given := BlockList.given(block)):
            lists.append(given)
        return cls(lists, not raw) if lists or not raw else None

    def allows_any_letters(self, before: str) -> bool:
        """Whether every word of letters alone may follow `before`, so that none needs a check."""
        return not self._lists and "@" not in before

    def allows(self, before: str, text: str) -> bool:
        """Whether whole words may follow `before`, which ends with any space between the two."""
        if self._keeps_secrets and ("@" in before or _SUSPECT.search(text)):
            found = _SECRET.finditer(before + text)
            if any(match.end() > len(before) for match in found):
                return False
        return not (self._lists and any(own.matches(before, text) for own in self._lists))


def tail_of(text: str) -> str:
    """Return the end of a text's last line, as `Screen.allows` needs it."""
    return text[-TAIL:].rpartition("\n")[2]
