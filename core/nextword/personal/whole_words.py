"""The whole words of a history, for a model of characters or subwords.

Such a model pays for a new name at every piece, so its search alone would seldom find one.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from nextword.personal.counts import Sentence
from nextword.query.ranking import best
from nextword.query.slips import COSTS_NATS, FoldedIndex, capital_cost
from nextword.query.subword_search import is_in_word
from nextword.text.folding import fold
from nextword.text.tokenizers import Tokenizer

_MOST, _HALF = 0.3, 10.0  # as in a `Schedule`, for a word with no context


class WholeWords:
    def __init__(self, sentences: Sequence[Sentence], tokenizer: Tokenizer) -> None:
        counts = defaultdict[str, float](float)
        for text, _, weight in sentences:
            for is_word, letters in groupby(tokenizer.normalize(text), is_in_word):
                if is_word and (word := "".join(letters).strip("'’-")):
                    counts[word] += weight / sentences[-1].weight
        self._words = list(counts)
        self._logprobs = np.log([_MOST * own for own in counts.values()], dtype=np.float32)
        self._logprobs -= np.log(sum(counts.values()) + _HALF)
        self._index = FoldedIndex(self._words, np.arange(len(counts), dtype=np.uint32))

    def best(self, k: int, prefix: str, forgives: bool) -> list[tuple[str, float]]:
        found = []
        for rows, cost in zip(self._index.matches(fold(prefix)), COSTS_NATS, strict=True):
            for row in rows[best(self._logprobs[rows], 3 * k)].tolist():
                word, logprob = self._words[row], float(self._logprobs[row])
                if word.startswith(prefix):
                    found.append((word, logprob))
                elif forgives:
                    found.append((word, logprob - cost - capital_cost(prefix, word)))
        return found
