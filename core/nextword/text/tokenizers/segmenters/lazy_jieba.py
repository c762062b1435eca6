"""Runs jieba with only those entries of its dictionary that a text can need.

jieba's own start-up takes half a second to read all 350,000 entries, writes log messages, and loads
a cache that anybody may have left in /tmp.
"""

import io
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from nextword.arrays.arrow import to_numpy
from nextword.text.tokenizers.segmenters import BLANKS, Segmenter


class LazyJieba(Segmenter):
    def __init__(self, user_dictionary: bytes) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            import jieba
        from pyarrow import csv

        self._cutter = jieba.Tokenizer()
        with self._cutter.get_dict_file() as file:
            content = file.read()  # lines of a word, its frequency and its part of speech
        frequencies = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(include_columns=["f1"]),
        )["f1"]
        self._cutter.total = sum(int(to_numpy(chunk).sum()) for chunk in frequencies.chunks)
        self._cutter.initialized = True
        self._entries = content.decode()
        points = np.frombuffer(self._entries.encode("utf-32-le"), np.uint32)
        self._bounds = np.append(0, np.flatnonzero(points == ord("\n")) + 1)
        self._initials = points[self._bounds[:-1]]
        self._met, self._lock = set[str](), threading.Lock()
        self.ready_for(user_dictionary.decode()).load_userdict(io.BytesIO(user_dictionary))

    def ready_for(self, text: str) -> Any:
        """Return a `jieba.Tokenizer` with every entry that starts with a character of `text`."""
        with self._lock:
            if new := set(text) - self._met:
                rows = np.flatnonzero(np.isin(self._initials, list(map(ord, new))))
                spans = map(slice, self._bounds[rows].tolist(), self._bounds[rows + 1].tolist())
                entries = "".join(map(self._entries.__getitem__, spans)).encode()
                self._cutter.FREQ.update(self._cutter.gen_pfdict(io.BytesIO(entries))[0])
                self._met |= new
        return self._cutter

    def segment(self, texts: list[str]) -> Iterable[str]:
        cut = self.ready_for("".join(texts)).cut
        return (" ".join(filter(str.strip, cut(BLANKS.sub(" ", text)))) for text in texts)
