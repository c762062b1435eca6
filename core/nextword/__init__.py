"""Language models that predict the next word, from a raw corpus to a registered model.

    model = nextword.build_ngram("corpus.txt", "model", order=3)
    model.suggest("the students opened their")

Each command is a function here, and its flags are keywords. Wherever a model is wanted, give the
model or its address: a folder, an ARPA file or `models:/NAME@ALIAS`. Bad input raises `UserError`.
"""

import importlib as _importlib
import typing as _typing

from nextword.errors import UserError

if _typing.TYPE_CHECKING:
    from nextword import ctc, kenlm, suggestion
    from nextword.evaluation import Evaluation, evaluate
    from nextword.loading import load, personalize
    from nextword.model import LanguageModel
    from nextword.safety.storing import block
    from nextword.storage.dataset import Dataset
    from nextword_cli.api import (
        build_ngram,
        convert,
        count,
        diagnose,
        filter_corpus,
        mix,
        prepare,
        prune,
        run,
        select,
        serve,
        train,
    )  # fmt: skip
    from nextword_cli.description import describe
    from nextword_serving.promotion import promote, rollback
    from nextword_serving.registration import register

__version__ = "0.2.0"
__all__ = [
    "Dataset", "Evaluation", "LanguageModel", "UserError", "block", "build_ngram", "convert",
    "count", "ctc", "describe", "diagnose", "evaluate", "filter_corpus", "kenlm", "load", "mix",
    "personalize", "prepare", "promote", "prune", "register", "rollback", "run", "select", "serve",
    "suggestion", "train",
]  # fmt: skip

_MODULES = ("ctc", "kenlm", "suggestion")
_HOMES = {  # every other name of `__all__` is in nextword_cli.api
    "Dataset": "nextword.storage.dataset",
    "LanguageModel": "nextword.model",
    "block": "nextword.safety.storing",
    **dict.fromkeys(["load", "personalize"], "nextword.loading"),
    "describe": "nextword_cli.description",
    "register": "nextword_serving.registration",
    **dict.fromkeys(["Evaluation", "evaluate"], "nextword.evaluation"),
    **dict.fromkeys(["promote", "rollback"], "nextword_serving.promotion"),
}


def __dir__() -> list[str]:
    return [*__all__, "__all__", "__version__"]


def _import(name: str) -> object:
    """Import a public name on first use, so that `import nextword` loads no library."""
    if name not in __all__:
        raise AttributeError(f"module 'nextword' has no attribute {name!r}")
    if name in _MODULES:
        return _importlib.import_module(f"nextword.{name}")
    home = _HOMES.get(name, "nextword_cli.api")
    try:
        return globals().setdefault(name, getattr(_importlib.import_module(home), name))
    except ModuleNotFoundError as error:
        if not home.startswith(str(error.name)):
            raise

    def missing(*_: object, **__: object) -> _typing.NoReturn:
        """This needs the whole of nextword, and only nextword-core is installed."""
        raise UserError(
            f"nextword.{name} is not part of nextword-core, which only queries models; install "
            "the whole of nextword, with `pip install .` at the root of a clone."
        )

    return missing


if not _typing.TYPE_CHECKING:  # a type checker would otherwise accept any name
    __getattr__ = _import
