"""ARPA, the text format that n-gram toolkits share. This module knows only the files' names."""

import math
import os
import re

from nextword.errors import UserError
from nextword.storage.compression import uncompressed_name

NATS_PER_LOG10 = math.log(10)
LOG10_ZERO = -99.0  # what the format writes for a probability of 0

# The endings of other tools' model files, and of tables and archives.
_FOREIGN_ENDING = re.compile(
    r"\.(kenlm|trie|probing|mmap|[biq]lm|[ciq]arpa|fst|far|mdl|dmp|dmp32|scorer|nemo"
    r"|pt|pth|ckpt|safetensors|gguf|ggml|h5|pb|tflite|onnx|ort|npy|npz|pkl|pickle"
    r"|jsonl?|[ct]sv|parquet|arrow|zip|7z|tar|tgz)$",
    re.IGNORECASE,
)


def is_stored_model(path: str) -> bool:
    """Whether a path is a registered version or a model folder, whatever its name ends in."""
    return path.startswith("models:") or os.path.isfile(os.path.join(path, "manifest.json"))


def is_arpa(location: str | os.PathLike[str]) -> bool:
    """Whether a path ends in `.arpa` or `.lm`, perhaps compressed, and is not a model folder."""
    path = os.fspath(location)
    return uncompressed_name(path).lower().endswith((".arpa", ".lm")) and not is_stored_model(path)


def is_arpa_source(location: str | os.PathLike[str]) -> bool:
    """Whether to read a model as ARPA. Other models are folders, so any local file qualifies."""
    return is_arpa(location) or os.path.isfile(location)


def refuse_foreign_ending(out: str | os.PathLike[str]) -> None:
    """Refuse a name such as `lm.gz` or `lm.fst`, where the user expects a file, not a folder."""
    name = os.fspath(out)
    if not is_arpa(name) and (_FOREIGN_ENDING.search(name) or uncompressed_name(name) != name):
        raise UserError(
            f"nextword cannot write a model as a {os.path.splitext(name)[1]} file; give a folder, "
            "FILE.arpa or FILE.arpa.gz, or FILE.bin for KenLM's binary form."
        )


def tokenizer_path(path: str) -> str:
    """Return the path of an ARPA file's side file, which is the same however it is compressed."""
    return f"{uncompressed_name(path)}.tokenizer.json"
