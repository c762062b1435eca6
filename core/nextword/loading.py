"""Opens a model of any family by any of its names."""

import os
from importlib import import_module

from nextword.model import LanguageModel
from nextword.storage.folder import PathLike
from nextword.storage.manifest import open_stored

# By the manifest's kind: the module and the class, whose `open(stored)` gives the model.
_FAMILIES = {
    "mixture": ("nextword.mixture", "MixtureModel"),
    "neural": ("nextword.neural.model", "NeuralModel"),
    "ngram": ("nextword.ngram.model", "NgramModel"),
}


def load(model: PathLike) -> LanguageModel:
    """Open a model folder, an ARPA file, `models:/NAME@ALIAS` or `models:/NAME/VERSION`."""
    location = os.fspath(model)
    if location.startswith("models:"):
        location = import_module("nextword.registry").resolve(location)
    stored = open_stored(location, *_FAMILIES).on_disk()
    module, family = _FAMILIES[stored.manifest.kind]
    return getattr(import_module(module), family).open(stored)
