"""Samples a word in time proportional to the context's successors, not to the vocabulary.

Between two listed words, the cumulative distribution is that of the unigrams times one weight.
"""

import numpy as np
from numba import int64
from numpy.typing import NDArray

from nextword.jit import cached_jit
from nextword.ngram.tree.layout import Index, Values


@cached_jit(allocates=True, error_model="numpy")
def draw(
    listed: Index,
    logprobs: Values,
    backoff: float,
    before: NDArray[np.float64],
    bos: int,
    uniform: float,
) -> int:
    """Return the word at which the distribution, summed by id, passes `uniform` of its total.

    `listed` and `logprobs` are as `listed_words` returns them. `before[i]` is the total unigram
    probability of the ids below i.
    """
    last, scale = len(before) - 2, np.exp(backoff)
    # Gap i holds the unlisted words before listed[i]. Keep the mass before it, and its first id.
    totals, firsts = np.empty(len(listed) + 1), np.empty(len(listed) + 1, np.int64)
    totals[0], firsts[0] = total, first = 0.0, 0
    for at in range(len(listed)):
        word = int64(listed[at])
        own = 0.0 if word == bos else np.exp(logprobs[at])
        total, first = total + (scale * (before[word] - before[first]) + own), word + 1
        totals[at + 1], firsts[at + 1] = total, first
    target = uniform * (totals[-1] + scale * (before[-1] - before[firsts[-1]]))
    gap = max(np.searchsorted(totals, target, "right") - 1, 0)
    word = np.searchsorted(before, before[firsts[gap]] + (target - totals[gap]) / scale, "right")
    return max(min(word - 1, firsts[gap + 1] - 1 if gap < len(listed) else last), 0)
