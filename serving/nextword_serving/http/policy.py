"""What a server withholds. A request can add to that, and cannot take from it."""

from typing import NamedTuple

from nextword.errors import UserError
from nextword.safety.blocking import NOTHING, BlockList


class Policy(NamedTuple):
    raw: bool = False
    block: BlockList = NOTHING

    def narrowed(self, raw: bool | None, block: list[str]) -> "Policy":
        """Return the policy for a request with these fields."""
        if raw and not self.raw:
            raise UserError(
                "This server gives no raw suggestions; start it with --raw to get them."
            )
        if raw is None and not block:
            return self
        own = self.block.joined(BlockList.from_caller(block))
        return Policy(self.raw if raw is None else raw, own)


DEFAULT = Policy()
