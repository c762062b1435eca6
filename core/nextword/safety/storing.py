"""Stores a block list with a copy of a model."""

from nextword.errors import UserError
from nextword.kinds import open_model
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.safety.blocking import BLOCKED_FILE, Block, BlockList
from nextword.settings import PathLike
from nextword.storage.copying import copy_stored


def block(model: PathLike, out: PathLike, words: Block) -> LanguageModel:
    """Copy a model of any family, with a list of words and patterns that it will never offer.

    `words` are the entries, or the path of their file. They replace the model's earlier list.
    """
    blocked, opened = BlockList.given(words), load(model)
    if (stored := opened.stored) is None:
        raise UserError("Only a model folder can hold a block list; convert the model to one.")
    inputs = {"blocked": stored.content_fingerprint, "entries": blocked.fingerprint}
    copy = copy_stored(stored, out, inputs, "model", {BLOCKED_FILE: blocked.content})
    return open_model(copy.root)
