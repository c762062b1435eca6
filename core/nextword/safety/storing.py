"""Stores a block list with a copy of a model."""

from nextword.errors import UserError
from nextword.kinds import open_model
from nextword.loading import load
from nextword.model import LanguageModel
from nextword.safety.blocking import BLOCKED_FILE, Block, BlockList
from nextword.settings import PathLike
from nextword.storage.lineage import Origins
from nextword.storage.output import Output


def block(model: PathLike, out: PathLike, words: Block) -> LanguageModel:
    """Copy a model of any family, with a list of words and patterns that it will never offer.

    `words` are the entries, or the path of their file. They replace the model's earlier list.
    """
    blocked, opened = BlockList.given(words), load(model)
    if (stored := opened.stored) is None:
        raise UserError("Only a model folder can hold a block list; convert the model to one.")
    manifest = stored.manifest
    inputs = {"blocked": stored.content_fingerprint, "entries": blocked.fingerprint}
    origins = Origins({"model": [stored]})
    with Output(out, manifest.kind, manifest.settings, inputs, origins=origins) as output:
        if not (copy := output.finished):
            output.require_space(stored.size_bytes)
            names = [name for name in manifest.files if name != BLOCKED_FILE]
            files = {n: output.data.write_bytes(n, stored.data.read_buffer(n)) for n in names}
            files |= blocked.write(output.data)
            copy = output.commit(files, manifest.info, manifest.format_version)
    return open_model(copy.root)
