"""Reads a text in batches, and scores their tokens one batch after another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from nextword.errors import UserError, unknown_name
from nextword.query.primitives import Learner, Predictor
from nextword.query.ranking import Ids, Logprobs
from nextword.query_settings import Context
from nextword.storage.folder import PathLike
from nextword.text.codec import Encoded
from nextword.text.settings import ReadSettings

Text = PathLike | Iterable[str]  # a file, folder, glob, URL or `-`; or the sentences themselves
_BATCH_LINES = 1 << 14


def sentence_batches(text: Text, reading: ReadSettings = ReadSettings()) -> Iterator[list[str]]:
    """Yield a text's sentences in bounded batches. Raise UserError if there are none."""
    if isinstance(text, str | os.PathLike):
        # Imported here, so that a query on strings does not load the readers' kernels.
        from nextword.text.reading import read_lines
        from nextword.text.reading.files import shown

        name, batches = shown(os.fspath(text)), read_lines(text, reading)
    else:
        lines = iter(text) if reading.keep_empty_lines else filter(str.strip, text)
        name, batches = "The text", iter(lambda: list(islice(lines, _BATCH_LINES)), [])
    if (first := next(batches, None)) is None:
        raise UserError(f"{name} is empty; give a text with at least one sentence.")
    yield first
    yield from batches


class TokenScorer:
    """Scores a text's batches in their order, carrying the state on if the context is `stream`.

    With a `learner`, the scores are that one's.
    """

    def __init__(self, model: Predictor, context: Context, learner: Learner | None = None) -> None:
        if context not in get_args(Context):
            raise unknown_name("context", context, get_args(Context))
        self._model, self._state, self._learner = model, model.start(), learner
        self._is_stream = context == "stream" and model.carries_state

    def __call__(self, lines: Sequence[str]) -> tuple[Encoded, Logprobs, NDArray[np.uint8] | None]:
        """Return the tokens, their scores, and their matched orders if the model has n-grams."""
        encoded = self._model.codec.encode(lines)
        spans = encoded.ids, encoded.offsets
        if self._is_stream or self._learner:
            return encoded, self.logprobs(*spans), self._model.matched_orders(*spans)
        return encoded, *self._model.score_with_orders(*spans)

    def logprobs(self, ids: Ids, offsets: NDArray[np.int64]) -> Logprobs:
        if self._learner:
            return self._learner(ids, offsets)
        if not self._is_stream:
            return self._model.score_tokens(ids, offsets)
        logprobs, self._state = self._model.score_stream(ids, self._state)
        return logprobs
