"""Writes an ARPA or KenLM file with its side files, so that a kill leaves a set that fits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pyarrow as pa

from nextword.ngram.tokenizer_file import replacing_tokenizer
from nextword.safety.side_file import Arrays, replacing_support
from nextword.storage.folder import Folder
from nextword.storage.large_file import create_file
from nextword.text.tokenizers import Tokenizer


class SideFiles(NamedTuple):
    tokenizer: Tokenizer
    words: str  # the fingerprint of the words, as the file lists them
    support: Arrays

    @contextmanager
    def replacing(self, file: Folder) -> Iterator[None]:
        """Write the side files for a block that replaces `file`."""
        with (
            replacing_tokenizer(file, self.tokenizer, self.words),
            replacing_support(file, self.support),
        ):
            yield


@contextmanager
def create_model_file(file: Folder, sides: SideFiles) -> Iterator[pa.NativeFile]:
    """Yield a stream for a model file. If the block ends well, its side files go in before it."""
    with ExitStack() as afterwards, create_file(file) as stream:
        yield stream
        afterwards.enter_context(sides.replacing(file))
