"""A module and a data module for a stock `pytorch_lightning.Trainer`.

See docs/guides/lightning.md.
"""

from nextword_training.lightning.data import TokenStreams
from nextword_training.lightning.module import LanguageModelModule

__all__ = ["LanguageModelModule", "TokenStreams"]
