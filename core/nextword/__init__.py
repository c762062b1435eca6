"""Language models that predict the next word. Start with `nextword.load`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextword.errors import UserError

if TYPE_CHECKING:
    from nextword.loading import load
    from nextword.model import LanguageModel

__all__ = ["LanguageModel", "UserError", "load"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import on first use, so that `nextword --help` loads neither NumPy nor Numba."""
    if name == "kenlm":
        return import_module("nextword.kenlm")
    if module := {"load": "loading", "LanguageModel": "model"}.get(name):
        return getattr(import_module(f"nextword.{module}"), name)
    raise AttributeError(f"module 'nextword' has no attribute {name!r}")
