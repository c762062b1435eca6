"""KenLM's binary files. This module knows only their names and their first bytes."""

import os

from nextword.ngram.arpa import is_arpa, is_arpa_source, is_stored_model
from nextword.storage.compression import uncompressed_name
from nextword.storage.folder import Folder, PathLike

_ENDINGS = (".bin", ".binary", ".klm")
_MAGIC = b"mmap lm"


def is_binary(location: PathLike) -> bool:
    """Whether a name asks for a binary file, and is not that of a model folder."""
    path = os.fspath(location)
    return path.lower().endswith(_ENDINGS) and not is_stored_model(path)


def is_model_file(location: PathLike) -> bool:
    """Whether an output's name asks for a single file, ARPA or binary, and not for a folder."""
    return is_arpa(location) or is_binary(location)


def is_binary_source(location: PathLike) -> bool:
    """Whether a file starts as KenLM's do, once it is decompressed.

    A local file may have any name. An object store is asked only about the name of a model file.
    """
    from nextword.text.reading.opening import open_decompressed

    file = Folder.at(location)
    if file.is_local:
        is_file = os.path.isfile(file.uri)
    else:
        is_file = is_model_file(uncompressed_name(file.uri)) and file.info().is_file
    if not is_file:
        return False
    with open_decompressed(file.uri) as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def is_file_source(location: PathLike) -> bool:
    """Whether a model is read from an ARPA or KenLM file, which holds no tokenizer."""
    return is_arpa_source(location) or is_binary_source(location)
