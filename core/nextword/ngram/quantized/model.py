"""A quantised n-gram model, queried in its memory-mapped files. `lookup` describes the trie."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextword.ngram.model import HistoryModel
from nextword.ngram.quantized import batch_scoring, lookup, packing
from nextword.ngram.tree.layout import ROOT_FILE, peaks_of
from nextword.ngram.tree.mapped import MappedFile
from nextword.query.ranking import Logprobs
from nextword.storage.folder import damaged
from nextword.storage.manifest import Stored

KIND = "ngram-quantized"
CODES = 256
CODE_PADDING = 8


def trie_shard_name(shard: int) -> str:
    return f"piece-{shard:05}.arrow"


class QuantizedModel(HistoryModel):
    """`address` is valid while this object lives. Opening reads only the files' headers."""

    _next_words, _batch_scoring = lookup, batch_scoring

    def __init__(self, stored: Stored) -> None:
        super().__init__(stored)
        order = self.order
        root = MappedFile(stored.data, ROOT_FILE)
        self.unigrams = root.array("logprobs", np.float32, least=1)
        books = root.array("codebooks", np.float32)
        heads = root.array("heads", np.uint32, least=1).astype(np.int64)
        sizes = np.diff(heads, append=len(self.unigrams))
        if not (
            len(self.unigrams) == len(self.vocabulary) == sizes.sum()
            and sizes.min() > 0
            and len(books) == order * 2 * CODES
        ):
            raise damaged(stored.data / ROOT_FILE)
        self.pieces = list(map(range, heads.tolist(), (heads + sizes).tolist()))  # of first words
        self._levels = np.zeros((len(heads), order, lookup.LEVEL_FIELDS), np.int64)
        addresses = books.ctypes.data + 4 * CODES * np.arange(2 * order).reshape(order, 2)
        self._levels[:, :, [lookup.LOGPROB_BOOK, lookup.BACKOFF_BOOK]] = addresses
        self._files = [root]
        for shard, words in enumerate(sizes.tolist()):
            self._files.append(file := MappedFile(stored.data, trie_shard_name(shard)))
            self._map_shard(file, words, self._levels[shard])
        fields = (order, len(self.unigrams), self.unigrams.ctypes.data, len(heads))
        self._header = np.array([*fields, self._levels.ctypes.data, *heads], np.int64)
        self.address = self._header.ctypes.data
        self.addresses = (None, self.address)

    def _summary(self) -> str:
        return f"quantised {self.order}-gram model"

    @cached_property
    def _peaks(self) -> Logprobs:  # type: ignore[override]
        return peaks_of(self.unigrams)

    def _map_shard(self, file: MappedFile, words: int, levels: NDArray[np.int64]) -> None:
        def column(key: str, values: int) -> tuple[int, int, int]:
            least = values // packing.BLOCK + 2  # a header for each block, and the padding
            return packing.describe(file.array(key, np.uint64, least), values)

        for order, level in enumerate(levels, 1):
            count = words
            if order > 1:
                codes = file.array(f"logprobs{order}", np.uint8, least=CODE_PADDING)
                count, level[lookup.LOGPROBS] = len(codes) - CODE_PADDING, codes.ctypes.data
                level[lookup.KEYS : lookup.FIRSTS] = column(f"keys{order}", count)
            if order < self.order:
                codes = file.array(f"backoffs{order}", np.uint8, least=count + CODE_PADDING)
                level[lookup.BACKOFFS] = codes.ctypes.data
                level[lookup.FIRSTS :] = column(f"firsts{order}", count + 1)
            level[lookup.COUNT] = count
