"""ARPA, the text format that n-gram toolkits share. This module knows only the files' names."""

import math
import os
import re

NATS_PER_LOG10 = math.log(10)
LOG10_ZERO = -99.0  # what the format writes for a probability of 0

_ENDING = re.compile(r"(\.arpa|\.lm)(?:\.gz|\.bz2|\.xz|\.zst)?$", re.IGNORECASE)


def is_arpa(location: str | os.PathLike[str]) -> bool:
    """Whether a path ends in `.arpa` or `.lm`, perhaps compressed, and is no model folder."""
    path = os.fspath(location)
    is_other = path.startswith("models:") or os.path.isfile(os.path.join(path, "manifest.json"))
    return bool(_ENDING.search(path)) and not is_other


def tokenizer_path(path: str) -> str:
    """The side file of an ARPA file. Compressing or unpacking the ARPA does not change it."""
    return _ENDING.sub(r"\1", path) + ".tokenizer.json"
