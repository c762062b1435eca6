"""A training loss that estimates the softmax's denominator from a sample of the vocabulary."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from nextword.neural.softmax import FullSoftmax
from nextword.neural.softmax.losses import cross_entropy

_SIZE_STEP = 128  # sample sizes are multiples of this, as oneDNN compiles a kernel for each


class SampledSoftmax:
    """A softmax over a batch's targets and at least `others` more words drawn for the batch.

    The draw is Duffield, Lund and Thorup's priority sampling (2007): frequent words are always
    included, and each rare one is weighted by the inverse of its inclusion probability. So the
    estimate of the denominator is unbiased, and the trained model is an ordinary normalised one.
    """

    def __init__(self, output: FullSoftmax, counts: Tensor, others: int) -> None:
        self._output, self._others = output, others
        self._sizes = torch.zeros_like(output.bias.data)  # padding is never drawn
        self._sizes[: len(counts)] = (counts + 1) ** 0.75

    def draw(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the drawn ids in ascending order, and each one's inclusion probability."""
        sizes = self._sizes.index_fill(0, targets, torch.inf)
        count = -(-(int(sizes.isinf().sum()) + self._others) // _SIZE_STEP) * _SIZE_STEP
        if count >= sizes.count_nonzero():
            words = sizes.nonzero()[:, 0]
            return words, torch.ones_like(sizes[words])
        priorities = sizes / (1 - torch.rand_like(sizes))
        threshold = priorities.kthvalue(len(sizes) - count).values
        words = (priorities > threshold).nonzero()[:, 0]
        return words, (sizes[words] / threshold).clamp(max=1)

    def loss(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        words, chances = self.draw(targets)
        weight = embedding(words, self._output.weight, sparse=self._output.is_sparse)
        bias = self._output.bias.index_select(0, words) - chances.log()
        return cross_entropy(features, weight, bias, torch.searchsorted(words, targets), weights)
