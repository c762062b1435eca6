"""Opens a model of any family by any of its names."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nextword.errors import UserError
from nextword.executor import Executor
from nextword.kinds import open_model
from nextword.model import LanguageModel
from nextword.ngram.arpa import is_arpa_source
from nextword.ngram.binary import is_binary_source
from nextword.personal.history_file import is_history, read_history
from nextword.query_settings import CACHED_TOKENS
from nextword.storage.folder import Folder, PathLike

if TYPE_CHECKING:
    from nextword.personal.model import PersonalModel


def load(
    model: PathLike, tokenizer: str | None = None, *, executor: Executor | None = None
) -> LanguageModel:
    """Open a model folder, an ARPA or KenLM file, `models:/NAME@ALIAS` or `models:/NAME/VERSION`.

    A model that is open already is returned as it is. `tokenizer` and `executor` are for a file,
    which has no tokenizer of its own and may have to be converted. A user's saved history opens
    with the model that it was saved with.
    """
    if not isinstance(model, LanguageModel) and is_binary_source(model):
        from nextword.ngram.binary.reading import load_binary

        return load_binary(model, tokenizer, executor)
    if tokenizer and not is_arpa_source(model):
        raise UserError(f"{model} holds its own tokenizer; --tokenizer is for ARPA or KenLM files.")
    if isinstance(model, LanguageModel):
        return model
    if is_history(location := os.fspath(model)):
        if (base := read_history(location)["model"]) is None or not Folder.at(base).exists():
            raise UserError(
                f"{location} is a user's history, whose model is not at hand; open it with "
                "`nextword.personalize(model, history)`."
            )
        return personalize(open_model(base), location)
    if is_arpa_source(location):
        from nextword.ngram.arpa.reading import load_arpa

        return load_arpa(location, tokenizer, executor)
    if location.startswith("models:"):
        from nextword.registry.names import resolve

        location = resolve(location)
    return open_model(location)


def personalize(
    model: PathLike,
    history: PathLike | Iterable[str] = (),
    *,
    half_life: float | None = None,
    cached_tokens: int = CACHED_TOKENS,
) -> "PersonalModel":
    """Wrap a model so that it can `learn`, `forget` and `save` what one user writes.

    `history` is a file that `save` wrote, or sentences, oldest first. A sentence counts half as
    much after `half_life` more: by default as the file says, or else 1,000. A neural model
    also keeps its states for the newest `cached_tokens`.
    """
    from nextword.personal.model import HALF_LIFE, PersonalModel

    if isinstance(history, str | os.PathLike):
        saved = read_history(history)
        history = saved["sentences"]
        half_life = saved["half_life"] if half_life is None else half_life
    user = PersonalModel(load(model), HALF_LIFE if half_life is None else half_life, cached_tokens)
    user.learn(history)
    return user
