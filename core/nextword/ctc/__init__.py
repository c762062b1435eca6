"""Decodes a speech recogniser's CTC output with a language model. See docs/guides/decoding.md.

The names are imported on first use, so that the command line can read `settings` without Numba.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

__all__ = ["Decoder", "Stream", "Transcript", "Word", "error_rates", "oracle_rates", "tune"]

_HOMES = {  # every other name is in ctc.decoder
    "tune": "ctc.tuning",
    **dict.fromkeys(["Transcript", "Word"], "ctc.transcripts"),
    **dict.fromkeys(["error_rates", "oracle_rates"], "speech.error_rates"),
}

if TYPE_CHECKING:
    from nextword.ctc.decoder import Decoder, Stream
    from nextword.ctc.transcripts import Transcript, Word
    from nextword.ctc.tuning import tune
    from nextword.speech.error_rates import error_rates, oracle_rates
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'nextword.ctc' has no attribute {name!r}")
        return resolve_name(f"nextword.{_HOMES.get(name, 'ctc.decoder')}:{name}")
