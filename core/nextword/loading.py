"""Opens a model of any family by any of its names."""

import os

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.kinds import open_model
from nextword.model import LanguageModel
from nextword.ngram.arpa import is_arpa_source
from nextword.ngram.binary import is_binary_source
from nextword.storage.folder import PathLike


def load(
    model: PathLike, tokenizer: str | None = None, *, executor: Executor | None = None
) -> LanguageModel:
    """Open a model folder, an ARPA or KenLM file, `models:/NAME@ALIAS` or `models:/NAME/VERSION`.

    A model that is open already is returned as it is. `tokenizer` and `executor` are for a file,
    which has no tokenizer of its own and may have to be converted.
    """
    if not isinstance(model, LanguageModel) and is_binary_source(model):
        from nextword.ngram.binary.reading import load_binary

        return load_binary(model, tokenizer, executor)
    if tokenizer and not is_arpa_source(model):
        raise UserError(f"{model} holds its own tokenizer; --tokenizer is for ARPA or KenLM files.")
    if isinstance(model, LanguageModel):
        return model
    if is_arpa_source(location := os.fspath(model)):
        from nextword.ngram.arpa.reading import load_arpa

        return load_arpa(location, tokenizer, executor)
    if location.startswith("models:"):
        from nextword.registry.names import resolve

        location = resolve(location)
    return open_model(location)
